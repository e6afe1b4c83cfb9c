"""Chat commands, the same in every channel."""

import difflib
import re
from dataclasses import replace
from itertools import islice

from duoduo.memory import provenance, rulings
from duoduo.memory.memory import Memory
from duoduo.refusal import Refusal, unknown
from duoduo.sessions import knobs, spending
from duoduo.sessions.command_names import ALIASES, COMMANDS, FOR_GUESTS, URGENT
from duoduo.sessions.conversations import Conversations
from duoduo.store import events
from duoduo.store.door import Message
from duoduo.store.events import EVERYONE, Event
from duoduo.store.mailboxes import dedup_key
from duoduo.tools import checkpoints
from duoduo.tools.checkpoints import Checkpoints

_COMMAND = re.compile(r"\s*/([A-Za-z]{2,12})(?:\s+(.*))?", re.DOTALL)


def recognised(message: Message) -> Message:
    """Mark a person's message that is a command or a misspelt one. `/etc is full` is neither."""
    match = _COMMAND.fullmatch(message.text) if message.origin in ("owner", "guest") and not message.passive else None
    if not match or not difflib.get_close_matches(name := match[1].lower(), [*COMMANDS, *ALIASES], cutoff=0.75):
        return message
    name = ALIASES.get(name, name)
    return replace(message, extra=message.extra | {"command": name, "urgent": name in URGENT})


