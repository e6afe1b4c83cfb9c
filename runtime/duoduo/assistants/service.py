"""Connecting and revoking assistants, and letting one in by its token."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from duoduo.assistants.connections import Connection, Connections
from duoduo.assistants.mail import Mail
from duoduo.events import Json
from duoduo.memory.memory import Memory
from duoduo.refusal import Failure, Refusal

if TYPE_CHECKING:
    from duoduo.assistants.visit import Visit
    from duoduo.tools.fetch import Fetcher

MAX_DOCUMENT_BYTES = 65_536


class Assistants:
    def __init__(self, memory: Memory, fetcher: Callable[[], "Fetcher"]) -> None:
        self._memory = memory
        self._store = memory.store
        self._fetcher = fetcher
        self.connections = Connections(memory.store.home)
        self.mail = Mail(memory.store, self.connections)

    def visit(self, digest: str) -> "Visit":
        from duoduo.assistants.visit import Visit

        return Visit(self._memory, self.connections, self.mail, self.connections.holding(digest))

    def connect(
        self, digest: str, name: str, scopes: list[str], client: str, label: str, address: str
    ) -> str:
        """Returns the name as it is stored. A client that connects again replaces its token."""
        name = self.connections.free_name(name, client)
        # Mail for an earlier holder of the name must not reach this one.
        self.mail.return_unread()
        by_name = {each.name: each for each in self.connections.all()}
        old = by_name.pop(name, None)
        since = old.since if old else self._store.clock.now().isoformat(timespec="seconds")
        new = Connection(name, digest, scopes, client, label, address, since)
        self._store.sessions.open(new.mailbox)
        self.connections.save([*by_name.values(), new])
        if old:
            self.mail.close(new.mailbox)
        return name

    def revoke(self, *ended: Connection) -> None:
        if ended:
            self.connections.save([each for each in self.connections.all() if each not in ended])
        for each in ended:
            self.mail.close(each.mailbox)
        self.mail.return_unread()

    async def move(self, address: str, chosen: bool) -> list[str]:
        """Tether now serves here. The connections that were approved elsewhere end."""
        ended = [each for each in self.connections.all() if each.address != address]
        # A variable that has gone missing must not cost the owner every connection.
        if ended and not chosen:
            raise Refusal(
                "address_missing",
                f"Assistants are connected at {ended[0].address}, not {address}. "
                f"Set the address again, or set ALADUO_TETHER_PUBLIC_URL to {address} "
                "to end those connections.",
            )
        self.revoke(*ended)
        await self.mail.return_failed()
        return [each.name for each in ended]

    def listing(self) -> list[Json]:
        return [
            {
                "name": each.name,
                "client": each.label,
                "scopes": each.scopes,
                "address": each.address,
                "since": each.since,
                "unread": len(self.mail.unread(each.mailbox)),
            }
            for each in self.connections.all()
        ]

    async def client_document(self, url: str) -> str:
        """A client's metadata: small, over HTTPS, from a public address, and with no redirect."""
        from duoduo.tools.fetch import parse

        if parse(url).scheme != "https":
            raise Refusal("invalid_client", "A client's document must be served over HTTPS.")
        unread = "The client's document was not read"
        try:
            fetched = await self._fetcher().get(url, max_bytes=MAX_DOCUMENT_BYTES, redirects=0)
        except Failure as failure:
            raise Refusal(failure.code, f"{unread}. {failure.message}") from None
        if fetched.status != 200:
            raise Refusal("invalid_client", f"{unread}: its server answered {fetched.status}.")
        return fetched.text
