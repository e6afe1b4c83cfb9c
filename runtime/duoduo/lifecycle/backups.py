"""A backup is a gzipped tar of the home as it was at one instant."""

import asyncio
import hashlib
import io
import itertools
import os
import shutil
import stat
import tarfile
import tempfile
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

from duoduo import __version__, channel
from duoduo.assistants.connections import tokens_path
from duoduo.channel import log_of
from duoduo.home import Home
from duoduo.lifecycle.upgrading import log_path
from duoduo.refusal import Failure, Refusal
from duoduo.store import sign_in
from duoduo.store.state_files import State, encode_state
from duoduo.tools.mcp_listing import sign_ins_folder
from duoduo_base import atomic

MANIFEST = "backup.json"
ENV = "env"
COARSEST_FILE_TIME = 2_000_000_000  # In nanoseconds. Two changes this close may leave one time.
BROKEN = (tarfile.TarError, OSError, EOFError, zlib.error)  # What reading a bad archive raises.


class Manifest(State):
    home: str
    version: str
    workspace: str = ""  # Where it really was, if `workspace/` was a link.


class _Member(NamedTuple):
    name: str  # In the archive.
    path: str
    size: int | None = None  # How much of the file belongs to the backup's instant. None is all.


@dataclass
class Saved:
    digests: dict[str, str] = field(default_factory=dict)  # Of each file, by its name.
    outside: list[str] = field(default_factory=list)  # Links whose targets are not saved.


async def back_up(
    home: Home, target: Path, *, secrets: bool, at_rest: Callable[[], Awaitable[None]] | None
) -> Saved:
    """This needs no room in the home. `at_rest` returns once no thread is writing to it."""
    _check_target(home, target)
    left_out = {str(path) for path in _left_out(home, secrets)}
    stack = ExitStack()
    try:
        holder = _Holder(home, left_out, target.parent, stack)
        await asyncio.to_thread(holder.hold_all)
        if at_rest:
            await at_rest()
        held = holder.hold_all()  # The backup's instant. Little is left to do but to look.
        return await asyncio.to_thread(_write, home, target, held, left_out, secrets)
    except BROKEN as error:
        raise Failure("backup_failed", f"No backup was made in {target}: {error}.") from None
    finally:
        await asyncio.to_thread(stack.close)


def _check_target(home: Home, target: Path) -> None:
    places = (home.root, home.kernel, home.var, home.workspace)
    if target.exists():
        raise Refusal("bad_target", f"{target} exists already. Give a new file.")
    if any(target.resolve().is_relative_to(place) for place in places):
        raise Refusal("bad_target", f"Give a new file outside {home.root}.")


def read_to_end(tar: tarfile.TarFile) -> None:
    """This checks gzip's checksum."""
    while tar.fileobj and tar.fileobj.read(1 << 20):
        pass


class _Holder:
    """Keeps files as they are now. They are only ever replaced or appended to."""

    def __init__(
        self, home: Home, left_out: set[str], beside_target: Path, stack: ExitStack
    ) -> None:
        self._home = home
        self._walker = _Walker(left_out)
        self._numbers = itertools.count()
        self._held: dict[tuple[str, int, int, int], _Member] = {}
        self._copies = stack.enter_context(_scratch(beside_target))
        self._links = self._copies
        with suppress(OSError):
            self._links = stack.enter_context(_scratch(home.run))

    def hold_all(self) -> list[_Member]:
        """A second call holds anew only what has changed since the first."""
        held = []
        for member, status in self._walker.members(self._home, "kernel", "var"):
            with suppress(FileNotFoundError):
                held.append(self._hold(member, status) if stat.S_ISREG(status.st_mode) else member)
        return held

    def _hold(self, member: _Member, status: os.stat_result) -> _Member:
        version = (member.name, status.st_ino, status.st_size, status.st_mtime_ns)
        if version not in self._held:
            kept = self._link_or_copy(member.path)
            self._held[version] = _Member(member.name, kept, status.st_size)
        return self._held[version]

    def _link_or_copy(self, path: str) -> str:
        """A hard link takes no time, but needs room on the file's own disk."""
        number = next(self._numbers)
        try:
            os.link(path, f"{self._links}/{number}")
        except OSError:
            return shutil.copy2(path, f"{self._copies}/{number}")
        return f"{self._links}/{number}"


def _scratch(folder: Path) -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(dir=folder, prefix=".duoduo-")


def _left_out(home: Home, secrets: bool) -> set[Path]:
    """Exact places only. A name alone says nothing of what a file is."""
    logs = [home.log, *(log_of(home, kind) for kind in channel.registered())]
    passing = ("cache", "checkpoints", "shell", "computer", "chat-history", "daemon.err")
    left_out = {home.var / name for name in passing}
    left_out.update(logs, [log.with_name(f"{log.name}.1") for log in logs], [log_path(home)])
    if not secrets:
        left_out.update(
            [home.env_file, sign_in.path(home), tokens_path(home), sign_ins_folder(home)]
        )
        for kind, registered in channel.registered().items():
            folder = home.var / "channels" / kind
            left_out.update(folder / name for name in registered.channel.secret_files)
    return left_out


