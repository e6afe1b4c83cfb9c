"""`connect mail` and `connect calendar`. Nothing is stored until the sign-in has worked."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Refusal

if TYPE_CHECKING:
    from duoduo.store.account_file import CalendarAccount

Password = Annotated[
    str, Option("A file with the app password, or - to paste it. It goes in .env.", reads=True)
]
_CALDAV = {
    "icloud.com": "https://caldav.icloud.com",
    "me.com": "https://caldav.icloud.com",
    "mac.com": "https://caldav.icloud.com",
    "fastmail.com": "https://caldav.fastmail.com",
    "fastmail.fm": "https://caldav.fastmail.com",
}
_OAUTH_ONLY = ("gmail.", "googlemail.", "outlook.", "hotmail.", "live.", "msn.")
_GOOGLES_CALDAV = "apidata.googleusercontent.com"


@operation("connect mail")
async def mail(
    context: Context,
    address: str,
    *,
    password: Password = "",
    imap: Annotated[str, Option("HOST or HOST:PORT, if the provider is not a usual one.")] = "",
    smtp: Annotated[str, Option("Likewise, for sending.")] = "",
    user: Annotated[str, Option("The name to sign in with, if not the address.")] = "",
) -> dict[str, Any]:
    """Connect your mail, with its address and an app password."""
    import asyncio

    from duoduo.mail import headers, providers, servers
    from duoduo.store.account_file import MAIL_PASSWORD

    accounts = context.core.accounts
    account = providers.account_for(headers.checked_address(address), user, imap, smtp)
    password = _cleaned(password)
    await asyncio.to_thread(servers.prove, accounts.login(account, password))
    disconnect(context, "mail")
    context.core.store.environment.set(MAIL_PASSWORD, password)
    connected = accounts.connected()
    connected.mail = account
    accounts.file.save(connected)
    return {"text": f"Signed in to {account.imap.host} and {account.smtp.host} as {account.user}."}


@operation("connect calendar")
async def calendar(
    context: Context,
    source: str = "",
    *,
    url: Annotated[str, Option("The same as SOURCE.")] = "",
    user: Annotated[str, Option("The name to sign in to CalDAV with.")] = "",
    password: Password = "",
    tz: Annotated[str, Option("Your IANA time zone; by default this machine's.")] = "",
    folder: Annotated[Path | None, Option("What a path is relative to.", here=True)] = None,
) -> dict[str, Any]:
    """Connect CalDAV, by its server or an iCloud or Fastmail address, or an ICS feed or file."""
    import asyncio
    from datetime import timedelta

    from duoduo.calendars.occurrences import Span
    from duoduo.store.account_file import CALENDAR_FEED, CALENDAR_PASSWORD

    accounts = context.core.accounts
    if bool(source) == bool(url):
        cause = "Give one address or ICS file, as in `duoduo connect calendar --url URL`."
        raise Refusal("bad_arguments", cause)
    account, url = _calendar_at((source or url).strip(), user, folder or Path.home())
    account.timezone = tz
    if password and not account.user:
        raise Refusal("bad_arguments", "A password needs --user too.")
    secret = _cleaned(password) if account.user else url
    agenda = accounts.agenda(account, secret)
    if account.user:
        account.collections = await asyncio.to_thread(agenda.dav.discover, url)
    now = context.core.store.clock.now()
    await asyncio.to_thread(agenda.between, Span(now, now + timedelta(days=1)))
    disconnect(context, "calendar")
    variable = CALENDAR_PASSWORD if account.user else CALENDAR_FEED
    context.core.store.environment.set(variable, secret or None)
    connected = accounts.connected()
    connected.calendar = account
    accounts.file.save(connected)
    names = ", ".join(each.name for each in account.collections) or "read-only"
    return {"text": f"Connected to {account.label} ({names}). Times are in {agenda.zone.key}."}


def disconnect(context: Context, name: str) -> None:
    from duoduo.store.account_file import CALENDAR_FEED, CALENDAR_PASSWORD, MAIL_PASSWORD

    accounts = context.core.accounts
    connected = accounts.connected()
    if name == "mail":
        connected.mail = None
        variables = [MAIL_PASSWORD]
    else:
        connected.calendar = None
        variables = [CALENDAR_PASSWORD, CALENDAR_FEED]
    accounts.file.save(connected)
    accounts.troubles.pop(name, None)
    for variable in variables:
        context.core.store.environment.set(variable, None)


def _calendar_at(source: str, user: str, folder: Path) -> tuple["CalendarAccount", str]:
    """The account, and its address unless it is a file."""
    from duoduo.store import keys
    from duoduo.store.account_file import CalendarAccount

    if "://" not in source:
        path = folder / Path(source).expanduser()
        if "@" not in source or path.is_file():
            return CalendarAccount(str(path), file=str(path)), ""
        user = user or source
        source = _server_of(source.rpartition("@")[2].lower())
    url = source.replace("webcal://", "https://", 1)
    keys.endpoint(url)
    host = urlsplit(url).netloc
    if host == _GOOGLES_CALDAV:
        raise _needs_oauth()
    return CalendarAccount(f"{user} at {host}" if user else host, user), url


def _server_of(domain: str) -> str:
    if domain.startswith(_OAUTH_ONLY):
        raise _needs_oauth()
    if domain not in _CALDAV:
        cause = f"The CalDAV server of {domain} is not known. Give its address, and --user."
        raise Refusal("bad_arguments", cause)
    return _CALDAV[domain]


def _needs_oauth() -> Refusal:
    return Refusal(
        "needs_oauth",
        "Google's and Microsoft's calendars take only OAuth. To read one, give its secret ICS "
        "address. To change events too, add the provider's MCP server with `duoduo connect mcp`.",
    )


def _cleaned(password: str) -> str:
    """As `.env` will hold it. Google shows its passwords in groups, with no-break spaces."""
    from duoduo.environment import visible

    cleaned = visible(password.replace("\u00a0", " ")).strip()
    if not cleaned or not cleaned.isprintable():
        cause = "Give the app password on one line: `--password -` lets you paste it."
        raise Refusal("bad_arguments", cause)
    return cleaned
