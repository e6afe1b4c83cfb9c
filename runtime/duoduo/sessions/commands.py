"""Chat commands, the same in every channel."""

import re
from collections.abc import Awaitable, Callable
from itertools import islice

from msgspec import structs

from duoduo.environment import looks_like_key
from duoduo.events import EVERYONE, Cleared, Event, Input, Message, Origin, Reply
from duoduo.memory import provenance
from duoduo.memory.memory import Memory
from duoduo.refusal import Refusal, unknown
from duoduo.sessions import overrides, spending
from duoduo.sessions.command_names import ALIASES, COMMANDS
from duoduo.sessions.conversations import Conversations
from duoduo.sessions.remembering import Remembering
from duoduo.sessions.undo import Undo
from duoduo.store import keys
from duoduo.store.secrets import MASK
from duoduo.tools.checkpoints import Checkpoints

_COMMAND = re.compile(r"\s*/([A-Za-z]{2,12})(?:\s+(.*))?", re.DOTALL)
_APPROVAL_ID = re.compile(r"e\d+-\w+", re.IGNORECASE)
Handler = Callable[[Event[Message], str], Awaitable[str]]


def recognised(message: Message, origin: Origin) -> Message:
    """Mark a person's message that is a command or a misspelt one. `/etc is full` is neither."""
    match = _COMMAND.fullmatch(message.text)
    if not match or origin not in ("owner", "guest") or message.passive:
        return message
    import difflib

    name = match[1].lower()
    if not difflib.get_close_matches(name, [*COMMANDS, *ALIASES], cutoff=0.75):
        return message
    name = ALIASES.get(name, name)
    if name == "model" and looks_like_key(match[2] or ""):  # It is refused, and is not stored.
        message = structs.replace(message, text=f"/model {MASK}")
    urgent = name in COMMANDS and COMMANDS[name].urgent
    return structs.replace(message, command=name, urgent=urgent)


