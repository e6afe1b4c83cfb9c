"""One run of one partition: down its inbox, item by item, within its budget."""

from dataclasses import dataclass, field

from duoduo.backends.backend import Model, Setup
from duoduo.backends.history import History
from duoduo.events import Event
from duoduo.memory import gate, lints
from duoduo.memory.gradients import Gradient
from duoduo.memory.memory import Memory, shareable
from duoduo.memory.memory_pages import CHANGES_AT_ONCE
from duoduo.memory.writer import Writer
from duoduo.pacing import give_way
from duoduo.refusal import Failure
from duoduo.sessions.remembering import Remembering
from duoduo.sessions.turn import Runner, Turn
from duoduo.store import keys
from duoduo.store.settings import Settings
from duoduo.subconscious import partition_input, rule_based
from duoduo.subconscious.partition_tools import PartitionTools, workspace
from duoduo.subconscious.partitions import Partition, Role, settings_of
from duoduo.subconscious.signals import Inbox, Signal
from duoduo.tool import Permissions
from duoduo.tools.file_tools import Reader
from duoduo_base import atomic

LOW_BUDGET = 0.2  # With less than this share of either budget left, no further item is started.


@dataclass(frozen=True)
class Item:
    """One signal, with what is needed to work on it."""

    signal: Signal
    writer: Writer
    settings: Settings
    model: Model
    sources: list[Event]