class Commands:
    def __init__(self, conversations: Conversations, memory: Memory, saved: Checkpoints) -> None:
        self._conversations = conversations
        self._memory = memory
        self._checkpoints = saved
        self._store = memory.store
        self._approvals = conversations.runner.approvals

    async def run(self, message: Event) -> str:
        name = message.payload["command"]
        if name not in COMMANDS:
            raise unknown("unknown_command", "command", f"/{name}", [f"/{known}" for known in COMMANDS])
        if message.origin != "owner" and name not in FOR_GUESTS:
            raise Refusal("owner_only", f"Only the owner can use /{name}. Guests have /help and /status.")
        match = _COMMAND.fullmatch(message.text)
        return str(await getattr(self, f"_{name}")(message, ((match and match[2]) or "").strip()))

    async def _help(self, message: Event, argument: str) -> str:
        names = COMMANDS if message.origin == "owner" else FOR_GUESTS
        usages = [f"/{name} {COMMANDS[name]}".split("  ") for name in names]
        return "\n".join(f"- `{usage}` {meaning}" for usage, meaning in usages)

    async def _model(self, message: Event, argument: str) -> str:
        return str((await knobs.turn(self._conversations.runner, message.session_key, "model", argument))["text"])

    async def _effort(self, message: Event, argument: str) -> str:
        return str((await knobs.turn(self._conversations.runner, message.session_key, "effort", argument))["text"])

    async def _compact(self, message: Event, argument: str) -> str:
        turn = await self._conversations.turn_for(message)
        return await self._conversations.runner.runtimes[turn.setup.settings["runtime"]].compact(turn)

    async def _clear(self, message: Event, argument: str) -> str:
        self._store.door.record(message.session_key, events.CLEARED, {}, origin="owner", source=message.source)
        return "Started afresh. The board and the log are unchanged."

    async def _cancel(self, message: Event, argument: str) -> str:
        work = self._conversations.working.get(message.session_key)
        earlier = work is not None and work.messages[0].seq < message.seq
        return (
            "Cancelled." if earlier and await self._conversations.cancel(message.session_key) else "Nothing is running."
        )

    async def _remember(self, message: Event, argument: str) -> str:
        # The line was saved as the message arrived, like any explicit statement. This passes on the report.
        if not (report := self._store.door.noticed(f"remember {message.id}")):
            raise Refusal("bad_text", "Say what to keep, such as `/remember I take the 8:10 train`.")
        return report.text

    async def _why(self, message: Event, argument: str) -> str:
        key = message.session_key
        reach = self._conversations.stage.reach(key, self._store.settings(key), trusted=True)
        audiences = [audience for audience in reach.audiences if audience != EVERYONE]
        if not argument:  # With no text, it means the line that stood beside the last question.
            last = next(self._store.boxes.backwards(key, events.INPUT), None)
            argument = next(iter(last.payload.get("recalls", ())), "") if last else ""
        return provenance.explain(provenance.why(self._memory.book, audiences, argument))

    async def _allow(self, message: Event, argument: str, allow: bool = True) -> str:
        given = argument.lower().split()
        named = [word for word in given if word != "always"]
        here = [r.id for r in self._approvals.pending() if r.session_key == message.session_key and r.seq < message.seq]
        if len(named or here) != 1:
            raise Refusal(
                "unknown_approval", f"Name one of: {', '.join(here)}." if here else "Nothing is waiting here."
            )
        return self._approvals.decide(
            (named or here)[0], allow, always=allow and "always" in given, source=message.source
        )

    async def _deny(self, message: Event, argument: str) -> str:
        return await self._allow(message, argument, allow=False)

    async def _status(self, message: Event, argument: str) -> str:
        key, runner = message.session_key, self._conversations.runner
        rows = ["Idle."]
        if work := self._conversations.working.get(key):
            doing = f", in {work.turn.tool}" if work.turn and work.turn.tool else ""
            queued = self._store.boxes.count(key, "inbox") - len(work.messages) - 1
            rows = [f"Working for {self._store.clock.time() - work.started:.0f} s{doing}; {queued} waiting."]
        if message.origin == "owner":
            settings = self._store.settings(key)
            rows += [f"Session {key} on the {settings['runtime']} runtime."]
            rows += [(await knobs.turn(runner, key, knob, ""))["text"] for knob in ("model", "effort")]
            if not message.payload.get("shared"):
                rows.append(f"Workspace: {self._conversations.stage.reach(key, settings, trusted=True).workspace}")
            replies = islice(self._store.boxes.backwards(key, events.RESULT), 20)
            if usage := next((reply.payload["usage"] for reply in replies if "usage" in reply.payload), None):
                rows.append(f"Last turn: {spending.footer(usage)}")
        return "\n".join(f"- {row}" for row in rows)

    async def _undo(self, message: Event, argument: str) -> str:
        if not re.fullmatch(r"([1-9]\d{0,3})?", argument):
            raise Refusal("bad_value", "Give the number of exchanges to undo, such as `/undo 3`.")
        key, name = message.session_key, dedup_key(message.session_key, f"undo {message.id}")
        # A crash after the first record must not undo twice as much.
        undone = self._store.boxes.first_with(name) or self._retract(message, int(argument or 1), name)
        if undone is None:
            return "There is nothing to undo."
        seqs = set(undone.payload["retracts"])
        with self._memory.run("undo") as weave:
            rulings.withdraw(weave, seqs)
        count = undone.payload["exchanges"]
        text = f"Undid {count} exchange{'s' * (count > 1)}." + (
            " What they taught is off the board." * bool(weave.changes)
        )
        changed = [
            e for e in self._store.boxes.since(key, min(seqs)) if e.type == checkpoints.CHANGED and e.seq in seqs
        ]
        if changes := self._checkpoints.restorable(changed):
            listing = "\n".join(f"{'restore' if pair[0] else 'remove'} {path}" for path, pair in changes.items())
            request = self._approvals.propose(key, f"Bring these files back:\n{listing}", "restore", changes, undone.id)
            text += f" To bring back {len(changes)} changed file{'s' * (len(changes) > 1)}, send `/allow {request.id}`."
        return text

    def _retract(self, command: Event, count: int, name: str) -> Event | None:
        """Retract the last exchanges, with any summary that was made since they began."""
        seqs: list[int] = []
        gone, exchanges, open_messages = set[int](), 0, set[str]()
        for event in self._store.boxes.backwards(command.session_key):
            gone.update(event.payload.get("drops", ()))
            if event.type == events.CLEARED or (exchanges == count and not open_messages):
                break
            if event.seq in gone or (event.payload.get("command") or "remember") != "remember":
                continue
            if event.type in events.ANSWERS:
                if exchanges == count:  # An earlier exchange, which ended after this one's message was queued.
                    seqs += [events.seq_of(message) for message in open_messages]
                    break
                exchanges += 1
                open_messages.update(event.payload["in_reply_to"])
            if event.type != events.MESSAGE or event.id in open_messages:
                open_messages.discard(event.id)
                seqs += [event.seq] if event.type not in (events.UNDONE, events.DELIVERED, events.USAGE) else []
        if not exchanges:
            return None
        payload = {"exchanges": exchanges, "retracts": sorted(seqs), "drops": sorted(seqs), "keys": [name]}
        return self._store.door.record(
            command.session_key, events.UNDONE, payload, origin="owner", source=command.source
        )
