"""/undo: taking exchanges back, with what they taught and the files that they changed."""

import asyncio
import re

from duoduo.events import Event, Message, Undone, WorkspaceChanged, is_a
from duoduo.memory import rulings
from duoduo.memory.memory import Memory
from duoduo.refusal import Refusal
from duoduo.store.mailboxes import dedup_key
from duoduo.tools import file_undo
from duoduo.tools.approvals import Approvals
from duoduo.tools.checkpoints import Checkpoints
from duoduo.tools.file_undo import FileUndo
from duoduo.wording import plural


class Undo:
    def __init__(self, memory: Memory, checkpoints: Checkpoints, approvals: Approvals) -> None:
        self._memory = memory
        self._store = memory.store
        self._checkpoints = checkpoints
        self._approvals = approvals

    async def run(self, command: Event[Message], argument: str) -> str:
        if argument.lower() == "files":
            return await self._offer_again(command)
        if not re.fullmatch(r"([1-9]\d{0,3})?", argument):
            cause = "Give the number of exchanges to undo, such as `/undo 3`, or `/undo files`."
            raise Refusal("bad_value", cause)
        undone = self._retract(command, int(argument or 1))
        if undone is None:
            return self._nothing_left(command.session_key)
        with self._memory.run("undo") as writer:
            rulings.withdraw(writer, set(undone.body.retracts))
        sentences = [f"Undid {plural(undone.body.exchanges, 'exchange')}."]
        if writer.changes:
            sentences.append("What they taught is off the board.")
        offer = await self._offer_files(undone, undone.id)
        if offer:
            sentences.append(offer)
        return " ".join(sentences)

    async def _offer_again(self, command: Event[Message]) -> str:
        """The owner said no to the last undo's files, or let the question expire."""
        undone = self._store.timeline.latest(command.session_key, Undone)
        offer = await self._offer_files(undone, command.id) if undone else ""
        return offer or "No file of an undone exchange is left to bring back."

    def _nothing_left(self, session: str) -> str:
        if self._store.timeline.latest(session, Undone):
            return "There is nothing more to undo. `/undo files` offers the last one's files again."
        return "There is nothing to undo."

    def _retract(self, command: Event[Message], count: int) -> Event[Undone] | None:
        """Retract the last exchanges, with any summary that was made since they began."""
        session = command.session_key
        # A crash after this record must not undo twice as much.
        key = dedup_key(session, f"undo {command.id}")
        earlier = self._store.mailboxes.first_with(key)
        if is_a(earlier, Undone):
            return earlier
        exchanges, seqs = self._store.timeline.last_exchanges(session, count)
        if not exchanges:
            return None
        undone = Undone(exchanges, retracts=tuple(seqs), drops=tuple(seqs), keys=(key,))
        return self._store.door.record(session, undone, origin="owner", source=command.source)

    async def _offer_files(self, undone: Event[Undone], name: str) -> str:
        files = await asyncio.to_thread(self._plan, undone)
        approval_id = ""
        if files.changes:
            question = await asyncio.to_thread(files.question, self._checkpoints.lists)
            action = await asyncio.to_thread(files.action, self._checkpoints.lists)
            request = self._approvals.propose(undone.session_key, question, action, name)
            approval_id = request.id
        return " ".join(await asyncio.to_thread(files.sentences, approval_id))

    def _plan(self, undone: Event[Undone]) -> FileUndo:
        retracted = self._store.mailboxes.load(undone.session_key, undone.body.retracts)
        records = [event.body for event in retracted if isinstance(event.body, WorkspaceChanged)]
        return file_undo.plan(self._checkpoints, records)
