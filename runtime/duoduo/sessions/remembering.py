"""Remembering and forgetting in a conversation, by code and through the model's two tools.

Whatever changes, the conversation is told by code, not by the model.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from duoduo.events import (
    EVERYONE,
    OWNER,
    ApprovalDecided,
    ApprovalRequested,
    ConfirmCandidates,
    Decision,
    Event,
    ForgetFact,
    Line,
    Message,
    Notice,
    is_a,
)
from duoduo.memory import dates, forgetting, gate, lints, lookup, pages, rulings, statements, words
from duoduo.memory.forgetting import Target
from duoduo.memory.gate import Citation, Proposal
from duoduo.memory.gradients import Gradient, Placement
from duoduo.memory.memory import Memory
from duoduo.memory.statements import MAX_STATEMENTS
from duoduo.memory.writer import Kept, Writer
from duoduo.refusal import Failure, Refusal
from duoduo.sessions import edits, owners_turn
from duoduo.sessions.owners_turn import OwnersTurn, Quoted
from duoduo.sessions.permissions import PermissionRules
from duoduo.tool import Call, Outcome, Permissions, Tool, schema
from duoduo.tools.approvals import Approvals

_REMEMBER = (
    "Save one lasting fact. `quote`: the owner's exact words this turn. `until`: its last day, "
    "ISO. `replaces`: words of a line it makes untrue."
)
_REMEMBER_SCHEMA = schema(
    {"text": "string", "quote": "string"},
    {
        "scope": {"type": "string", "enum": ["everywhere", "project"]},
        "until": "string",
        "replaces": "string",
    },
)
_FORGET = "Erase a fact when the owner asks. `text`: its line's words or id."


class Remembering:
    def __init__(self, memory: Memory, approvals: Approvals, rules: PermissionRules) -> None:
        self._memory = memory
        self._memory_pages = memory.memory_pages
        self._store = memory.store
        self._approvals = approvals
        self._rules = rules
        self._store.door.listeners.append(self._on_event)

    async def on_message(self, message: Event[Message]) -> None:
        """Save what the owner unmistakably asked to keep, now. A repeat does nothing."""
        if message.origin != "owner" or not message.body.is_speech:
            return
        said = statements.explicit(message.text)
        if not said and not message.body.edits:
            return
        await self._memory.load()
        async with self._store.git.commits_awaited():
            if message.body.edits:
                edits.take_back_earlier_wordings(self._memory, message)
            if not said or self._store.mailboxes.saved_report(message):
                return
            report = self._save_statements(message, said)
        # The answer to /remember repeats this, so nobody needs to be sent it.
        notice = Notice(report, silent=message.body.command is not None, saved_from=message.id)
        self._store.door.notice(message.session_key, notice)

    def _save_statements(self, message: Event[Message], said: Sequence[str]) -> str:
        with self._memory.run("remember") as writer:
            rows = [self._save_statement(writer, message, text) for text in said[:MAX_STATEMENTS]]
        if len(said) > MAX_STATEMENTS:
            rows.append(f"Not saved: everything after the first {MAX_STATEMENTS} lines.")
        return self._memory.with_delay_noted("\n".join(rows))

    def tools(self, permissions: Permissions) -> list[Tool]:
        if not permissions.trusted or not self._store.kinds.of(permissions.session).has_reader:
            return []

        async def remember(call: Call) -> Outcome:
            async with self._store.git.commits_awaited():
                report = self._remember(permissions, call)
            return self._told(permissions, report)

        async def forget(call: Call) -> Outcome:
            async with self._store.git.commits_awaited():
                report = await self._forget(permissions, call["text"])
            return self._told(permissions, report)

        return [
            Tool("Remember", _REMEMBER, _REMEMBER_SCHEMA, remember),
            Tool("Forget", _FORGET, schema({"text": "string"}), forget),
        ]

    async def forget_command(self, message: Event[Message], text: str) -> str:
        if not text:
            raise Refusal("bad_text", "Say what to forget, such as `/forget my bike lock code`.")
        _, permissions = self._rules.for_session(message.session_key, trusted=True)
        target = await self._memory.to_forget(text, permissions.audiences)
        if message.body.unsure:
            return self._ask_to_forget(permissions, target)
        return self._memory.forget(target, message.id)

    def ask_to_keep(self, gradients: Sequence[Gradient]) -> str:
        """Offer one tap for words that may not be the owner's own."""
        gradient = gradients[0]
        message = self._store.spine.require(gradient.evidence[0].event)
        rows = [f"Remember this as your word? {gradient.text}"]
        replaced = self._memory_pages.ledger.live.get(gradients[-1].placement.replaces)
        if replaced and replaced.audience == message.audience:
            rows.append(f"It replaces: {replaced.text}")
        action = ConfirmCandidates(tuple(each.id for each in gradients))
        self._approvals.propose(message.session_key, "\n".join(rows), action, name=message.id)
        return f"Not saved yet; this waits for confirmation: {gradient.text}"

    def carry_out(self, action: ConfirmCandidates | ForgetFact) -> str:
        if isinstance(action, ForgetFact):
            return self._memory.forget(forgetting.approved(self._memory_pages, action))
        with self._memory.run("owner") as writer:
            woven = self._memory_pages.ledger.woven
            kept = [rulings.confirm(writer, name) for name in action.gradients if name not in woven]
        return self._memory.with_delay_noted(_report(kept[-1])) if kept else "It is saved."

    def _save_statement(self, writer: Writer, message: Event[Message], text: str) -> str:
        try:
            placement = Placement()
            if statements.is_about_this_project(text):
                _, permissions = self._rules.for_session(message.session_key, trusted=True)
                placement = Placement(project=self._project_of(permissions))
            evidence = [Citation(message.id, text)]
            proposal = Proposal(OWNER, "new", text, evidence, basis="explicit", placement=placement)
            return self._save(writer, message, proposal)
        except Failure as failure:
            return f"Not saved: {text[:60]} ({failure.message})"

    def _remember(self, permissions: Permissions, call: Call) -> str:
        turn = owners_turn.read(self._memory_pages, permissions.session, permissions.audiences)
        quoted = turn.find_quote(call["quote"])
        proposal = self._proposal(permissions, call, turn, quoted)
        waiting = self._waiting_for(proposal)
        if waiting:  # One tap is enough.
            return self.ask_to_keep([waiting])
        with self._memory.run("remember") as writer:
            report = self._save(writer, quoted.message, proposal)
        return self._memory.with_delay_noted(report)

    def _proposal(
        self, permissions: Permissions, call: Call, turn: OwnersTurn, quoted: Quoted
    ) -> Proposal:
        quote = call["quote"]
        replaced = self._to_replace(permissions, call.get("replaces", ""))
        turn.check_wording(call["text"], quote, replaced.text if replaced else "")
        is_doubtful = replaced is not None and not turn.bears_on(replaced, quote)
        return Proposal(
            OWNER,
            "new",
            call["text"],
            [Citation(quoted.message.id, quote)],
            basis="remembered",
            placement=self._placement(permissions, call, replaced),
            unsure=quoted.unsure or is_doubtful,
        )

    def _placement(self, permissions: Permissions, call: Call, replaced: Line | None) -> Placement:
        return Placement(
            project=self._project_of(permissions) if call.get("scope") == "project" else "",
            until=dates.checked_until(call.get("until", ""), self._store.clock.now()),
            replaces=replaced.id if replaced else "",
        )

    def _waiting_for(self, proposal: Proposal) -> Gradient | None:
        """A candidate that code made of the same words, if the model only words it differently."""
        (citation,) = proposal.evidence
        for each in lints.waiting_candidates(self._memory_pages, OWNER):
            is_alike = each.placement == proposal.placement and each.text in citation.quote
            if is_alike and each.evidence[0].event == citation.event:
                return each
        return None

    def _save(self, writer: Writer, message: Event[Message], proposal: Proposal) -> str:
        """What the owner says in a shared conversation goes on its board and on their own."""
        audiences = dict.fromkeys([OWNER, message.audience])
        gradients = [
            gate.admit(self._memory_pages, self._for(audience, proposal)) for audience in audiences
        ]
        woven = self._memory_pages.ledger.woven
        fresh = [gradient for gradient in gradients if gradient.id not in woven]
        if not fresh:
            return f"Saved to memory: {gradients[0].text}"
        if fresh[0].basis == "candidate":
            return self.ask_to_keep(fresh)
        kept = [writer.keep(gradient) for gradient in fresh]
        return _report(kept[-1])

    def _for(self, audience: str, proposal: Proposal) -> Proposal:
        """Each audience has its own copy of the line that is replaced."""
        named = self._memory_pages.ledger.live.get(proposal.placement.replaces)
        copy = ""
        if named:
            for line in self._memory_pages.lines(audience, named.page):
                if words.same(line.text, named.text):
                    copy = line.id
        placement = structs.replace(proposal.placement, replaces=copy)
        return structs.replace(proposal, audience=audience, placement=placement)

    def _to_replace(self, permissions: Permissions, query: str) -> Line | None:
        if not query.strip():
            return None
        lines = self._lines(permissions)
        found = lookup.named(self._within_reach(permissions, lines), query)
        if found:
            return lookup.only_one(found, query)
        audiences = [name for name in permissions.audiences if name != EVERYONE]
        past = [each for name in audiences for each in lookup.history(self._memory_pages, name)]
        if lookup.named([each.line for each in past], query):  # It is replaced already.
            return None
        raise lookup.no_match(lines, query)

    def _within_reach(self, permissions: Permissions, lines: list[Line]) -> list[Line]:
        """What is said in one project replaces nothing in another."""
        boards = pages.boards_in(permissions.workspace, self._store.home)
        here = [*boards, *map(pages.shelf_of, boards)]
        return [line for line in lines if not pages.is_project(line.page) or line.page in here]

    async def _forget(self, permissions: Permissions, text: str) -> str:
        turn = owners_turn.read(self._memory_pages, permissions.session, permissions.audiences)
        target = await self._memory.to_forget(text, permissions.audiences)
        if not turn.asks_to_forget(target.text, self._lines(permissions)):
            return self._ask_to_forget(permissions, target)
        return self._memory.forget(target, turn.messages[0].id)

    def _ask_to_forget(self, permissions: Permissions, target: Target) -> str:
        self._approvals.propose(permissions.session, f"Forget this? {target.text}", target.action())
        return "Not forgotten yet; this waits for confirmation."

    def _told(self, permissions: Permissions, report: str) -> Outcome:
        self._store.door.notice(permissions.session, report)
        return Outcome(report, origin="internal")

    def _lines(self, permissions: Permissions) -> list[Line]:
        lines = []
        for audience in permissions.audiences:
            if audience != EVERYONE:
                self._memory_pages.reconcile(audience)
                lines += self._memory_pages.lines(audience)
        return lines

    def _project_of(self, permissions: Permissions) -> str:
        return pages.project_page(permissions.workspace, self._store.home)

    def _on_event(self, event: Event) -> None:
        if is_a(event, ApprovalDecided) and event.body.answer == Decision.DENIED:
            asyncio.get_running_loop().call_soon(self._dismiss, event.body.id)

    def _dismiss(self, approval: str) -> None:
        request = self._store.spine.find(approval)
        if is_a(request, ApprovalRequested) and isinstance(request.body.action, ConfirmCandidates):
            for name in request.body.action.gradients:
                with suppress(Refusal):  # It was confirmed or dismissed in some other way.
                    rulings.dismiss(self._memory_pages, name)


def _report(kept: Kept) -> str:
    line = kept.line
    details = [f"replaces: {old.text}" for old in kept.replaced]
    if pages.is_project(line.page):
        details.append("in this project only")
    if line.until:
        details.append(f"until {line.until}")
    return " ".join([f"Saved to memory: {line.text}", *(f"({each})" for each in details)])
