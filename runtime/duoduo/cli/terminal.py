"""The interactive chat. The prompt stays open while a reply streams above it."""

import asyncio
import re
import shlex
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from prompt_toolkit import PromptSession
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.formatted_text import ANSI, AnyFormattedText
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import patch_stdout
from rich.console import Console, RenderableType

from duoduo import events
from duoduo.cli import display
from duoduo.cli.completion import OWN_COMMANDS, ChatCompleter
from duoduo.cli.conversation import Conversation
from duoduo.cli.display import Listed, Said
from duoduo.client import DaemonDown
from duoduo.events import (
    Answer,
    ApprovalDecided,
    ApprovalRequested,
    Delta,
    Event,
    Failed,
    Message,
    Notice,
    Reply,
    Retrying,
    Step,
    ToolResult,
    ToolUse,
    is_a,
)
from duoduo.operations.dispatch import printable
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.command_names import COMMANDS
from duoduo.waiting import WaitingMessages
from duoduo.wording import plural

HINT = "Enter sends, Alt-Enter adds a line, Ctrl-C cancels, Ctrl-D leaves, /help lists commands."
# A key that no other follows for this long is an answer, and not the start of a sentence.
LONE_KEY_SECONDS = 0.8
_ANSWER_KEYS = ("y", "n")
_NO = re.compile(r"n|no|no[,.:;] *(.*)", re.IGNORECASE | re.DOTALL)


