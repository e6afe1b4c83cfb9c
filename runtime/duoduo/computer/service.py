"""Computer use in the daemon: the switch, the two children and what the owner can watch."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from duoduo.computer import requirements
from duoduo.computer.child import Child, nothing_to_ask
from duoduo.computer.steps import Action, Reach, Step
from duoduo.computer.watching import Latest, Watching
from duoduo.events import Cleared, Event, Redacted
from duoduo.refusal import Failure, Refusal
from duoduo.store import keys
from duoduo.store.store import Store
from duoduo_base.addresses import is_loopback

_PORT = re.compile(r"ALADUO_(\w+_)?PORT")
_DEFAULT_PORTS = range(20233, 20241)  # The page's, and those of the channels that listen.


class Status(Struct, frozen=True):
    on: bool
    missing: list[str]
    latest: Latest | None
    browser: str | None


class Computer:
    """`page_address` gives where the daemon serves its own page, if it does."""

    def __init__(self, store: Store, page_address: Callable[[], str | None]) -> None:
        self._page_address = page_address
        # By conversation, the sites and apps that the owner has let it see.
        self.allowed_looks: dict[str, set[str]] = defaultdict(set)
        self._typed: dict[str, set[str]] = defaultdict(set)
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

    def reach(self, session: str, typed: Iterable[str]) -> Reach:
        """A typed address stays open, however many steps have come since."""
        self._typed[session].update(typed)
        home = self._store.home
        public = urlsplit(self._store.environment.get("ALADUO_TETHER_PUBLIC_URL")).hostname
        own_paths = (home.root, home.kernel, home.var, home.sockets, home.env_file)
        return Reach(
            typed=tuple(self._typed[session]),
            own_ports=self._own_ports(),
            own_hosts=(public,) if public and not is_loopback(f"//{public}") else (),
            own_paths=tuple(map(str, own_paths)),
            workspace=str(home.workspace),
        )

    def _own_ports(self) -> tuple[int, ...]:
        environment = self._store.environment
        names = [*environment.stored(), *environment.process]
        chosen = [environment.get(name).strip() for name in names if _PORT.fullmatch(name)]
        ports = [*_DEFAULT_PORTS, *(int(each) for each in chosen if each.isdecimal())]
        serving = urlsplit(self._page_address() or "").port
        return (*ports, serving) if serving else tuple(ports)

    async def turn_on(self) -> None:
        self._switch(True)
        self._lacking = await self._check_permissions()

    async def _check_permissions(self) -> list[str]:
        """Only a process that tries can tell what the system allows it."""
        if not requirements.has_display(self._variables()):
            return []
        trial = Child("duoduo.computer.desktop", self._desktop_launch, self._store.clock)
        try:
            result = await trial.perform(Step(0, "", Action.CHECK), nothing_to_ask)
        except Failure as failure:
            return [failure.message]
        finally:
            await trial.close()
        return result.text.splitlines()

    async def turn_off(self) -> None:
        self._switch(None)
        self.allowed_looks.clear()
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
            self.allowed_looks.pop(event.session_key, None)
            self._typed.pop(event.session_key, None)
            self.browser.forget(event.session_key)
            self.desktop.forget(event.session_key)
