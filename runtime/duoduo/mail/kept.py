"""One connection that stays signed in between the Mail tool's calls, and ends when idle."""

import threading
from collections.abc import Callable
from typing import TypeVar

from imapclient import IMAPClient, exceptions

from duoduo.mail import servers
from duoduo.mail.servers import Login

T = TypeVar("T")
IDLE_SECONDS = 60  # Short, since a router may drop a quiet connection without a word.


class KeptConnection:
    """Calls come from threads, and take turns."""

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._login: Login | None = None
        self._client: IMAPClient | None = None
        self._closer: threading.Timer | None = None

    def use(self, login: Login, work: Callable[[IMAPClient], T]) -> T:
        with self._turn:
            client = self._signed_in(login)
            try:
                with servers.explained(login.account.imap):
                    result = work(client)
            except BaseException:
                self.close()  # It may be in the middle of an answer.
                raise
            self._close_when_idle()
            return result

    def close(self) -> None:
        with self._turn:
            if self._closer:
                self._closer.cancel()
            if self._client:
                servers.hang_up(self._client)
            self._client = None

    def _signed_in(self, login: Login) -> IMAPClient:
        if self._client and self._login == login and _answers(self._client):
            return self._client
        self.close()
        self._client = servers.open_imap(login)
        self._login = login
        return self._client

    def _close_when_idle(self) -> None:
        if self._closer:
            self._closer.cancel()
        self._closer = threading.Timer(IDLE_SECONDS, self.close)
        self._closer.daemon = True
        self._closer.start()


def _answers(client: IMAPClient) -> bool:
    """Asked before any work, so that no command has to be sent a second time."""
    client.socket().settimeout(servers.CONNECT_SECONDS)
    try:
        client.noop()
    except (OSError, exceptions.IMAPClientError):
        return False
    client.socket().settimeout(servers.ANSWER_SECONDS)
    return True