class Commands:
    def __init__(
        self,
        conversations: Conversations,
        memory: Memory,
        remembering: Remembering,
        checkpoints: Checkpoints,
        for_jobs: dict[str, Handler],
    ) -> None:
        self._conversations = conversations
        self._runner = conversations.runner
        self._memory = memory
        self._store = memory.store
        self._approvals = conversations.runner.approvals
        self._handlers: dict[str, Handler] = {
            "model": self._model,
            "effort": self._effort,
            "compact": self._compact,
            "undo": Undo(memory, checkpoints, self._approvals).run,
            "clear": self._clear,
            "cancel": self._cancel,
            "remember": self._remember,
            "forget": remembering.forget_command,
            "why": self._why,
            "allow": self._allow,
            "deny": self._deny,
            "status": self._status,
            "help": self._help,
            **for_jobs,
        }

    async def run(self, message: Event[Message]) -> str:
        name = message.body.command or ""
        if name not in COMMANDS:
            known = [f"/{each}" for each in COMMANDS]
            raise unknown("unknown_command", "command", f"/{name}", known)
        if message.origin != "owner" and not COMMANDS[name].for_guests:
            raise Refusal(
                "owner_only", f"Only the owner can use /{name}. Guests have /help and /status."
            )
        match = _COMMAND.fullmatch(message.body.text)
        argument = match[2].strip() if match and match[2] else ""
        return await self._handlers[name](message, argument)

    async def _help(self, message: Event[Message], argument: str) -> str:
        rows = []
        for name, command in COMMANDS.items():
            if message.origin == "owner" or command.for_guests:
                usage = f"/{name} {command.arguments}".strip()
                rows.append(f"- `{usage}` {command.meaning}")
        return "\n".join(rows)

    async def _model(self, message: Event[Message], argument: str) -> str:
        key = message.session_key
        verb, _, word = argument.partition(" ")
        if argument and verb.lower() != "list":
            return (await overrides.model(self._runner, key, argument)).text
        current = await overrides.model(self._runner, key, "")
        return f"{current.text} {await overrides.choices(self._runner, key, word.strip())}"

    async def _effort(self, message: Event[Message], argument: str) -> str:
        chosen = await overrides.effort(self._runner, message.session_key, argument)
        return chosen.text

    async def _compact(self, message: Event[Message], argument: str) -> str:
        turn = await self._conversations.turn_for(message)
        return await self._runner.runtimes[turn.setup.settings[keys.RUNTIME]].compact(turn)

    async def _clear(self, message: Event[Message], argument: str) -> str:
        door = self._store.door
        door.record(message.session_key, Cleared(), origin="owner", source=message.source)
        return "Started afresh. The board and the log are unchanged."

    async def _cancel(self, message: Event[Message], argument: str) -> str:
        work = self._conversations.working.get(message.session_key)
        if work is None or work.messages[0].seq > message.seq:
            return "Nothing is running."
        await self._conversations.cancel(message.session_key)
        return "Cancelled."

    async def _remember(self, message: Event[Message], argument: str) -> str:
        # The line was saved as the message arrived, like any explicit statement.
        report = self._store.mailboxes.saved_report(message)
        if report is None:
            raise Refusal(
                "bad_text", "Say what to keep, such as `/remember I take the 8:10 train`."
            )
        return report.body.text

    async def _why(self, message: Event[Message], argument: str) -> str:
        key = message.session_key
        _, permissions = self._conversations.builder.rules.for_session(key, trusted=True)
        audiences = [audience for audience in permissions.audiences if audience != EVERYONE]
        if not argument:  # It then means the line that stood beside the last question.
            last = self._store.mailboxes.latest(key, Input)
            if last and last.body.recalls:
                argument = last.body.recalls[0]
        return provenance.explain(await provenance.why(self._memory, audiences, argument))

    async def _allow(self, message: Event[Message], argument: str) -> str:
        approval = self._approval_meant(message, argument)
        always = "always" in argument.lower().split()
        return await self._approvals.decide(approval, True, always=always, source=message.source)

    async def _deny(self, message: Event[Message], argument: str) -> str:
        named = _APPROVAL_ID.match(argument)
        approval_id = named[0] if named else ""
        approval = self._approval_meant(message, approval_id)
        reason = argument.removeprefix(approval_id).strip()
        return await self._approvals.decide(approval, False, source=message.source, reason=reason)

    def _approval_meant(self, message: Event[Message], argument: str) -> str:
        """The approval that is named, or else the only one that waits in this conversation."""
        named = [word for word in argument.lower().split() if word != "always"]
        waiting = [
            request
            for request in self._approvals.pending()
            if request.session_key == message.session_key and request.seq < message.seq
        ]
        here = [request.id for request in waiting]
        # An offer that the owner has let lie does not make the turn's own question ambiguous.
        newest_call = here[-1:] if waiting and waiting[-1].body.call else []
        meant = named or newest_call or here
        if len(meant) == 1:
            return meant[0]
        if here:
            raise Refusal("unknown_approval", f"Name one of: {', '.join(here)}.")
        raise Refusal("unknown_approval", "Nothing is waiting here.")

    async def _status(self, message: Event[Message], argument: str) -> str:
        rows = [self._activity(message.session_key)]
        if message.origin == "owner":
            rows += await self._details(message)
        return "\n".join(f"- {row}" for row in rows)

    def _activity(self, key: str) -> str:
        work = self._conversations.working.get(key)
        if work is None:
            return "Idle."
        seconds = self._store.clock.time() - work.started
        doing = f", in {work.turn.tool}" if work.turn and work.turn.tool else ""
        queued = self._store.mailboxes.count(key, "inbox") - len(work.messages) - 1
        if work.turn and work.turn.waiting:
            return f"Waiting for the model for {seconds:.0f} s. {work.turn.waiting}"
        return f"Working for {seconds:.0f} s{doing}; {queued} waiting."

    async def _details(self, message: Event[Message]) -> list[str]:
        key = message.session_key
        rows = [
            f"Session {key} on the {self._store.settings(key)[keys.RUNTIME]} runtime.",
            (await overrides.model(self._runner, key, "")).text,
            await self._effort(message, ""),
        ]
        if not message.body.shared:
            _, permissions = self._conversations.builder.rules.for_session(key, trusted=True)
            rows.append(f"Workspace: {permissions.workspace}")
        for reply in islice(self._store.mailboxes.newest_first(key, Reply), 20):
            if reply.body.usage:
                rows.append(f"Last turn: {spending.footer(reply.body.usage)}")
                break
        return rows
