"""Reading a chat completion's chunks, in whichever way a server spells them."""

import json
from typing import Any

from msgspec import Struct, structs

from duoduo.backends.builtin import provider
from duoduo.backends.builtin.provider import Completion, Count, Finish, Refused, StreamedCall
from duoduo.backends.builtin.think_tags import ThinkTags
from duoduo.backends.complaints import Complaint
from duoduo.events import Json, Opaque

# The formats of the reasoning that servers send, other than as `reasoning_content`.
REASONING_DETAIL = "reasoning_detail"
THINKING_PART = "thinking_part"
THINK_TAGS = "think_tags"
_FINISHES = {
    "length": Finish.LENGTH,
    "model_length": Finish.LENGTH,
    "content_filter": Finish.FILTERED,
    "sensitive": Finish.FILTERED,
}
_FAILED = {
    "error": Complaint(502, "The provider failed in mid-reply."),
    "network_error": Complaint(502, "The provider failed in mid-reply."),
    "insufficient_system_resource": Complaint(503, "The provider ran out of capacity."),
    "model_context_window_exceeded": Complaint(400, "The context window was exceeded."),
}


class _Function(Struct):
    name: str | None = None
    arguments: Any = None  # A piece of JSON text, or the whole object.


class _CallDelta(Struct):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Json | None = None


class _Part(Struct):
    type: str = "text"
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct):
    content: str | list[_Part | str] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    tool_calls: list[_CallDelta] | None = None


class _Choice(Struct):
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None
    usage: Any = None  # Kimi puts it here.


class _Status(Struct):
    """MiniMax reports an error in a response that succeeds."""

    status_code: int = 0
    status_msg: str = ""


class _Chunk(Struct):
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None
    base_resp: _Status | None = None


class _CacheCounts(Struct, frozen=True):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class _Counts(Struct, frozen=True):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _CacheCounts | None = None
    prompt_cache_hit_tokens: Count | None = None
    cached_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cost: Any = None


class ChatStream:
    def __init__(self, completion: Completion) -> None:
        self._completion = completion
        self._tags = ThinkTags()
        self._thinking = ""
        self._details: list[Json] = []
        self._by_index: dict[int | None, StreamedCall] = {}  # The latest call under each.

    def take(self, data: object) -> str:
        """Add one chunk, and return its visible text."""
        chunk = provider.decoded(data, _Chunk)
        choice = chunk.choices[0] if chunk.choices else _Choice()
        _raise_error(chunk, choice)
        self._take_usage(chunk.model, chunk.usage or choice.usage)
        text = self._take_delta(choice.delta or choice.message or _Delta())
        if choice.finish_reason:
            self._completion.finish = _FINISHES.get(choice.finish_reason, Finish.DONE)
            return text + self.end()
        return text

    def take_whole(self, data: object) -> str:
        text = self.take(data)
        if not provider.decoded(data, _Chunk).choices:
            raise ValueError("no choices")
        return text + self.end()

    def end(self) -> str:
        """Some servers give no reason for finishing, and some no end of the stream. Either does."""
        completion = self._completion
        completion.finish = completion.finish or Finish.DONE
        held = self._tags.flush()
        completion.text = self._tags.without_unopened(completion.text + held)
        completion.opaque = [Opaque(REASONING_DETAIL, detail) for detail in self._details]
        if self._details:  # The plain reasoning beside them only repeats them.
            completion.reasoning = ""
        if self._thinking:
            completion.opaque.append(Opaque(THINKING_PART, self._thinking))
        if self._tags.thought:
            completion.opaque.append(Opaque(THINK_TAGS, self._tags.thought))
        return held

    def _take_delta(self, delta: _Delta) -> str:
        completion = self._completion
        completion.reasoning += delta.reasoning_content or delta.reasoning or ""
        for detail in delta.reasoning_details or ():
            self._take_detail(detail)
        for call in delta.tool_calls or ():
            self._take_call(call)
        written = self._take_content(delta.content) or delta.refusal or ""
        if written or completion.reasoning or completion.calls or self._thinking or self._details:
            completion.begun = True
        text = self._tags.feed(written)
        completion.text += text
        return text

    def _take_content(self, content: str | list[_Part | str] | None) -> str:
        if not isinstance(content, list):
            return content or ""
        text = ""
        for part in content:
            if isinstance(part, str):
                text += part
            elif part.type == "text":
                text += part.text or ""
            elif isinstance(part.thinking, list):
                self._thinking += "".join(inner.text or "" for inner in part.thinking)
            else:
                self._thinking += part.thinking or ""
        return text

    def _take_detail(self, detail: Json) -> None:
        """A text or a summary comes in pieces, and has to go back whole, with its signature."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            str(detail.get("type"))
        )
        is_same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if field is None or not is_same or last.get("signature"):
            self._details.append(detail)
            return
        joined = f"{last.get(field) or ''}{detail.get(field) or ''}"
        last.update({name: value for name, value in detail.items() if value})
        last[field] = joined

    def _take_call(self, delta: _CallDelta) -> None:
        function = delta.function or _Function()
        call = self._continued(delta, function)
        if call is None:
            call = StreamedCall()
            self._completion.calls.append(call)
        self._by_index[delta.index] = call
        call.id = call.id or str(delta.id or "")
        call.name = call.name or function.name or ""
        if isinstance(function.arguments, str):
            call.arguments += function.arguments
        elif function.arguments is not None:
            call.arguments = json.dumps(function.arguments, ensure_ascii=False)
        if delta.extra_content:
            call.extra = {"extra_content": delta.extra_content}

    def _continued(self, delta: _CallDelta, function: _Function) -> StreamedCall | None:
        """The call that a piece belongs to. Gemini gives parallel calls one index, or none."""
        calls = self._completion.calls
        current = self._by_index.get(delta.index)
        if delta.index is None and calls:
            current = calls[-1]
        if current is None:
            return None
        call_id = str(delta.id or "")
        if call_id and current.id and call_id != current.id:
            known = next((call for call in calls if call.id == call_id), None)
            return known or (None if function.name else current)
        begins_again = function.name and function.arguments and _is_whole(current.arguments)
        return None if begins_again and not call_id else current

    def _take_usage(self, model: str | None, reported: object) -> None:
        usage = self._completion.usage
        usage = structs.replace(usage, model=model or usage.model)
        if reported:
            counts = provider.decoded_or(reported, _Counts())
            details = counts.prompt_tokens_details or _CacheCounts()
            cached = [details.cached_tokens, counts.prompt_cache_hit_tokens, counts.cached_tokens]
            usage = structs.replace(
                usage,
                input=counts.prompt_tokens,
                output=counts.completion_tokens,
                cached=next((count for count in cached if count is not None), None),
                cache_writes=details.cache_write_tokens or counts.cache_creation_input_tokens,
                cost=provider.stated_cost(counts.cost),
            )
        self._completion.usage = usage


def _raise_error(chunk: _Chunk, choice: _Choice) -> None:
    error = chunk.error or choice.error
    if error:
        raise Refused(Complaint.of(200, error))
    if chunk.base_resp and chunk.base_resp.status_code:
        raise Refused(Complaint.of(200, chunk.base_resp.status_msg))
    if choice.finish_reason in _FAILED:
        raise Refused(_FAILED[choice.finish_reason])


def _is_whole(arguments: str) -> bool:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return True
