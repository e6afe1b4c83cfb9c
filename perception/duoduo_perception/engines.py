"""The engines that every room shares, each a local process or an endpoint, and their health."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from duoduo_perception.audio import Floats, to_wav
from duoduo_perception.endpoint import Endpoint
from duoduo_perception.fault import Fault
from duoduo_perception.judge.remote import Judge
from duoduo_perception.model_process import ModelProcess
from duoduo_perception.models import Models
from duoduo_perception.protocol import EngineHealth
from duoduo_perception.transcripts import tidy
from duoduo_perception.voiceprints import SIZE

ENDPOINT_SECONDS = 30


class Transcript(msgspec.Struct):
    text: str


class RemoteEngine:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._untried = True
        self.problem = ""

    def health(self) -> EngineHealth:
        return EngineHealth(self._endpoint.model, self.problem, untried=self._untried)

    async def post(self, path: str, fields: dict[str, str], wav: bytes = b"") -> bytes:
        try:
            body = await self._endpoint.post(path, fields, ENDPOINT_SECONDS, wav)
        except Fault as fault:
            self._note(str(fault))
            raise
        self._note("")
        return body

    def _note(self, problem: str) -> None:
        self._untried = False
        self.problem = problem


class Engines:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self.models = Models(variables)
        self.judge = Judge(variables)
        self._remote = _remote_engines(variables)
        self._remote_voice = variables.get("ALADUO_SPEECH_VOICE") or "alloy"
        self._local: dict[str, ModelProcess] = {}
        self._keep("voiceprints", "voiceprints", self.models.voiceprints)
        if "transcription" not in self._remote:
            self._keep("transcription", "whisper", self.models.whisper)

    async def transcribe(self, pcm: bytes, language: str, name: str = "", notes: str = "") -> str:
        remote = self._remote.get("transcription")
        if remote:
            return await _transcribe_on(remote, pcm, language)
        arguments = {"language": language, "name": name, "notes": notes}
        text = await self._local["transcription"].ask(arguments, pcm)
        return text.decode()

    async def voiceprints(self, pcm: bytes) -> Floats:
        numbers = await self._local["voiceprints"].ask({}, pcm)
        return np.frombuffer(numbers, np.float32).reshape(-1, SIZE)

    async def speak(self, text: str, voice: str) -> bytes:
        """A WAV file."""
        process = self.prepare(voice)
        if process:
            return await process.ask({"text": text})
        fields = {"input": text, "voice": self._remote_voice, "response_format": "wav"}
        return await self._remote["speech"].post("/audio/speech", fields)

    def prepare(self, voice: str) -> ModelProcess | None:
        """From now on this voice's process is kept alive. An endpoint needs none."""
        if "speech" in self._remote:
            return None
        return self._keep(f"speech {voice}", "speech", self.models.voice(voice))

    async def revive(self) -> None:
        await asyncio.gather(*(process.revive() for process in self._local.values()))

    def health(self) -> dict[str, EngineHealth]:
        health = {name: process.health() for name, process in self._local.items()}
        for name, remote in self._remote.items():
            health[name] = remote.health()
        health["judge"] = EngineHealth(self.judge.runs, self.judge.problem)
        return health

    async def aclose(self) -> None:
        await asyncio.gather(*(process.close() for process in self._local.values()))

    def _keep(self, name: str, module: str, model: Path) -> ModelProcess:
        return self._local.setdefault(name, ModelProcess(f"duoduo_perception.{module}", model))


def _remote_engines(variables: Mapping[str, str]) -> dict[str, RemoteEngine]:
    engines = {}
    for name in ("transcription", "speech"):
        endpoint = Endpoint.named(f"ALADUO_{name.upper()}", variables)
        if endpoint:
            engines[name] = RemoteEngine(endpoint)
    return engines


async def _transcribe_on(remote: RemoteEngine, pcm: bytes, language: str) -> str:
    fields = {} if language == "auto" else {"language": language}
    body = await remote.post("/audio/transcriptions", fields, to_wav(pcm))
    try:
        transcript = msgspec.json.decode(body, type=Transcript)
    except ValueError:
        remote.problem = "bad_answer: The endpoint's answer has no text."
        raise Fault("bad_answer", "The transcription endpoint's answer has no text.") from None
    return tidy(transcript.text)
