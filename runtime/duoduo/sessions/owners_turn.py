"""Who has said what in the turn that is running, which decides what a model may do to memory."""

from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

from duoduo.events import Compacted, Event, Input, Line, Message, Notice, ToolResult, is_a
from duoduo.memory import dates, gate, pages, statements, words
from duoduo.memory.memory_pages import MemoryPages
from duoduo.refusal import Refusal

EVENTS_READ = 300  # How far back a conversation is searched for other people's words.
OWN_TOOLS = ("Remember", "Forget")


class Quoted(Struct, frozen=True):
    message: Event[Message]
    unsure: bool  # The quote runs on into words that the owner passes on.


class OwnersTurn(Struct, frozen=True):
    messages: list[Event[Message]]  # The owner's, in this turn.
    others: list[Event]  # What else the model has read: files, pages, guests and quotations.
    claims: list[str]  # Others' claims that memory has put before it.

    @property
    def own_words(self) -> str:
        return "\n".join(gate.own_words(message.text) for message in self.messages)

    @property
    def is_alone(self) -> bool:
        """Whether the owner is the only one who can have put the model up to something."""
        return not self.others and not self.claims

    def find_quote(self, quote: str) -> Quoted:
        wanted = words.plain(quote)
        for message in self.messages:
            if wanted and wanted in words.plain(gate.own_words(message.text)):
                return Quoted(message, unsure=False)
        opening = statements.first_hand(quote).strip().partition("\n")[0]
        for message in self.messages:
            starts_as_own = words.plain(opening) in words.plain(gate.own_words(message.text))
            if words.terms(opening) and starts_as_own and wanted in words.plain(message.text):
                return Quoted(message, unsure=True)
        raise Refusal(
            "bad_quote",
            "Nothing was saved. Copy the quote exactly from the owner's own words in this turn. "
            "What they paste, quote or forward does not count; they can send `/remember TEXT`.",
        )

    def check_wording(self, text: str, quote: str, replaced: str) -> None:
        """Beside a stranger's text, a line may add nothing of it to what the owner said."""
        if self.is_alone:
            return
        terms = words.term_set(dates.unstamped(text))
        added = terms - set(words.terms(f"{self.own_words} {quote} {replaced}"))
        strangers = [*map(gate.second_hand, self.others), *self.claims]
        is_borrowed = any(added.intersection(words.terms(each)) for each in strangers)
        if is_borrowed or len(added) > len(terms) / 2 or (added and self._has_files()):
            cause = "Nothing was saved. This wording is not the owner's; use their own words."
            raise Refusal("unsupported_text", cause)

    def bears_on(self, line: Line, quote: str) -> bool:
        """Whether the owner's words can be a reason to replace a line.

        Beside a stranger's text they must plainly say the same thing anew, not just mention it.
        """
        if self.is_alone:
            return True
        terms = words.term_set(line.text)
        is_on_it = len(terms & words.term_set(quote)) >= len(terms) / 2
        starts_alike = words.plain(quote)[:2] == words.plain(line.text)[:2]
        return is_on_it and (starts_alike or bool(statements.requests(self.own_words)))

    def asks_to_forget(self, text: str, lines: Sequence[Line]) -> bool:
        """Whether the owner's words ask for this to go, rather than any other of the `lines`."""
        if any(message.body.unsure for message in self.messages):
            return False
        said = words.sentences(self.own_words)
        requests = list(filter(statements.asks_to_forget, said))
        if self.is_alone:
            return bool(requests) or words.overlap(self.own_words, text) > 0
        return any(_points_to(request, text, lines) for request in requests)

    def _has_files(self) -> bool:
        """Whether the model has seen something whose words are not on the spine."""
        files = [each.body.attachments for each in self.others if is_a(each, Message)]
        images = [each.body.images for each in self.others if is_a(each, ToolResult)]
        return any([*files, *images])


def read(memory_pages: MemoryPages, session: str, audiences: Sequence[str]) -> OwnersTurn:
    store = memory_pages.store
    inputs = store.timeline.open_turn(session, Input)
    said = [store.spine.find(name) for shown in inputs for name in shown.body.messages]
    messages = [each for each in said if is_a(each, Message) and each.origin == "owner"]
    if not messages:
        cause = "Only the owner's own message can change memory, and this turn has none."
        raise Refusal("owner_only", cause)
    recent = store.timeline.backwards(session, Message, ToolResult, Notice, Input, Compacted)
    events = list(islice(recent, EVENTS_READ))
    others = list(filter(_has_others_words, events))
    return OwnersTurn(messages, others, _claims(memory_pages, audiences, events))


def _has_others_words(event: Event) -> bool:
    match event.body:
        case Message(attachments=attachments):
            return bool(attachments or words.terms(gate.second_hand(event)))
        case ToolResult(name=name):
            return name not in OWN_TOOLS
        case Notice(job=job):
            return bool(job)
        case Compacted():  # Nothing says any more whose words went into it.
            return True
    return False


def _claims(memory_pages: MemoryPages, audiences: Sequence[str], events: list[Event]) -> list[str]:
    recalled = {name for each in events if is_a(each, Input) for name in each.body.recalls}
    lines = [line for audience in audiences for line in memory_pages.lines(audience)]
    shown = [line for line in lines if pages.is_board(line.page) or line.id in recalled]
    return [line.text for line in shown if line.origin != "owner"]


def _points_to(request: str, text: str, lines: Sequence[Line]) -> bool:
    shared = words.term_set(request) & words.term_set(text)
    is_enough = len(shared) >= min(2, len(words.term_set(text)))
    rivals = [words.term_set(request) & words.term_set(line.text) for line in lines]
    return is_enough and all(len(rival) <= len(shared) for rival in rivals)
