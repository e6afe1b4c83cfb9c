"""The way to the owner's mail and calendar. Neither's code is loaded until it is connected."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from duoduo import zones
from duoduo.refusal import Failure, Refusal
from duoduo.store import account_file
from duoduo.store.account_file import CalendarAccount, Connected, MailAccount
from duoduo.store.store import Store
from duoduo.tool import Permissions, Tool

if TYPE_CHECKING:
    from duoduo.calendars.agenda import Agenda
    from duoduo.mail.kept import KeptConnection
    from duoduo.mail.servers import Login

T = TypeVar("T")
MAIL = "mail"
CALENDAR = "calendar"


class Accounts:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.file = account_file.account_file(store.home)
        self.troubles: dict[str, str] = {}  # By account, until it next works.
        self._kept: KeptConnection | None = None

    def connected(self) -> Connected:
        return self.file.load_or(Connected)

    def listed(self) -> dict[str, str]:
        connected = self.connected()
        found = {}
        if connected.mail:
            found[MAIL] = connected.mail.address
        if connected.calendar:
            found[CALENDAR] = connected.calendar.label
        return found

    def require(self, name: str) -> None:
        if name not in self.listed():
            raise _not_connected(name)

    def problems(self) -> list[str]:
        return [*self.file.problems(), *self.troubles.values()]

    def tools(self, permissions: Permissions) -> list[Tool]:
        names = self.listed() if permissions.connected else {}
        tools = []
        if MAIL in names:
            tools.append(self._mail_tool())
        if CALENDAR in names:
            from duoduo.calendars.calendar_tool import CalendarTool

            tools.append(CalendarTool(self.store.clock, self.with_calendar).tool())
        return tools

    async def close(self) -> None:
        if self._kept:
            await asyncio.to_thread(self._kept.close)

    def _mail_tool(self) -> Tool:
        from duoduo.mail.kept import KeptConnection
        from duoduo.mail.mail_tool import MailTool

        self._kept = self._kept or KeptConnection()
        return MailTool(self.store, self.with_mail, self._kept).tool()

    async def with_mail(self, work: Callable[["Login"], T]) -> T:
        account = self.connected().mail
        if account is None:
            raise _not_connected(MAIL)
        password = self.store.environment.get(account_file.MAIL_PASSWORD)
        return await self._attempt(MAIL, lambda: work(self.login(account, password)))

    async def with_calendar(self, work: Callable[["Agenda"], T]) -> T:
        account = self.connected().calendar
        if account is None:
            raise _not_connected(CALENDAR)
        name = account_file.CALENDAR_PASSWORD if account.collections else account_file.CALENDAR_FEED
        agenda = self.agenda(account, self.store.environment.get(name))
        return await self._attempt(CALENDAR, lambda: work(agenda))

    def login(self, account: MailAccount, password: str) -> "Login":
        from duoduo.mail.servers import Login

        return Login(account, password, self.store.environment.network())

    def agenda(self, account: CalendarAccount, secret: str) -> "Agenda":
        from duoduo.calendars.agenda import Agenda
        from duoduo.calendars.dav import Dav

        environment = self.store.environment
        if account.timezone:
            zone = zones.zone_named(account.timezone)
        else:
            zone = zones.local_zone(environment.process.get("TZ", ""))
        return Agenda(account, Dav(account.user, secret, environment.network()), secret, zone)

    async def _attempt(self, name: str, work: Callable[[], T]) -> T:
        """A Refusal is about one request. Other failures are the account's, and go in status."""
        try:
            result = await asyncio.to_thread(work)
        except Failure as failure:
            if not isinstance(failure, Refusal) or failure.code == "mail_renumbered":
                self.troubles[name] = failure.message
            raise
        self.troubles.pop(name, None)
        return result


def _not_connected(name: str) -> Refusal:
    return Refusal("not_connected", f"No {name} is connected. Run `duoduo connect {name}`.")
