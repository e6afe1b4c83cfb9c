"""Runtimes by name. Each is imported when a session first uses it, and none ever stands in for another."""

import importlib

from duoduo.backends.seam import Backend
from duoduo.refusal import Refusal
from duoduo.store.store import Store

_CLASSES = {"builtin": "duoduo.backends.builtin.loop:Builtin"}


class Runtimes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: dict[str, Backend] = {}

    def __getitem__(self, name: str) -> Backend:
        if name not in self._loaded:
            if name not in _CLASSES:
                raise Refusal("runtime_unavailable", f"The {name} runtime is not installed. Set another `runtime`.")
            module, _, attribute = _CLASSES[name].partition(":")
            self._loaded[name] = getattr(importlib.import_module(module), attribute)(self._store)
        return self._loaded[name]

    async def close(self) -> None:
        for backend in self._loaded.values():
            await backend.close()
