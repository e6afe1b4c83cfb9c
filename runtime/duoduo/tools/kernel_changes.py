"""The only way for an agent to change the kernel: a diff that the owner approves."""

import hashlib
import os
from pathlib import Path

from duoduo.events import ChangeKernel, Event, Json
from duoduo.refusal import Refusal
from duoduo.store import descriptors, files, keys
from duoduo.store.store import Store
from duoduo.tools.approvals import Approvals
from duoduo_base import atomic


class KernelChanges:
    def __init__(self, store: Store, approvals: Approvals) -> None:
        self._store = store
        self._approvals = approvals

    def propose(self, session: str, name: str, content: str) -> Event:
        from duoduo.tools.file_tools import diff

        path = self.locate(name)
        old = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if old == content:
            raise Refusal("no_change", f"{name} already has this content.")
        if path.suffix.casefold() == ".md":
            self._check_settings(path, old, content)
        relative = str(path.relative_to(self._store.home.kernel))
        summary = f"Change the kernel:\n{diff(old, content, relative).replace(chr(13), '')}"
        change = ChangeKernel(relative, _digest(old), content)
        return self._approvals.propose(session, summary, change)

    def locate(self, name: str) -> Path:
        kernel = self._store.home.kernel
        real = Path(os.path.realpath(kernel / name))
        if real.is_relative_to(kernel):
            relative = real.relative_to(kernel)
            if relative.parts and not any(map(_is_off_limits, relative.parts)):
                return kernel / relative
        advice = "Name a file in the kernel, outside Git's own files, memory and inboxes."
        raise Refusal("kernel_path", advice)

    def _check_settings(self, path: Path, old: str, new: str) -> None:
        before = _values(old, path)
        after = _values(new, path)
        folder = path.parent.name.casefold()
        if folder == "jobs":
            raise Refusal("kernel_path", "Propose a routine with the Job tool.")
        if folder != "config" and path.name.casefold() != "descriptor.md":
            return
        for name in before | after:
            if before.get(name) != after.get(name) and not keys.find(name).harmless:
                cause = f"{name} decides what an agent may do, so only the owner can change it."
                raise Refusal("owner_only", cause)

    def apply(self, change: ChangeKernel) -> str:
        self._store.git.require_ready()
        path = self.locate(change.path)
        current = path.read_bytes().decode(errors="replace") if path.is_file() else ""
        if current != change.content:
            if _digest(current) != change.base:
                raise Refusal("stale_diff", f"{change.path} has changed since the diff was made.")
            atomic.write(path, change.content)
        self._store.git.commit(f"Change {change.path}, as the owner approved", "duoduo", {path})
        return f"Changed {change.path}."


def _is_off_limits(part: str) -> bool:
    return part.startswith(".") or part.casefold() in ("memory", "inbox")


def _values(text: str, path: Path) -> Json:
    return descriptors.parse(files.decode(text.encode(), path), path).values


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
