"""The judge on an OpenAI-compatible endpoint. When it is late or fails, the local one decides."""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from importlib.resources import files
from string import Template

import msgspec

from duoduo_perception.endpoint import Endpoint
from duoduo_perception.fault import Fault
from duoduo_perception.judge import local
from duoduo_perception.judge.scene import MAX_REMARKS, Remark, Scene, Verdict

REST_SECONDS = 20  # After a failure, so that a dead endpoint does not cost every line its deadline.
MAX_NOTES_CHARS = 8000


class Said(msgspec.Struct):
    content: str


class Choice(msgspec.Struct):
    message: Said


class Completion(msgspec.Struct):
    choices: list[Choice]


class Judge:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.endpoint = Endpoint.named("ALADUO_JUDGE", variables)
        self.problem = ""
        self._resting_until = 0.0

    @property
    def runs(self) -> str:
        return self.endpoint.model if self.endpoint else "local"

    async def verdict(self, scene: Scene, deadline: float) -> Verdict:
        if self.endpoint and time.monotonic() >= self._resting_until:
            try:
                return Verdict(await self.ask(scene, deadline))
            except Fault:
                self._resting_until = time.monotonic() + REST_SECONDS
        return await asyncio.to_thread(local.verdict, scene)

    async def ask(self, scene: Scene, deadline: float) -> bool:
        """The endpoint alone. The request holds only fields that every server knows."""
        assert self.endpoint
        request = {"messages": _messages(scene)}
        try:
            body = await self.endpoint.post("/chat/completions", request, deadline)
            verdict = is_yes(_answer(body))
        except Fault as fault:
            self.problem = f"{fault} The local judge decides meanwhile."
            raise
        self.problem = ""
        return verdict


def _messages(scene: Scene) -> list[dict[str, str]]:
    return [
        {"role": "system", "content": instructions(scene)},
        {"role": "user", "content": transcript(scene)},
    ]


def transcript(scene: Scene) -> str:
    return "\n".join(map(_row, (*scene.earlier[-MAX_REMARKS:], scene.last)))


def instructions(scene: Scene) -> str:
    template = Template((files(__package__) / "prompt.md").read_text("utf-8"))
    notes = scene.notes[:MAX_NOTES_CHARS] or "(none)"
    return template.safe_substitute(name=scene.name, notes=notes)


def _row(remark: Remark) -> str:
    row = {"speaker": remark.speaker, "text": remark.brief, "seconds_ago": round(remark.ago)}
    return json.dumps(row, ensure_ascii=False)


def _answer(body: bytes) -> str:
    """Empty if the body is no completion."""
    try:
        choices = msgspec.json.decode(body, type=Completion).choices
    except ValueError:
        return ""
    return choices[0].message.content if choices else ""


def is_yes(answer: str) -> bool:
    after_thinking = answer.rpartition("</think>")[2]
    match re.findall(r"[a-z]+", after_thinking.lower()):
        case ["yes", *_]:
            return True
        case ["no", *_]:
            return False
    raise Fault("bad_answer", "The judge's model answered neither yes nor no.")