class _Walker:
    """A folder is listed again only when it has changed. Paths are text, which is far quicker."""

    def __init__(self, left_out: set[str]) -> None:
        self._left_out = left_out
        self._listings: dict[tuple[str, int], tuple[str, ...]] = {}

    def members(self, home: Home, *tops: str) -> Iterator[tuple[_Member, os.stat_result]]:
        """A top folder that is a link is saved as the folder that it leads to."""
        for top in tops:
            real = (home.root / top).resolve()
            if real.is_dir():
                yield from self._walk(_Member(f"home/{top}", str(real)))

    def _walk(self, top: _Member) -> Iterator[tuple[_Member, os.stat_result]]:
        waiting = [top]
        while waiting:
            member = waiting.pop()
            try:
                status = os.lstat(member.path)
                names = self._names(member.path, status) if stat.S_ISDIR(status.st_mode) else ()
            except FileNotFoundError:
                continue
            yield member, status
            for name in reversed(names):
                path = f"{member.path}/{name}"
                if path not in self._left_out:
                    waiting.append(_Member(f"{member.name}/{name}", path))

    def _names(self, folder: str, status: os.stat_result) -> tuple[str, ...]:
        version = (folder, status.st_ctime_ns)
        if version in self._listings:
            return self._listings[version]
        is_trusted = abs(time.time_ns() - status.st_ctime_ns) > COARSEST_FILE_TIME
        names = tuple(sorted(os.listdir(folder)))
        if is_trusted:
            self._listings[version] = names
        return names


def _write(
    home: Home, target: Path, held: list[_Member], left_out: set[str], secrets: bool
) -> Saved:
    saved = Saved()
    with _scratch(target.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.touch(mode=0o600)
        with tarfile.open(draft, "w:gz", compresslevel=3) as tar:
            manifest = Manifest(str(home.root), __version__, str(home.workspace))
            _add_bytes(tar, MANIFEST, encode_state(manifest).encode(), saved)
            if secrets and home.env_file.is_file():
                _add_bytes(tar, ENV, home.env_file.read_bytes(), saved)
            workspace = [member for member, _ in _Walker(left_out).members(home, "workspace")]
            _add_all(tar, [*held, *workspace], saved)
        saved.outside = [each.name.removeprefix("home/") for each in held if _leaves(each, home)]
        _verify(draft, saved)
        atomic.move(draft, target)
    return saved


def _leaves(member: _Member, home: Home) -> bool:
    if not os.path.islink(member.path):
        return False
    real = Path(os.path.realpath(member.path))
    return not any(real.is_relative_to(top) for top in (home.kernel, home.var, home.workspace))


class _Hashing(io.RawIOBase):
    """Reads a file, and hashes what it has read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        content = self._file.read(size)
        self.digest.update(content)
        return content


def _add_bytes(tar: tarfile.TarFile, name: str, content: bytes, saved: Saved) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    entry.mode = 0o600
    _add_content(tar, entry, io.BytesIO(content), saved)


def _add_content(
    tar: tarfile.TarFile, entry: tarfile.TarInfo, file: IO[bytes], saved: Saved
) -> None:
    reader = _Hashing(file)
    tar.addfile(entry, reader)
    saved.digests[entry.name] = reader.digest.hexdigest()


def _add_all(tar: tarfile.TarFile, members: list[_Member], saved: Saved) -> None:
    for member in members:
        with suppress(FileNotFoundError):  # A running command may have deleted it.
            _add(tar, member, saved)


def _add(tar: tarfile.TarFile, member: _Member, saved: Saved) -> None:
    status = os.lstat(member.path)
    entry = tarfile.TarInfo(member.name)
    entry.mode = stat.S_IMODE(status.st_mode)
    entry.mtime = status.st_mtime
    if stat.S_ISREG(status.st_mode):
        with open(os.open(member.path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            entry.size = os.fstat(file.fileno()).st_size if member.size is None else member.size
            _add_content(tar, entry, file, saved)
    elif stat.S_ISLNK(status.st_mode):
        entry.type = tarfile.SYMTYPE
        entry.linkname = os.readlink(member.path)
        tar.addfile(entry)
    elif stat.S_ISDIR(status.st_mode):
        entry.type = tarfile.DIRTYPE
        tar.addfile(entry)


def _verify(archive: Path, saved: Saved) -> None:
    """Read the archive back from the disk. It must hold what was put in, where a restore can."""
    atomic.sync(archive)
    found = {}
    folders = {"", "home"}
    with tarfile.open(archive, "r:gz") as tar:
        for entry in tar:
            if entry.name.rpartition("/")[0] not in folders:
                raise tarfile.ReadError(f"{entry.name} lies in no saved folder")
            if entry.isdir():
                folders.add(entry.name)
            elif entry.isfile():
                found[entry.name] = _digest(tar, entry)
        read_to_end(tar)
    if found != saved.digests:
        raise tarfile.ReadError("what was read back differs from what was written")


def _digest(tar: tarfile.TarFile, entry: tarfile.TarInfo) -> str:
    file = tar.extractfile(entry)
    assert file
    reader = _Hashing(file)
    while reader.read(1 << 20):
        pass
    return reader.digest.hexdigest()
