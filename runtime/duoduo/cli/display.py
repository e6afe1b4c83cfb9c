"""How the parts of a conversation look in the terminal."""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from msgspec import Struct, convert
from rich.console import RenderableType
from rich.markdown import Markdown
from rich.panel import Panel
from rich.text import Text

from duoduo.event_types import EventType
from duoduo.events import ApprovalRequested, Attachment, Event, WaitingCall, seq_of
from duoduo.operations.dispatch import printable
from duoduo.wording import gist, local_minute, plural

BRIEF_LINES = 3
RECENT_ENTRIES = 10
MAX_SESSIONS = 40


class Said(Struct):
    """An entry of `session history`."""

    id: str
    ts: str
    type: str
    text: str
    unread: bool
    name: str = ""
    arguments: str | None = None


class Listed(Struct):
    """A row of `session recent`."""

    key: str
    title: str
    ts: str
    folder: str


def note(text: str, style: str = "dim") -> Text:
    return Text(printable(text), style=style)


def question(text: str) -> Text:
    return note(f"\n› {text}", "bold cyan")


def markdown(text: str) -> Markdown:
    """Links show their address, and `List<int>` is text, not a tag to be dropped."""
    rendered = Markdown("", hyperlinks=False)
    parser = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"])
    rendered.parsed = parser.parse(printable(text))
    return rendered


def tool_use(name: str, arguments: str) -> Text:
    return _unwrapped(f"  {name} {gist(arguments)}")


def brief(output: str) -> Text:
    lines = output.strip().splitlines()
    rows = lines[:BRIEF_LINES]
    if len(lines) > BRIEF_LINES:
        rows.append(f"… {plural(len(lines) - BRIEF_LINES, 'more line')} (Ctrl-O)")
    return _unwrapped("\n".join(f"    {row}" for row in rows))


class _Waiting(Struct):
    """A row of `approvals list`."""

    id: str
    session_key: str
    tool: str
    summary: str
    expires: str
    always: str | None
    holds_turn: bool = False
    attachments: tuple[Attachment, ...] = ()

    def event(self) -> Event[ApprovalRequested]:
        call = WaitingCall("", self.tool, "") if self.holds_turn else None
        body = ApprovalRequested(
            self.summary, self.expires, self.always or "", call, attachments=self.attachments
        )
        return Event(self.session_key, body, seq=seq_of(self.id), id=self.id)


def waiting(listed: object, session: str) -> list[Event[ApprovalRequested]]:
    """A conversation's open requests, with as much as it takes to show and answer them."""
    return [row.event() for row in convert(listed, list[_Waiting]) if row.session_key == session]


def approval(request: Event[ApprovalRequested]) -> Panel:
    answers = "y, n, always" if request.body.rule else "y, n"
    title = f"Approval {request.id}, until {local_minute(request.body.expires)}"
    subtitle = f"{answers}, /allow or /deny REASON"
    return Panel(note(request.text, ""), title=title, subtitle=subtitle, border_style="yellow")


def recent(history: list[Said]) -> Iterator[RenderableType]:
    """What is still unread is left out, as it is about to arrive."""
    shown = [each for each in history if each.type != EventType.TOOL_USE and not each.unread]
    shown = shown[-RECENT_ENTRIES:]
    if shown:
        yield note(f"\nEarlier, from {local_minute(shown[0].ts)}:")
    for each in shown:
        if each.type == EventType.MESSAGE:
            yield question(each.text)
        else:
            yield markdown(each.text)


def sessions(listed: list[Listed], current: str) -> Text:
    rows = []
    for number, each in enumerate(listed[:MAX_SESSIONS], 1):
        mark = "*" if each.key == current else " "
        when = local_minute(each.ts) if each.ts else "unreadable"
        rows.append(f"{mark}{number:>3}  {when}  {each.title}  ({each.folder})")
    if len(listed) > MAX_SESSIONS:
        rows.append("There are older ones too.")
    rows.append("Switch with /sessions and a number, or words of a title.")
    return note("\n".join(rows), "")


def _unwrapped(text: str) -> Text:
    return Text(printable(text), style="dim", no_wrap=True, overflow="ellipsis")
