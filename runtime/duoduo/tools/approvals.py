"""Approvals. A request and its answer are events, so both survive a restart. Silence is no."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from msgspec import structs, to_builtins

from duoduo.events import (
    Action,
    ApprovalApplied,
    ApprovalDecided,
    ApprovalRequested,
    Decision,
    Event,
    Json,
    Notice,
    WaitingCall,
    is_a,
    seq_of,
)
from duoduo.model_message import Image
from duoduo.refusal import Failure, Refusal
from duoduo.store import attachments, keys
from duoduo.store.mailboxes import dedup_key
from duoduo.store.projections import marks
from duoduo.store.spine import Place
from duoduo.store.store import Store
from duoduo.tool import Ask, Permissions

Request = Event[ApprovalRequested]


class Approvals:
    """`carry_out` performs an allowed action and reports on it. A repeat must be harmless."""

    def __init__(self, store: Store, carry_out: Callable[[Action], Awaitable[str]]) -> None:
        self._store = store
        self._carry_out = carry_out
        self._folder = store.projections.folder / "approvals"
        self._waiting: dict[str, asyncio.Event] = {}
        self._requests: dict[int, Event | None] = {}  # The open ones, which may be large.
        self._applying: dict[str, asyncio.Task[str]] = {}
        store.projections.add(self._project)

    def pending(self) -> list[Request]:
        self.finish_due()
        return [request for request in self._open() if self.decision(request) is None]

    def is_granted(self, ask: Ask, permissions: Permissions) -> bool:
        if not permissions.trusted:
            return False
        granted = {name.lower() for name in permissions.granted}
        if ask.needs and all(need.lower() in granted for need in ask.needs):
            return True
        return bool(ask.rule) and ask.rule in self._store.config.host()[keys.ALWAYS]

    def request(self, permissions: Permissions, ask: Ask, name: str, call: WaitingCall) -> Request:
        """Ask about a tool call. Asking again under the same name gives the same request."""
        rule = ask.rule if permissions.trusted else ""
        session = permissions.session
        return self._ask(session, ask.summary, name, rule=rule, call=call, picture=ask.picture)

    def propose(self, session: str, summary: str, action: Action, name: str = "") -> Request:
        """Ask about a change that no turn waits for. It is carried out once it is allowed."""
        return self._ask(session, summary, name, action=action)

    async def wait(self, request: Request) -> Decision:
        decided = self._waiting.setdefault(request.id, asyncio.Event())
        try:
            while (decision := self.decision(request)) is None:
                try:
                    async with self._store.clock.limit(min(60, self._seconds_left(request))):
                        await decided.wait()
                except TimeoutError:
                    self.finish_due()
        finally:
            self._waiting.pop(request.id, None)
        return decision

    async def decide(
        self, approval_id: str, allow: bool, *, always: bool = False, source: str, reason: str = ""
    ) -> str:
        """The owner's answer. Callers make sure that it comes from the owner, first-hand."""
        pending = {request.id: request for request in self.pending()}
        request = pending.get(approval_id.strip().lower())
        if request is None:
            raise Refusal("unknown_approval", self._why_not_waiting(approval_id))
        if always and not request.body.rule:
            cause = "This step is asked about every time. Allow it once, or deny it."
            raise Refusal("sensitive_step", cause)
        if always:
            self.set_always([*self._store.config.host()[keys.ALWAYS], request.body.rule])
        decision = Decision.ALLOWED if allow else Decision.DENIED
        self._answer(request, decision, source, reason)
        self.finish_due()
        applying = self._applying.get(request.id)
        report = await asyncio.shield(applying) if applying else ""
        return f"{decision.capitalize()}. {report}".strip()

    def _why_not_waiting(self, approval_id: str) -> str:
        request = self._store.spine.find(approval_id.strip().lower())
        decision = self.decision(request) if is_a(request, ApprovalRequested) else None
        if decision is None:
            return f"Nothing is waiting under {approval_id[:40]!r}."
        return f"That request is already {decision}."

    async def close(self) -> None:
        """What has been allowed is finished first."""
        await asyncio.gather(*self._applying.values(), return_exceptions=True)

    def read_afresh(self) -> None:
        """After words have been erased from the spine."""
        self._requests = {}

    def set_always(self, rules: list[str]) -> None:
        config = self._store.config
        config.change(config.global_path(), {keys.ALWAYS.name: list(dict.fromkeys(rules)) or None})

    def cancel(self, session: str) -> None:
        """Withdraw what a turn was asking, since that turn has ended."""
        for request in self._open():
            is_turns = request.session_key == session and request.body.call is not None
            if is_turns and self.decision(request) is None:
                self._answer(request, Decision.CANCELLED, "daemon")

    def decision(self, request: Request) -> Decision | None:
        decided = self._decided(request)
        return decided.answer if decided else None

    def why_not(self, request: Request) -> str:
        """What the model is told of a step that was not allowed."""
        decided = self._decided(request)
        assert decided
        if decided.reason:
            return f"The owner did not allow this, and said: {decided.reason}"
        return f"The owner did not allow this ({decided.answer}). Do not try another way."

    def _decided(self, request: Request) -> ApprovalDecided | None:
        decided = self._store.mailboxes.first_with(dedup_key("decision", request.id))
        return decided.body if is_a(decided, ApprovalDecided) else None

    def asked_in(self, request: Request) -> str:
        """The conversation that a question was put to. A job's goes to its results' reader."""
        if self._store.kinds.of(request.session_key).works_for_another:
            for event in self._store.spine.after(request.seq):
                if is_a(event, Notice) and event.body.approval == request.id:
                    return event.session_key
        return request.session_key

    def finish_due(self) -> None:
        """Expire what nobody answered, and begin to carry out allowed actions."""
        for request in self._open():
            if self.decision(request) is None:
                if self._seconds_left(request) <= 0:
                    self._answer(request, Decision.EXPIRED, "daemon")
            elif request.body.action and request.id not in self._applying:
                task = asyncio.create_task(self._apply(request, request.body.action))
                self._applying[request.id] = task

    async def _apply(self, request: Request, action: Action) -> str:
        """If its end cannot be recorded, a later call of `finish_due` does it again."""
        try:
            report = await self._attempt(action)
            self._store.door.record(request.session_key, ApprovalApplied(request.id, report))
        except Failure as failure:
            return failure.message
        finally:
            del self._applying[request.id]
        return report

    async def _attempt(self, action: Action) -> str:
        try:
            async with self._store.git.commits_awaited():
                return await self._carry_out(action)
        except (Failure, OSError) as error:
            return f"It could not be done: {error}"

    def _open(self) -> list[Request]:
        found = []
        known = self._requests
        spine = self._store.spine
        self._requests = {seq: known.get(seq) or spine.get(seq) for seq in marks(self._folder)}
        for event in self._requests.values():
            # A session whose state is damaged takes no events. Its requests wait for the repair.
            if is_a(event, ApprovalRequested) and self._store.sessions.is_sound(event.session_key):
                found.append(event)
        return found

    def _ask(
        self,
        session: str,
        summary: str,
        name: str,
        rule: str = "",
        call: WaitingCall | None = None,
        action: Action | None = None,
        picture: Image | None = None,
    ) -> Request:
        minutes = self._store.settings(session)[keys.APPROVAL_MINUTES]
        expires = self._store.clock.now() + timedelta(minutes=minutes)
        request = ApprovalRequested(visible(summary), expires.isoformat(), rule, call, action)
        if name:
            mask = self._store.door.mask()
            key = dedup_key(session, f"approval {name} {mask(summary)}")
            first = self._store.mailboxes.first_with(key)
            if is_a(first, ApprovalRequested):
                return first
            request = structs.replace(request, keys=(key,))
        if picture:
            stored = attachments.store_image(self._store.door.files(session), picture)
            request = structs.replace(request, attachments=(stored,))
        return self._store.door.record(session, request)

    def _answer(self, request: Request, decision: Decision, source: str, reason: str = "") -> None:
        applies = decision == Decision.ALLOWED and request.body.action is not None
        key = dedup_key("decision", request.id)
        by_owner = decision in (Decision.ALLOWED, Decision.DENIED)
        self._store.door.record(
            request.session_key,
            ApprovalDecided(request.id, decision, applies, reason, keys=(key,)),
            origin="owner" if by_owner else "internal",
            source=source,
        )
        if request.id in self._waiting:
            self._waiting[request.id].set()

    def _seconds_left(self, request: Request) -> float:
        return datetime.fromisoformat(request.body.expires).timestamp() - self._store.clock.time()

    def _project(self, event: Event, place: Place) -> None:
        projections = self._store.projections
        body = event.body
        if isinstance(body, ApprovalRequested):
            projections.mark(self._folder / str(event.seq))
        elif isinstance(body, ApprovalDecided | ApprovalApplied):
            seq = str(seq_of(body.id))
            projections.unmark(self._store.home.session(event.session_key) / "outbox" / seq)
            if isinstance(body, ApprovalApplied) or not body.applies:
                projections.unmark(self._folder / seq)


def visible(text: str) -> str:
    """Spell out control and direction characters, which could disguise a command."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text
    )


def describe(request: Request) -> Json:
    body = request.body
    return {
        "id": request.id,
        "session_key": request.session_key,
        "ts": request.ts,
        "tool": body.call.name if body.call else body.to_json()["action"],
        "holds_turn": body.call is not None,
        "summary": body.text,
        "expires": body.expires,
        "always": body.rule or None,
        "attachments": to_builtins(list(body.attachments)),
    }
