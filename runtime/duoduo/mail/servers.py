"""Signing in to the two servers. A password is sent only after the certificate is verified."""

import smtplib
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from imapclient import IMAPClient, exceptions

from duoduo.refusal import Failure, Refusal
from duoduo.store.account_file import MailAccount, Server
from duoduo_base import network

CONNECT_SECONDS = 20
ANSWER_SECONDS = 120


@dataclass(frozen=True)
class Login:
    account: MailAccount
    password: str = field(repr=False)
    network: Mapping[str, str] = field(repr=False)  # The proxy and certificate settings.

    @property
    def trust(self) -> ssl.SSLContext:
        return network.trust(self.network)


class Connection(IMAPClient):  # type: ignore[misc]
    """Opening a large folder takes longer than a search of it, and the server keeps it current."""

    _open_folder: tuple[str, bool] | None = None

    def select_folder(self, folder: str, readonly: bool = False) -> dict[bytes, Any]:
        if self._open_folder != (folder, readonly):
            self._open_folder = None
            self._as_opened: dict[bytes, Any] = super().select_folder(folder, readonly)
            self._open_folder = (folder, readonly)
        return self._as_opened


@contextmanager
def imap(login: Login) -> Iterator[IMAPClient]:
    client = open_imap(login)
    try:
        with explained(login.account.imap):
            yield client
    finally:
        hang_up(client)


def open_imap(login: Login) -> IMAPClient:
    """A connection that is signed in."""
    server = login.account.imap
    with explained(server):
        client = Connection(
            server.host,
            server.port,
            ssl=not server.starttls,
            ssl_context=login.trust,
            timeout=CONNECT_SECONDS,
        )
        try:
            _sign_in(client, login)
        except BaseException:
            hang_up(client)
            raise
    return client


def hang_up(client: IMAPClient) -> None:
    with suppress(OSError):
        client.shutdown()


@contextmanager
def smtp(login: Login) -> Iterator[smtplib.SMTP]:
    server = login.account.smtp
    with explained(server), closing(_open_smtp(server, login.trust)) as client:
        if server.starttls:
            client.starttls(context=login.trust)
        try:
            client.login(login.account.user, login.password)
        except (smtplib.SMTPAuthenticationError, UnicodeError):
            raise _wrong_password(server) from None
        yield client


def prove(login: Login) -> None:
    """Sign in to both. This settles which kind of TLS a server on an unusual port speaks."""
    _prove(imap, login, login.account.imap)
    _prove(smtp, login, login.account.smtp)


def _prove(
    connect: Callable[[Login], AbstractContextManager[object]], login: Login, server: Server
) -> None:
    try:
        with connect(login):
            return
    except Failure as failure:
        if failure.code != "mail_not_tls":
            raise
    server.starttls = True
    with connect(login):
        return


def _sign_in(client: IMAPClient, login: Login) -> None:
    if login.account.imap.starttls:
        client.starttls(login.trust)
    try:
        client.login(login.account.user, login.password)
    except (exceptions.LoginError, UnicodeError):
        raise _wrong_password(login.account.imap) from None
    client.socket().settimeout(ANSWER_SECONDS)
    client.normalise_times = False
    if client.has_capability("ID"):  # 163 opens no folder for a client without a name.
        client.id_({"name": "duoduo"})


def _open_smtp(server: Server, trust: ssl.SSLContext) -> smtplib.SMTP:
    name = "[127.0.0.1]"  # The machine's own name would go into every mail's headers.
    if server.starttls:
        return smtplib.SMTP(server.host, server.port, name, timeout=ANSWER_SECONDS)
    return smtplib.SMTP_SSL(server.host, server.port, name, timeout=ANSWER_SECONDS, context=trust)


@contextmanager
def explained(server: Server) -> Iterator[None]:
    where = f"The mail server {server.host}:{server.port}"
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        raise Failure(
            "mail_certificate",
            f"{where} has a certificate that is not trusted: {error.verify_message}. "
            "For an authority of your own, set SSL_CERT_FILE in .env.",
        ) from None
    except ssl.SSLError as error:
        raise Failure("mail_not_tls", f"{where} could not use TLS: {error.reason}.") from None
    except (OSError, exceptions.IMAPClientAbortError) as error:
        raise Failure("mail_unreachable", f"{where} cannot be reached: {error}.") from None
    except exceptions.IMAPClientError as error:
        raise Refusal("mail_refused", f"{where} refused: {str(error)[:300]}") from None


def _wrong_password(server: Server) -> Failure:
    return Failure(
        "mail_password",
        f"The mail server {server.host} refused the password. Make an app password or "
        "authorisation code with your provider, and give it to `duoduo connect mail`.",
    )
