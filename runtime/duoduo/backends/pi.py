"""Pi: `pi --mode rpc`, on JSON lines. `pi.mjs` gives it our tools."""

import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from duoduo.backends import prices
from duoduo.backends.request import Message
from duoduo.backends.vendors.agent import Agent, Delta, Done, Report, Said, Wanted, blocks, calls_of, text_block
from duoduo.backends.vendors.child import Line
from duoduo.backends.vendors.program import Program
from duoduo.tool import Outcome

_FLAGS = [
    *("--mode", "rpc", "--offline", "--no-approve", "--no-extensions", "--no-mcp", "--no-skills", "--no-themes"),
    *("--no-prompt-templates", "--no-context-files", "--extension", str(Path(__file__).with_suffix(".mjs"))),
]


class Pi(Agent):
    program = Program(
        "pi",
        "1.11.0",
        r"PI_(CODING_AGENT_DIR|CACHE_RETENTION)|\w+_API_KEY|(ANTHROPIC|AZURE_OPENAI|AWS|GOOGLE)_\w+",
        "PI_CODING_AGENT_DIR",
        ".pi/agent",
        ("models.json", "auth.json"),
        npm=("@earendil-works/pi-coding-agent", "22.19"),
    )
    _error = ""

    async def start(self, past: Sequence[Message]) -> None:
        launch, names = self.launch, [tool["name"] for tool in self.launch.tools]
        command = [launch.program, *_FLAGS, *(["--tools", ",".join(names)] if names else ["--no-tools"])]
        command += ["--system-prompt", self.write("system.md", launch.system)]
        command += ["--append-system-prompt", self.write("nothing.md", "")]  # In place of the owner's APPEND_SYSTEM.md.
        command += ["--session", self.write("past.jsonl", _session(past, launch.cwd)), "--session-dir", self.folder]
        command += ["--model", launch.model] if launch.model else []
        command += ["--thinking", launch.effort] if launch.effort else []
        ours = {"DUODUO_TOOLS": str(self.write("tools.json", [{"tools": launch.tools}])), "PI_TELEMETRY": "0"}
        await self.child.start(command, launch.variables | ours, launch.cwd)
        state = await self._command("get_state")
        self.window = state.get("model", {}).get("contextWindow")
        self.effort = launch.effort and state["thinkingLevel"]  # It lowers the level without a word.

    async def ask(self, message: Message) -> None:
        await self._command("prompt", **_prompt(message))

    async def steer(self, message: Message) -> None:
        await self._command("steer", **_prompt(message))

    async def read(self, line: Line) -> Sequence[Report]:
        def answer(outcome: Outcome) -> None:
            value = json.dumps({"text": outcome.text, "error": outcome.error})
            self.child.send({"type": "extension_ui_response", "id": line["id"], "value": value})

        match line:
            case {"type": "extension_ui_request", "method": "input", "title": name, "placeholder": arguments}:
                return [Wanted(name, json.loads(arguments), answer)]
            case {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": text}}:
                return [Delta(text)]
            case {"type": "message_end", "message": {"role": "assistant", "stopReason": "error" | "aborted"} as failed}:
                self._error = failed.get("errorMessage") or failed["stopReason"]  # It may still try again.
            case {"type": "message_end", "message": {"role": "assistant"} as message}:
                self._error = ""
                return self._answered(message)
            case {"type": "agent_settled"} if self._error:
                raise self.child.failure(self._error)
            case {"type": "agent_settled"}:
                return [Done()]
        return []

    def _answered(self, message: Line) -> list[Report]:
        counts, served = message["usage"], message.get("responseModel") or message["model"]
        sent = counts["input"] + counts["cacheRead"] + counts["cacheWrite"]
        usage = prices.usage(served, sent, counts["output"], counts["cacheRead"], counts["cacheWrite"])
        if counts["cost"]["total"] and served == message["model"]:  # Its prices are those of the requested model.
            usage = replace(usage, cost=counts["cost"]["total"])
        self.calls = sum(block["type"] == "toolCall" for block in message["content"])
        return [*(Said(block["text"]) for block in message["content"] if block["type"] == "text"), self.spent(usage)]

    async def _command(self, kind: str, **fields: Any) -> Any:
        self.child.send({"type": kind, **fields})
        reply = await self.child.expect(lambda line: line.get("type") == "response")
        if not reply["success"]:
            raise self.child.failure(reply["error"])
        return reply.get("data")


def _blocks(message: Message) -> list[Line]:
    return blocks(message, text_block, lambda kind, data: {"type": "image", "mimeType": kind, "data": data})


def _prompt(message: Message) -> Line:
    content = _blocks(message)
    text = "\n\n".join(block["text"] for block in content if "text" in block)
    return {"message": text, "images": [block for block in content if "data" in block]}


def _session(past: Sequence[Message], cwd: Path) -> Iterator[Line]:
    now, names = datetime.now(UTC).isoformat(), {}
    yield {"type": "session", "version": 3, "id": str(uuid.uuid4()), "timestamp": now, "cwd": str(cwd)}
    for number, message in enumerate(past):
        entry = {"role": message["role"], "content": (content := _blocks(message)), "timestamp": 0}
        for call, name, arguments in calls_of(message):
            names[call] = name
            content.append({"type": "toolCall", "id": call, "name": name, "arguments": json.loads(arguments)})
        if call := message.get("tool_call_id", ""):
            entry |= {"role": "toolResult", "toolCallId": call, "toolName": names[call], "isError": False}
        elif message["role"] == "assistant":
            nothing = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0)
            entry |= {"stopReason": "stop", "usage": nothing | {"totalTokens": 0, "cost": nothing | {"total": 0}}}
        parent = f"{number - 1:08x}" if number else None
        yield {"type": "message", "id": f"{number:08x}", "parentId": parent, "timestamp": now, "message": entry}