class Terminal:
    def __init__(self, conversation: Conversation, files: list[Path]) -> None:
        self._conversation = conversation
        self._files = files
        self._console = Console()
        self._draft = ""  # The reply so far, shown above the prompt until it is whole.
        self._unanswered: set[str] = set()
        self._outputs: list[str] = []  # Of tools, the latest last.
        self._asked: Event[ApprovalRequested] | None = None  # What a "yes" would allow.
        self._asked_at_opening = 0  # The requests up to this one have been shown.
        self._listed: list[Listed] = []  # As /sessions last numbered them.
        self._away = False
        self._retrying = ""  # Why the model keeps us waiting, while it does.
        self._key_timer: asyncio.TimerHandle | None = None
        self._waiting = _waiting_for(conversation)
        conversation.reach_daemon()
        self._prompt: PromptSession[str] = PromptSession(
            self._above_input,
            multiline=True,
            key_bindings=self._key_bindings(),
            history=FileHistory(conversation.home.var / "chat-history"),
            completer=ChatCompleter(lambda: self._conversation.folder),
            complete_while_typing=False,
            prompt_continuation="  ",
            erase_when_done=True,
        )
        self._prompt.default_buffer.on_text_changed += self._on_typing

    def run(self) -> None:
        with patch_stdout(raw=True):
            self._open(self._conversation)
            while (text := self._next_input()) not in ("/quit", "/exit"):
                if text:
                    self._take(text)
            self._leave()

    def _leave(self) -> None:
        if not self._away:
            self._send_waiting()
        if self._waiting and self._waiting.count():
            waiting = plural(self._waiting.count(), "message")
            self._print(display.note(f"{waiting} will be sent when you next open a chat there."))

    def _next_input(self) -> str:
        try:
            return self._prompt.prompt().strip()
        except KeyboardInterrupt:
            return "/cancel" if self._unanswered else ""
        except EOFError:
            return "/quit"

    def _open(self, conversation: Conversation) -> None:
        entries = conversation.operate("session history", target=conversation.key)["entries"]
        history = msgspec.convert(entries, list[Said])
        waiting = display.waiting(conversation.operate("approvals list"), conversation.key)
        self._conversation = conversation
        self._draft = ""
        self._unanswered = set()
        self._asked = None
        self._outputs = [each.text for each in history if each.name]
        heading = [f"duoduo · {conversation.key}", conversation.whereabouts(), HINT]
        self._print(display.note("\n".join(filter(None, heading))))
        for part in display.recent(history):
            self._print(part)
        for request in waiting:
            self._ask(request)
        self._asked_at_opening = self._asked.seq if self._asked else 0
        threading.Thread(target=self._listen, args=[conversation], daemon=True).start()

    def _take(self, text: str) -> None:
        self._print(display.question(text))
        try:
            if not self._waiting:
                self._conversation.reach_daemon()
            self._obey(self._as_answer(text))
        except (Failure, ValueError) as error:
            self._print(display.note(str(error), "red"))

    def _obey(self, text: str) -> None:
        command, _, argument = text.partition(" ")
        match command.lower():
            case "/attach":
                self._attach(argument.strip())
            case "/sessions":
                self._sessions(argument.strip())
            case "/output":
                self._unfold(argument.strip())
            case _:
                self._send(text)

    def _send(self, text: str) -> None:
        if text.split()[0].lower() in [f"/{name}" for name in COMMANDS]:
            self._post(text, [])
            return
        if self._asked and self._asked.body.call:
            self._print(display.note("The model reads this once you have answered the approval."))
        else:
            self._asked = None  # From here on, a "yes" answers the model.
        files = self._files
        self._files = []
        self._post(text, files)

    def _post(self, text: str, files: list[Path]) -> None:
        """A link may have died unnoticed, so the prompt never waits for one."""
        conversation = self._conversation
        if self._waiting:
            self._waiting.add(conversation.key, text, **conversation.fields(files))
            threading.Thread(target=self._reach_and_send, daemon=True).start()
        else:
            conversation.send(text, files)

    def _reach_and_send(self) -> None:
        with suppress(Failure):  # The line above the prompt says that the message waits.
            self._conversation.reach_daemon()
        self._send_waiting()

    def _send_waiting(self) -> None:
        while self._waiting and self._waiting.count():
            try:
                self._waiting.send_all(self._conversation.client)
            except Refusal as refusal:
                self._print(display.note(str(refusal), "red"))
            except DaemonDown:
                break
            except Failure as failure:
                self._print(display.note(str(failure), "red"))
                break
        self._prompt.app.invalidate()

    def _as_answer(self, text: str) -> str:
        """The command that a word stands for while an approval waits."""
        asked = self._asked
        if asked is None:
            return text
        word = text.lower().rstrip(".!")
        if word in ("y", "yes"):
            return f"/allow {asked.id}"
        if word in ("always", "yes always", "yes, always"):
            return f"/allow {asked.id} always"
        if word in ("/allow", "/allow always"):
            return word.replace("/allow", f"/allow {asked.id}")
        denial = _NO.fullmatch(text)
        return f"/deny {asked.id} {denial[1] or ''}" if denial else text

    def _attach(self, argument: str) -> None:
        folder = self._conversation.folder
        paths = [folder / Path(argument).expanduser()]
        if argument and not paths[0].is_file():
            paths = [folder / Path(name).expanduser() for name in shlex.split(argument)]
        for path in paths:
            if not path.is_file():
                raise Refusal("unreadable_file", f"{path} is not a file.")
        self._files += paths
        self._print(display.note("It goes with your next message."))

    def _sessions(self, wanted: str) -> None:
        if not wanted or not self._listed:
            self._listed = self._recent(display.MAX_SESSIONS + 1)
        if not wanted:
            self._print(display.sessions(self._listed, self._conversation.key))
            return
        chosen = self._choose(wanted)
        self._open(Conversation(self._conversation.home, chosen.key, Path(chosen.folder)))

    def _choose(self, wanted: str) -> Listed:
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self._listed):
            return self._listed[int(wanted) - 1]
        found = self._recent(1, wanted)
        if not found:
            cause = f"No conversation matches {wanted!r}. /sessions lists them."
            raise Refusal("unknown_session", cause)
        return found[0]

    def _recent(self, count: int, query: str = "") -> list[Listed]:
        rows = self._conversation.operate("session recent", count=count, query=query)
        return msgspec.convert(rows, list[Listed])

    def _unfold(self, argument: str) -> None:
        back = int(argument) if argument.isdecimal() else 1
        if 1 <= back <= len(self._outputs):
            self._print(display.note(self._outputs[-back], ""))
        else:
            self._print(display.note("There is no such output."))

    def _listen(self, conversation: Conversation) -> None:
        while conversation is self._conversation:
            with suppress(DaemonDown):
                self._follow(conversation)
            if conversation is self._conversation:
                self._away = True
                self._draft = ""
                self._prompt.app.invalidate()
                time.sleep(0.3)

    def _follow(self, conversation: Conversation) -> None:
        with closing(conversation.client.events(session=conversation.key, unread="1")) as stream:
            self._away = False
            self._send_waiting()
            for received in stream:
                if conversation is not self._conversation:
                    return  # The event stays unread, for when the owner comes back.
                with suppress(ValueError):  # A newer daemon may send types that are unknown here.
                    self._show(events.from_json(received))
                conversation.acknowledge(received)
                self._prompt.app.invalidate()

    def _show(self, event: Event) -> None:
        if isinstance(event.body, Delta | Step | Reply | Failed):
            self._retrying = ""
        if is_a(event, ApprovalRequested) and event.seq > self._asked_at_opening:
            self._ask(event)
        match event.body:
            case Retrying(text=cause):
                self._draft = ""
                self._retrying = printable(cause)
            case Delta():
                self._draft += event.text
            case Message():
                self._show_message(event)
            case Step():
                self._show_step(event.text)
            case ToolUse(name=name, arguments=arguments):
                self._print(display.tool_use(name, arguments))
            case ToolResult():
                self._show_output(event.text)
            case ApprovalDecided(id=decided) if self._asked and self._asked.id == decided:
                self._asked = None
            case Notice(silent=False):
                self._print(display.note(event.text, "yellow"))
            case Reply() | Failed() as answer:
                self._show_answer(event, answer)

    def _ask(self, request: Event[ApprovalRequested]) -> None:
        self._print(display.approval(request))
        for path in self._conversation.attachments(request.to_json()):
            self._print(display.note(f"Picture: {path}"))
        self._asked = request

    def _show_step(self, text: str) -> None:
        self._draft = ""
        if text.strip():
            self._print(display.markdown(text))

    def _show_output(self, text: str) -> None:
        if text.strip():
            self._outputs.append(text)
            self._print(display.brief(text))

    def _show_message(self, event: Event) -> None:
        self._unanswered.add(event.id)
        if event.origin != "owner":
            self._print(display.note(f"\n{event.source} › {event.text}", "cyan"))

    def _show_answer(self, event: Event, answer: Answer) -> None:
        if answer.command is None:
            self._draft = ""
            self._asked = None  # From here on, a "yes" answers the model.
        self._unanswered -= set(answer.in_reply_to)
        if isinstance(answer, Failed):
            self._print(display.note(f"{answer.code}: {event.text}", "red"))
        else:
            self._print(display.markdown(event.text + _own_help(answer)))
        files = self._conversation.attachments(event.to_json())
        trailer = "\n".join([*map(str, files), answer.footer]).strip()
        if trailer:
            self._print(display.note(trailer))

    def _on_typing(self, buffer: Buffer) -> None:
        if self._key_timer:
            self._key_timer.cancel()
        asked = self._asked
        if asked and buffer.text in _ANSWER_KEYS:
            loop = asyncio.get_running_loop()
            self._key_timer = loop.call_later(LONE_KEY_SECONDS, self._submit_key, buffer, asked)

    def _submit_key(self, buffer: Buffer, asked: Event[ApprovalRequested]) -> None:
        if asked is self._asked:
            buffer.validate_and_handle()

    def _key_bindings(self) -> KeyBindings:
        bindings = KeyBindings()

        @bindings.add("enter")
        def submit(event: KeyPressEvent) -> None:
            event.current_buffer.validate_and_handle()

        @bindings.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.newline()

        @bindings.add("c-o")
        def unfold(event: KeyPressEvent) -> None:
            self._unfold("")

        return bindings

    def _above_input(self) -> AnyFormattedText:
        rows = []
        if self._draft:
            room = max(3, self._console.height - 6)
            rows = self._render(display.markdown(self._draft[-4000:])).splitlines()[-room:]
        return ANSI("\n".join([*rows, f"\x1b[2m{self._state()}\x1b[0m", "\x1b[1;36m› \x1b[0m"]))

    def _state(self) -> str:
        if self._away:
            return self._absence()
        if self._asked:
            return "waiting for your answer"
        if self._retrying:
            return self._retrying
        return "working…" if self._unanswered else ""

    def _absence(self) -> str:
        link = self._conversation.link
        if not link or not self._waiting:
            return "the daemon is away"
        text = f"reconnecting to {link.machine.name}"
        if not link.is_chosen():
            text = f"{link.machine.name} is no longer in use, so leave and open a new chat"
        if self._waiting.count():
            text += f"; {plural(self._waiting.count(), 'message')} waiting to be sent"
        return text

    def _render(self, renderable: RenderableType) -> str:
        with self._console.capture() as captured:
            self._console.print(renderable)
        return captured.get()

    def _print(self, renderable: RenderableType) -> None:
        print(self._render(renderable), end="", flush=True)


def _waiting_for(conversation: Conversation) -> WaitingMessages | None:
    """A daemon on this machine is started when it is wanted, so nothing waits for it."""
    if conversation.link is None:
        return None
    return conversation.link.waiting()


def _own_help(reply: Reply) -> str:
    if reply.command != "help":
        return ""
    return "".join(f"\n- `/{name}` {meaning}" for name, meaning in OWN_COMMANDS.items())