@dataclass
class Run:
    runner: Runner
    memory: Memory
    remembering: Remembering

    partition: Partition
    done: list[str] = field(default_factory=list)
    current: Signal | None = None
    tokens: int = 0
    _end: float = 0

    async def work(self) -> None:
        """Raises a Failure at the first item that does not finish. Those before it stay done."""
        inbox = Inbox(self.partition)
        self._end = self.runner.store.clock.time() + self.partition.settings.budget_seconds
        await self.memory.take_in_edits()
        with self.memory.run(self.partition.name) as writer:
            for signal in inbox.pending():
                if self._is_low_on_budget() or self.runner.store.git.obstacle():
                    break
                self.current = signal
                if self.partition.role != Role.COMMITTER:  # Opening the run did its work.
                    await self._handle(await self._item(signal, writer))
                self.memory.memory_pages.mark_seen(self.partition.role, signal.items)
                inbox.acknowledge(signal)
                self.done.append(signal.name)

    def _seconds_left(self) -> float:
        return self._end - self.runner.store.clock.time()

    def _is_low_on_budget(self) -> bool:
        budget = self.partition.settings
        time_left = self._seconds_left() / budget.budget_seconds
        return min(time_left, 1 - self.tokens / budget.budget_tokens) < LOW_BUDGET

    async def _item(self, signal: Signal, writer: Writer) -> Item:
        settings = settings_of(self.runner.store, self.partition)
        model = await self.runner.runtimes[settings[keys.RUNTIME]].prepare(settings)
        self.memory.memory_pages.reconcile(signal.audience)
        return Item(signal, writer, settings, model, self._sources(signal, model))

    def _sources(self, signal: Signal, model: Model) -> list[Event]:
        memory_pages = self.memory.memory_pages

        sources = []
        for seq in signal.events:
            event = None if memory_pages.is_withdrawn([seq]) else self.runner.store.spine.get(seq)
            if event and not model.local:
                event = shareable(event)
            if event and gate.is_source(event) and gate.teaches(event, signal.audience):
                sources.append(memory_pages.forgotten().from_event(event))
        return sources

    async def _handle(self, item: Item) -> None:
        task = await self._do_by_code(item)
        if not task:
            return
        if item.model.capable:
            await self._think(item, self._brief(item.signal, task))
        elif self.partition.role == Role.CUSTOM:
            cause = "cannot call tools, and this partition has no other way to work."
            raise Failure("not_capable", f"{item.model.name} {cause}")

    async def _do_by_code(self, item: Item) -> str:
        """Do what needs no judgement, and describe what is left for a model."""
        signal = item.signal
        match signal.kind:
            case "history":
                return await self._distil(item)
            case "gradients":
                return await self._weave(item)
            case "over-budget":
                while item.writer.shelve(signal.audience, limit=CHANGES_AT_ONCE):
                    await give_way()
                return ""
            case "note":
                return f"# Note\n{signal.note}"
            case _:
                return f"# Finding: {signal.kind}\n{signal.note}"

    async def _distil(self, item: Item) -> str:
        known = await self._distil_by_code(item) if self.partition.role == Role.DISTILLER else []
        if not item.sources or not item.model.capable:
            return ""
        return partition_input.history(self.memory, item.sources, item.signal.audience, known)

    async def _distil_by_code(self, item: Item) -> list[Gradient]:
        """Returns all that these sources have given so far, in their conversations too."""
        memory_pages = self.memory.memory_pages
        audience = item.signal.audience
        kept = memory_pages.gradients(audience)
        alone = not item.model.capable
        for event in item.sources:
            before = kept.from_events([event.seq])
            found = rule_based.distil(memory_pages, event, audience, alone=alone)
            for gradient in found:
                if gradient not in before:
                    item.writer.note(gradient)
            if found:
                await give_way()
        drawn = lints.usable(memory_pages, kept.from_events(event.seq for event in item.sources))
        return [each for each in drawn if each.basis != "proposed"]

    async def _weave(self, item: Item) -> str:
        memory_pages = self.memory.memory_pages
        named = memory_pages.gradients(item.signal.audience).named(item.signal.items)
        is_weaver = self.partition.role == Role.WEAVER
        alone = not item.model.capable
        waiting = []
        for gradient in lints.usable(memory_pages, named):
            if is_weaver and rule_based.weave(item.writer, gradient, alone=alone):
                await give_way()
            else:
                waiting.append(gradient)
        return partition_input.gradients(waiting) if waiting else ""

    def _brief(self, signal: Signal, task: str) -> str:
        role = self.partition.role
        parts = [partition_input.board(self.memory, signal.audience, measured=role == Role.WEAVER)]
        if role != Role.DISTILLER:
            parts.append(partition_input.dossiers(self.memory, signal.audience, signal.pages))
        return "\n\n".join([*parts, task, f"Signal: {signal.name}"])

    async def _think(self, item: Item, brief: str) -> None:
        tools = PartitionTools(self.partition, item.signal, item.writer, item.sources)
        tokens_left = self.partition.settings.budget_tokens - self.tokens
        turn = Turn(self.runner, self._setup(item, tools), History(), token_limit=tokens_left)
        self.runner.spending.check(background=True)
        # The brief only repeats what the spine holds, so it is shown without being stored again.
        turn.show_unstored(self.runner.store.door.mask()(brief))
        try:
            reply = await turn.run(self._seconds_left())
        finally:
            self.tokens += turn.tokens()
            self._offer_unsure(item.signal.audience, tools.written)
        if not tools.acknowledged:
            cause = f"The model ended without calling Ack: {reply.text[:200]}"
            raise Failure("bad_model_output", cause)

    def _offer_unsure(self, audience: str, written: list[str]) -> None:
        for gradient in lints.waiting_candidates(self.memory.memory_pages, audience):
            if gradient.id in written:
                self.remembering.ask_to_keep([gradient])

    def _setup(self, item: Item, tools: PartitionTools) -> Setup:
        permissions = self._permissions(item.signal)
        reader = Reader(self.memory.memory_pages, permissions).tool()
        offered = [*tools.tools(), reader, *self.memory.tools(permissions)]
        system = f"{self.partition.prompt}\n\nYour own folder: {permissions.readable[0]}"
        system = self.runner.store.door.mask()(system)
        return Setup(item.settings, permissions, item.model, system, offered, background=True)

    def _permissions(self, signal: Signal) -> Permissions:
        folder = self.memory.memory_pages.folder(signal.audience)
        atomic.make_folder(folder)
        return Permissions(
            session=self.partition.session,
            audiences=(signal.audience,),
            trusted=False,
            workspace=folder,
            own_workspace=False,
            readable=(workspace(self.partition, signal, folder),),
        )
