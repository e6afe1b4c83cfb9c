"""OpenAI's chat completions, which most services speak, each in a dialect of its own."""

import hashlib
import json
import re
from collections.abc import AsyncGenerator, Sequence

import httpx2

from duoduo.backends.builtin import chat_stream, provider
from duoduo.backends.builtin.chat_stream import ChatStream
from duoduo.backends.builtin.dialects import Dialect
from duoduo.backends.builtin.provider import Completion, Endpoint, ModelRequest
from duoduo.backends.request import CALL_FIELDS, REASONING_CONTENT
from duoduo.events import Json
from duoduo.model_message import Image, ModelMessage, Prompt, Text, ToolCall, ToolOutput
from duoduo.tool import Tool

MAX_EVENT_BYTES = 16_000_000

CACHE_MARKER = {"type": "ephemeral"}
# What Google documents for a call that its model did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_PLAIN = Dialect()


async def stream(
    http: httpx2.AsyncClient, endpoint: Endpoint, request: ModelRequest, completion: Completion
) -> AsyncGenerator[str, None]:
    reader = ChatStream(completion)
    url = f"{endpoint.url}/chat/completions"
    headers = {**endpoint.headers, "Content-Type": "application/json"}
    content = provider.json_body(_body(request))
    async with http.stream("POST", url, content=content, headers=headers) as response:
        is_whole = "json" in response.headers.get("content-type", "")
        if response.status_code != 200:
            await response.aread()
            raise provider.refused(response)
        if is_whole:  # Some gateways answer in one piece, whatever was asked.
            yield reader.take_whole(json.loads(await response.aread()))
            return
        provider.require_event_stream(response)
        async for event in httpx2.EventSource(response, MAX_EVENT_BYTES):
            if event.data.strip() == "[DONE]":
                yield reader.end()
            elif event.data.strip():
                yield reader.take(json.loads(event.data))


def encode(prompt: Prompt, dialect: Dialect = _PLAIN) -> list[Json]:
    encoded: list[Json] = [{"role": "system", "content": prompt.system}]
    for message in prompt.messages:
        match message.role:
            case "assistant" if _is_plain(message) and dialect.reasoning_content != "always":
                encoded.append({"role": "assistant", "content": message.text or None})
            case "user":
                _add_user(encoded, message.content, dialect)
            case "assistant":
                encoded.append(_assistant(message, dialect))
            case "tool":
                _add_outputs(encoded, message.outputs, dialect)
    return encoded


def encode_tools(tools: Sequence[Tool]) -> list[Json]:
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    ]
    return [{"type": "function", "function": function} for function in functions]


def pictures_of(outputs: list[ToolOutput]) -> list[Text | Image]:
    """A tool's message holds only text here, so its pictures follow in a message of the user's."""
    parts: list[Text | Image] = []
    for output in outputs:
        if output.images:
            parts.append(Text(f"[From the result of {output.name}, {output.call_id}]"))
            parts += output.images
    return parts


def _body(request: ModelRequest) -> Json:
    dialect = request.dialect
    messages = encode(request.prompt, dialect)
    if dialect.cache_markers and request.cache_key:
        _mark_for_cache(messages)
    body: Json = {**request.sampling, "model": request.model, "messages": messages}
    if request.tools:
        body["tools"] = encode_tools(request.tools)
    if dialect.effort == "none":
        body["reasoning_effort"] = "none"
    elif request.effort:
        body["reasoning_effort"] = request.effort
    if dialect.max_output:
        body["max_tokens"] = request.max_output
    body["stream"] = True
    if dialect.stream_usage:
        body["stream_options"] = {"include_usage": True}
    return body


def _is_plain(message: ModelMessage) -> bool:
    return len(message.parts) == 1 and isinstance(message.parts[0], Text)


def _mark_for_cache(messages: list[Json]) -> None:
    """Mark the system prompt, the end of this request, and the end of the one before it."""
    ends = [messages[0]]
    for message, following in zip(messages[1:], [*messages[2:], None], strict=True):
        if message["role"] == "assistant":
            continue
        if following is None or following["role"] == "assistant":
            ends.append(message)
    # Every message gets the same form, so that a marker which moves on changes nothing else.
    for message in messages:
        if message["role"] != "assistant" and isinstance(message["content"], str):
            message["content"] = [_part(Text(message["content"]))]
    for message in [ends[0], *ends[1:][-2:]]:
        texts = [part for part in message["content"] if part["type"] == "text"]
        texts[-1]["cache_control"] = CACHE_MARKER


def _add_user(encoded: list[Json], content: list[Text | Image], dialect: Dialect) -> None:
    parts = [_part(each) for each in content]
    if encoded[-1]["role"] == "tool" and dialect.strict_turns:
        encoded.append({"role": "assistant", "content": "I have the results."})
    if encoded[-1]["role"] == "user":  # The pictures of tool outputs came just before.
        encoded[-1]["content"] += parts
    elif any(isinstance(each, Image) for each in content):
        encoded.append({"role": "user", "content": parts})
    else:
        encoded.append({"role": "user", "content": "\n\n".join(part["text"] for part in parts)})


def _add_outputs(encoded: list[Json], outputs: list[ToolOutput], dialect: Dialect) -> None:
    for output in outputs:
        call_id = _valid_id(output.call_id, dialect)
        encoded.append({"role": "tool", "tool_call_id": call_id, "content": output.text})
    pictures = pictures_of(outputs)
    if pictures:
        _add_user(encoded, pictures, dialect)


def _assistant(message: ModelMessage, dialect: Dialect) -> Json:
    encoded: Json = {"role": "assistant", "content": _assistant_content(message)}
    reasoning = "".join(message.opaque(REASONING_CONTENT))
    if dialect.reasoning_content == "always":
        encoded["reasoning_content"] = reasoning or " "  # An empty one counts as missing.
    elif dialect.reasoning_content == "own" and reasoning:
        encoded["reasoning_content"] = reasoning
    details = message.opaque(chat_stream.REASONING_DETAIL)
    if details:
        encoded["reasoning_details"] = details
    if message.calls:
        calls = [_call(call, dialect) for call in message.calls]
        if dialect.signed_calls:
            calls[0].setdefault("extra_content", _UNSIGNED)
        encoded["tool_calls"] = calls
    return encoded


def _assistant_content(message: ModelMessage) -> str | list[Json] | None:
    """Reasoning that came inside the content goes back there."""
    thoughts = message.opaque(chat_stream.THINKING_PART)
    if not thoughts:
        return "".join([*message.opaque(chat_stream.THINK_TAGS), message.text]) or None
    parts: list[Json] = [{"type": "thinking", "thinking": [_part(Text("".join(thoughts)))]}]
    if message.text:
        parts.append(_part(Text(message.text)))
    return parts


def _call(call: ToolCall, dialect: Dialect) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    encoded: Json = {"id": _valid_id(call.id, dialect), "type": "function", "function": function}
    if call.opaque and call.opaque.format == CALL_FIELDS:
        encoded.update(call.opaque.data)
    return encoded


def _valid_id(call_id: str, dialect: Dialect) -> str:
    """The id, or a digest of it if it is another model's and this server would refuse it."""
    if not dialect.short_call_ids or re.fullmatch(r"[a-zA-Z0-9]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]


def _part(part: Text | Image) -> Json:
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": part.url}}
    return {"type": "text", "text": part.text}
