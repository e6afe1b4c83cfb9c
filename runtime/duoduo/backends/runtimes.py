"""Runtimes by name. Each is imported at its first use, and none ever stands in for another."""

import importlib
from typing import TYPE_CHECKING, cast

from duoduo.backends.backend import Account, Backend
from duoduo.refusal import unknown
from duoduo.store import keys
from duoduo.store.keys import RUNTIMES
from duoduo.store.settings import Settings
from duoduo.store.store import Store

if TYPE_CHECKING:
    from duoduo.backends.builtin.loop import Builtin
    from duoduo.backends.vendors.agent import Agent

VENDORS = tuple(name for name in RUNTIMES if name != "builtin")


def adapter(name: str) -> "type[Agent]":
    """A vendor's adapter is the class that bears its name, in the module that does."""
    if name not in VENDORS:
        raise unknown("runtime_unavailable", "vendor runtime", name, VENDORS)
    module = importlib.import_module(f"duoduo.backends.{name}")
    found: type[Agent] = getattr(module, name.capitalize())
    return found


class Runtimes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loaded: dict[str, Backend] = {}

    def __getitem__(self, name: str) -> Backend:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def builtin(self) -> "Builtin":
        return cast("Builtin", self["builtin"])

    def account(self, settings: Settings) -> Account | None:
        """What the selected runtime pays with, if it is a vendor's. This starts nothing."""
        name = settings[keys.RUNTIME]
        if name not in VENDORS:
            return None
        from duoduo.backends.vendors.loop import owners_setup

        kind = adapter(name)
        return kind.account(owners_setup(kind, settings, self._store.environment))

    async def close(self) -> None:
        for backend in self._loaded.values():
            await backend.close()

    def _load(self, name: str) -> Backend:
        from duoduo.backends import prices

        prices.keep_in(self._store.home.var / "cache" / "prices.json")
        if name == "builtin":
            from duoduo.backends.builtin.loop import Builtin

            return Builtin(self._store)
        from duoduo.backends.vendors.loop import Vendor

        return Vendor(self._store, adapter(name))
