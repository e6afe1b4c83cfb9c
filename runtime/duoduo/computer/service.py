"""Computer use in the daemon: the switch, the two children and what the owner can watch."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct

from duoduo.computer import requirements
from duoduo.computer.child import Child
from duoduo.computer.watching import Latest, Watching
from duoduo.events import Cleared, Event, Redacted
from duoduo.refusal import Refusal
from duoduo.store import keys
from duoduo.store.store import Store


class Status(Struct, frozen=True):
    on: bool
    missing: list[str]
    latest: Latest | None
    browser: str | None


class Computer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.watching = Watching(store)
        self.browser = Child("duoduo.computer.browser", self._browser_launch, store.clock)
        self.desktop = Child("duoduo.computer.desktop", self._desktop_launch, store.clock)
        self._lacking: list[str] = []  # The permissions that the last check found missing.
        store.door.listeners.append(self._on_event)

    def status(self) -> Status:
        settings = self._store.config.host()
        chosen = settings[keys.COMPUTER_BROWSER]
        variables = self._variables()
        return Status(
            on=settings[keys.COMPUTER],
            missing=[*requirements.missing(chosen, variables), *self._lacking],
            latest=self.watching.latest,
            browser=requirements.find_browser(chosen, variables),
        )

    async def turn_on(self) -> None:
        self._switch(True)

    async def turn_off(self) -> None:
        self._switch(None)
        await self.close()

    async def close(self) -> None:
        await asyncio.gather(self.browser.close(), self.desktop.close())
        self.watching.clear()

    def _switch(self, value: bool | None) -> None:
        config = self._store.config
        config.change(config.global_path(), {keys.COMPUTER.name: value})

    def _variables(self) -> dict[str, str]:
        return requirements.variables_for(self._store.environment)

    def _browser_launch(self) -> tuple[list[str], Mapping[str, str]]:
        self._require_ready()
        variables = self._variables()
        chosen = self._store.config.host()[keys.COMPUTER_BROWSER]
        program = requirements.require_browser(chosen, variables)
        return [program, str(requirements.folder(self._store.home))], variables

    def _desktop_launch(self) -> tuple[list[str], Mapping[str, str]]:
        self._require_ready()
        variables = self._variables()
        if not requirements.has_display(variables):
            raise Refusal("no_display", requirements.NO_DISPLAY)
        return [], variables

    def _require_ready(self) -> None:
        if not self._store.config.host()[keys.COMPUTER]:
            raise Refusal("computer_off", "Computer use is off. Run `duoduo computer on`.")
        if not requirements.has_extra():
            raise Refusal("computer_not_installed", requirements.NO_EXTRA)

    def _on_event(self, event: Event) -> None:
        if isinstance(event.body, Cleared | Redacted):
            self.watching.forget(event.session_key)
        if isinstance(event.body, Cleared):
            self.browser.forget(event.session_key)
            self.desktop.forget(event.session_key)
