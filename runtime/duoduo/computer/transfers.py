"""Files between the turn's folders and the browser or an app."""

import asyncio
import itertools
import shutil
from pathlib import Path

from duoduo.computer import steps
from duoduo.computer.steps import File
from duoduo.refusal import Refusal
from duoduo.store import attachments
from duoduo.store.store import Store
from duoduo.tool import Call, Permissions
from duoduo.tools import folders
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.key_names import is_key_file


class Transfers:
    def __init__(self, store: Store, checkpoints: Checkpoints, permissions: Permissions) -> None:
        self._store = store
        self._checkpoints = checkpoints
        self._permissions = permissions

    def locate(self, name: str) -> Path:
        real, _ = folders.locate(name, self._permissions, self._store.home)
        if is_key_file(real) or is_key_file(real.with_name(Path(name).name or real.name)):
            raise Refusal("handed_off", f"{real} holds keys, so ask the owner to do this by hand.")
        return real

    async def upload(self, name: str) -> File:
        """It is read once, so what the owner approves is what goes."""
        real = self.locate(name)
        content = await asyncio.to_thread(folders.read_bytes, real, attachments.MAX_BYTES - 1)
        attachments.refuse_secrets([(real.name, content)], self._store.door.mask())
        return File(str(real), content)

    async def keep(self, download: File, call: Call) -> str:
        """Move a download into the workspace, and say what became of it."""
        source = Path(download.path)
        try:
            return await self._move(source, call)
        except Refusal as refusal:
            return f"The download {source.name} was not kept. {refusal.message}"
        finally:
            shutil.rmtree(source.parent, ignore_errors=True)

    async def _move(self, source: Path, call: Call) -> str:
        permissions = self._permissions
        content = await asyncio.to_thread(folders.read_bytes, source, steps.MAX_DOWNLOAD_BYTES)
        size = f"{len(content):,} bytes"
        real, root = self._free_place(source.name)
        ask = folders.ask_to_write(permissions, root, "Download", f"Save {real} ({size})")
        if ask:
            await call.confirm(ask)
            real, root = self._free_place(source.name)
        async with self._checkpoints.around(permissions.session, root, only=real):
            await asyncio.to_thread(folders.write_bytes, real, content)
        return f"Downloaded {real} ({size})."

    def _free_place(self, name: str) -> tuple[Path, Path]:
        """A download replaces nothing."""
        workspace = self._permissions.workspace
        stem, dot, ending = name.partition(".")
        numbered = (f"{stem} ({number}){dot}{ending}" for number in itertools.count(2))
        paths = (workspace / each for each in itertools.chain([name], numbered))
        free = next(path for path in paths if not path.exists() and not path.is_symlink())
        return folders.locate(str(free), self._permissions, self._store.home, write=True)
