"""The tools of a partition at work on one signal. Its role decides which, never its prompt."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from duoduo.events import OWNER, Event, Input, Line, LineOp, Step, ToolResult
from duoduo.memory import gate
from duoduo.memory.gate import Citation, Proposal
from duoduo.memory.gradients import DIRECTIONS
from duoduo.memory.pages import BOARD
from duoduo.memory.writer import NOTE_PATH, Writer
from duoduo.refusal import Refusal, unknown
from duoduo.subconscious.partitions import Partition, Role, playlist
from duoduo.subconscious.signals import MAX_NOTE_CHARS, Inbox, Signal
from duoduo.tool import Call, Outcome, Tool, schema
from duoduo_base import atomic

MAX_GRADIENTS = 20
MAX_OWN_FILE = 200_000


def _text(description: str) -> dict[str, str]:
    return {"type": "string", "description": description}


def _choice(*values: str) -> dict[str, object]:
    return {"type": "string", "enum": list(map(str, values))}


_OPS = (LineOp.ADD, LineOp.REWRITE, LineOp.RETIRE)
_IDS = {"type": "array", "items": {"type": "string"}}
_LINE = _text("The id of the line, such as b1a2c3d. Not for a new line.")
_TARGET = {
    "text": _text("The whole new line. Left out, it is the first gradient's text."),
    "line": _LINE,
}
_EVIDENCE = {"type": "array", "items": schema({"event": "string", "quote": "string"})}
_GRADIENT = schema(
    {"direction": _choice(*DIRECTIONS), "text": "string", "evidence": _EVIDENCE},
    {"line": _LINE, "about": _text("The subject whose dossier this belongs in.")},
)
_BOARD_EDIT = schema({"op": _choice(*_OPS), "gradients": _IDS}, _TARGET)
_PAGE = _text("The page. For `move`, the page that the line moves to.")
_NOTE_EDIT = schema({"path": _PAGE, "op": _choice(*_OPS, LineOp.MOVE), "gradients": _IDS}, _TARGET)
_POST = schema({"partition": "string", "text": "string"})
_WRITE = schema({"path": "string", "content": "string"})
_ACK = schema({"signal": "string"})


class PartitionTools:
    def __init__(
        self, partition: Partition, signal: Signal, writer: Writer, shown: Sequence[Event]
    ) -> None:
        self._partition = partition
        self._signal = signal
        self._writer = writer
        self._memory_pages = writer.memory_pages
        self._store = writer.memory_pages.store
        self._shown = shown
        self.written: list[str] = []  # The gradients that this signal has given.
        self.acknowledged = False

    def tools(self) -> list[Tool]:
        return [
            *self._tools_of_role(),
            Tool("Write", "Write a working file in your own folder.", _WRITE, self._write),
            Tool("Ack", "Finish this signal, also when nothing was needed.", _ACK, self._ack),
        ]

    def _tools_of_role(self) -> list[Tool]:
        note = Tool("EditNote", "Change one line of a page that you own.", _NOTE_EDIT, self._note)
        match self._partition.role:
            case Role.DISTILLER:
                return [Tool("WriteGradient", "Record one gradient.", _GRADIENT, self._gradient)]
            case Role.WEAVER:
                purpose = "Change one line of the board."
                return [Tool("EditBoard", purpose, _BOARD_EDIT, self._board), note]
            case Role.TRACKER:
                return [note]
            case Role.CUSTOM:
                purpose = "Leave a note in another partition's inbox."
                return [Tool("Signal", purpose, _POST, self._post)]
            case Role.COMMITTER:
                return []

    async def _gradient(self, call: Call) -> Outcome:
        if len(self.written) >= MAX_GRADIENTS:
            cause = f"One signal yields at most {MAX_GRADIENTS} gradients. Call Ack."
            raise Refusal("too_many_gradients", cause)
        kept = self._memory_pages.gradients(self._signal.audience)
        count = len(kept.all())
        gradient = gate.admit(self._memory_pages, self._proposal(call), self._shown, self.written)
        if len(kept.all()) == count:
            return Outcome(f"Already recorded as {gradient.id}.")
        self.written.append(gradient.id)
        self._writer.note(gradient)
        return Outcome(f"Recorded {gradient.id}.")

    def _proposal(self, call: Call) -> Proposal:
        return Proposal(
            self._signal.audience,
            call["direction"],
            call["text"],
            [Citation(item["event"], item["quote"]) for item in call["evidence"]],
            line=call.get("line", ""),
            about=call.get("about", ""),
        )

    async def _board(self, call: Call) -> Outcome:
        return _done(call["op"], self._edit(call, BOARD))

    async def _note(self, call: Call) -> Outcome:
        page = call["path"].removeprefix("memory/").lower().removesuffix(".md") + ".md"
        if not NOTE_PATH.fullmatch(page) or not self._owns(page):
            owned = ", ".join(name for name in self._partition.settings.owns if name != BOARD)
            cause = f"You own {owned}. In place of * use letters, digits and hyphens."
            raise Refusal("not_yours", cause)
        return _done(call["op"], self._edit(call, page))

    def _edit(self, call: Call, page: str) -> Line:
        op = LineOp(call["op"])
        audience = self._signal.audience
        cited = call["gradients"]
        if op == LineOp.ADD:
            return self._writer.add(audience, page, cited, call.get("text", ""))
        line = self._own_line(call.get("line", ""), page, op)
        if op == LineOp.MOVE:
            return self._writer.move(audience, line.id, page)
        if op == LineOp.RETIRE:
            return self._writer.retire(audience, line.id, cited)
        return self._writer.rewrite(audience, line.id, cited, call.get("text", ""))

    def _own_line(self, line_id: str, page: str, op: LineOp) -> Line:
        self._memory_pages.reconcile(self._signal.audience)
        line = self._memory_pages.line(line_id, self._signal.audience)
        may_move = op == LineOp.MOVE and line.page != BOARD and self._owns(line.page)
        if line.page != page and not may_move:
            raise Refusal("not_yours", f"{line.id} is on {line.page}, not on {page}.")
        return line

    def _owns(self, page: str) -> bool:
        return any(Path(page).match(pattern) for pattern in self._partition.settings.owns)

    async def _write(self, call: Call) -> Outcome:
        self._store.git.require_ready()
        memory = self._memory_pages.folder(self._signal.audience)
        folder = workspace(self._partition, self._signal, memory)
        path = _working_file(folder, call["path"])
        if len(call["content"]) > MAX_OWN_FILE:
            raise Refusal("file_too_large", f"A working file may hold {MAX_OWN_FILE:,} characters.")
        atomic.write(path, self._store.door.mask()(call["content"]).encode(errors="replace"))
        self._writer.changes.append(f"write {path.relative_to(folder)}")
        return Outcome(f"Wrote {path.name}.")

    async def _post(self, call: Call) -> Outcome:
        inbox = self._inbox_of(call["partition"])
        note = f"From {self._partition.name}: {call['text'][:MAX_NOTE_CHARS]}"
        note = self._store.door.mask()(note)
        digest = hashlib.sha256(note.encode(errors="replace")).hexdigest()[:10]
        inbox.post(Signal(f"note-{digest}", "note", note, self._signal.audience))
        return Outcome("Posted.")

    def _inbox_of(self, name: str) -> Inbox:
        partitions, _ = playlist(self._store.home)
        others = {each.name: each for each in partitions if each.name != self._partition.name}
        if name not in others:
            raise unknown("unknown_partition", "other partition", name, others)
        inbox = Inbox(others[name])
        if inbox.room() <= 0:
            raise Refusal("inbox_full", f"The inbox of {name} is full.")
        return inbox

    async def _ack(self, call: Call) -> Outcome:
        if Path(call["signal"]).name.removesuffix(".pending") != self._signal.name:
            raise Refusal("unknown_signal", f"You are working on {self._signal.name}.")
        is_first = not self.acknowledged
        self.acknowledged = True
        # A refusal in this same step has not been read yet. Ending now would lose that change.
        if is_first and self._was_refused_in_this_step():
            advice = "Mend it if you can, then call Ack again."
            return Outcome(f"Not finished: a call above was refused. {advice}")
        return Outcome("Done.", ends_turn=True)

    def _was_refused_in_this_step(self) -> bool:
        session = self._partition.session
        for event in self._store.mailboxes.backwards(session, ToolResult, Step, Input):
            if not isinstance(event.body, ToolResult):
                break
            if event.body.error:
                return True
        return False


def workspace(partition: Partition, signal: Signal, memory: Path) -> Path:
    """A partition's working files inherit the audience of the signal."""
    if signal.audience == OWNER:
        return partition.folder.resolve()
    return memory.parent / "partitions" / partition.name


def _working_file(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(folder / name.replace("\0", "")))
    if folder not in path.parents or any(map(_is_reserved, path.relative_to(folder).parts)):
        raise Refusal("not_yours", f"You may write only your own working files in {folder}.")
    return path


def _is_reserved(name: str) -> bool:
    return name.casefold() in ("claude.md", "inbox") or name.startswith(".")


def _done(op: str, line: Line) -> Outcome:
    return Outcome(f"{op}: {line.id} on {line.page} ({line.standing}): {line.text}")
