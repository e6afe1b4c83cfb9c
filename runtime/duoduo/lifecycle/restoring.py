"""Unpacking a backup into a new home."""

import errno
import os
import re
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from duoduo.home import Home
from duoduo.lifecycle.backups import BROKEN, ENV, MANIFEST, Manifest, read_to_end
from duoduo.refusal import Refusal
from duoduo.store import env_users
from duoduo.store.state_files import State, StateFile, read_state
from duoduo_base import atomic

# The files that may name a folder in the workspace.
_SETTINGS = (
    "var/sessions/*/state.json",
    "var/archive/*/state.json",
    "kernel/skills/.accepted.json",
    "kernel/config/*.md",
    "kernel/jobs/*.md",
    "kernel/channels/*/*/descriptor.md",
)


class Restored(State):
    spare_env: str = ""  # The file beside `.env` that took the backup's secrets.


def restored_file(home: Home) -> StateFile[Restored]:
    return StateFile(home.var / "restored.json", Restored)


def restore(archive: Path, home: Home) -> str:
    """Unpack beside the home and rename, so that a failure leaves nothing. Returns a note."""
    if home.root.exists() and any(home.root.iterdir()):
        advice = "Move it away, or restore elsewhere with --to."
        raise Refusal("home_exists", f"{home.root} is not empty. {advice}")
    atomic.make_folder(home.root.parent)
    with tempfile.TemporaryDirectory(dir=home.root.parent, prefix=".duoduo-") as scratch:
        unpacked = Path(scratch)
        manifest = _unpack(archive, unpacked)
        _relocate(unpacked / "home", manifest, home)
        (unpacked / "home").chmod(0o700)
        os.sync()
        (unpacked / "home").rename(home.root)
        if home.env_file.exists():
            env_users.add(home.env_file, Path(manifest.home))
        note = _restore_secrets(unpacked / ENV, home)
    env_users.add(home.env_file, home.root)
    return note


def _unpack(archive: Path, folder: Path) -> Manifest:
    try:
        with tarfile.open(archive, "r:gz") as tar:
            tar.extractall(folder, filter=_safely)
            read_to_end(tar)
        manifest = read_state(folder / MANIFEST, Manifest)
        if manifest is None:
            raise tarfile.ReadError(f"it has no {MANIFEST}")
    except BROKEN as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise Refusal("bad_backup", f"{archive} is not a whole duoduo backup ({error}).") from None
    return manifest


def _safely(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """A workspace may hold links that point anywhere, but nothing is written through one."""
    check = tarfile.tar_filter if entry.issym() else tarfile.data_filter
    checked = check(entry, folder)
    no_owner: dict[str, Any] = dict.fromkeys(("uid", "gid", "uname", "gname"))
    return checked.replace(mode=entry.mode & 0o777, **no_owner)


def _relocate(unpacked: Path, manifest: Manifest, home: Home) -> None:
    """Settings that name a folder in the old workspace follow it. The spine stays as it is."""
    old = os.fsencode(manifest.workspace or f"{manifest.home}/workspace")
    old_folder = re.compile(re.escape(old) + rb"(?![\w.-])")
    for pattern in _SETTINGS:
        for path in unpacked.glob(pattern):
            if path.resolve() != unpacked.resolve() / path.relative_to(unpacked):
                continue  # It lies behind a link, outside what was saved.
            content = path.read_bytes()
            moved = old_folder.sub(lambda match: bytes(home.workspace), content)
            if moved != content:
                atomic.write(path, moved)


def _restore_secrets(saved: Path, home: Home) -> str:
    restored_file(home).path.unlink(missing_ok=True)  # It spoke of the home that was saved.
    if not saved.exists():
        return f"It holds no keys, so it uses those that you keep in {home.env_file}."
    target = home.env_file
    if target.exists():
        target = _free_name(target.with_name(f"{target.name}.restored"))
        restored_file(home).save(Restored(str(target)))
    atomic.write(target, saved.read_bytes())
    return f"Its secrets are in {target}."


def _free_name(wanted: Path) -> Path:
    path = wanted
    number = 1
    while path.exists():
        number += 1
        path = wanted.with_name(f"{wanted.name}-{number}")
    return path
