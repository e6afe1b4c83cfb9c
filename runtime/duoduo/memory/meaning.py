"""Comparing texts by meaning, in a child process that starts on demand and ends when idle."""

import asyncio
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from duoduo.clock import Cancel
from duoduo.memory.meaning_requests import VECTOR_BYTES, Answer, Request, ScoreLines, ScoreRows
from duoduo.store import keys
from duoduo.store.store import Store

IDLE_SECONDS = 300
RETRY_SECONDS = 600
MAX_ANSWER_BYTES = 20_000_000
# The process spreads texts over the cores itself. More threads under that would only spin.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


class Meaning:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.home.var / "cache" / "vectors"
        self._process: asyncio.subprocess.Process | None = None
        self._serving = ""
        self._rows: dict[str, int] = {}  # The texts that the process has been sent.
        self._one_at_a_time = asyncio.Lock()
        self._asking: set[asyncio.Task[dict[int, float]]] = set()
        self._cancel_unload: Cancel = lambda: None
        self._failed_at = -float(RETRY_SECONDS)
        self.problem = ""

    @property
    def is_available(self) -> bool:
        is_resting = 0 <= self._store.clock.time() - self._failed_at < RETRY_SECONDS
        return self._store.config.host()[keys.RECALL_EMBEDDINGS] and not is_resting

    def passages_done(self) -> int:
        path = self._vectors()
        return path.stat().st_size // VECTOR_BYTES if path.exists() else 0

    async def ask(self, request: Request, seconds: float | None = None) -> dict[int, float]:
        """The scores. There are none if the model is off, fails, or takes longer than `seconds`.

        The request goes on when its caller leaves, so a download is never cut short.
        """
        if not self.is_available:
            return {}
        task = asyncio.create_task(self._ask(request))
        self._asking.add(task)
        task.add_done_callback(self._asking.discard)
        await asyncio.wait([task], timeout=seconds)
        return task.result() if task.done() and not task.cancelled() else {}

    def discard_vectors(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    async def close(self) -> None:
        for task in self._asking:
            task.cancel()
        await asyncio.gather(*self._asking, return_exceptions=True)
        await self._unload()

    async def _ask(self, request: Request) -> dict[int, float]:
        async with self._one_at_a_time:
            self._cancel_unload()
            answer = await self._exchange(request) if self.is_available else None
            self._cancel_unload = self._store.clock.later(IDLE_SECONDS, self._kill)
            if answer is None:
                return {}
            self.problem = answer.error and f"Memory is searched by words only. {answer.error}"
            if answer.error:
                self._failed_at = self._store.clock.time()
                await self._unload()
            return answer.scores

    async def _exchange(self, request: Request) -> Answer:
        process = await self._running()
        assert process.stdin
        assert process.stdout
        sent = self._by_rows(request) if isinstance(request, ScoreLines) else request
        process.stdin.write(msgspec.json.encode(sent) + b"\n")
        line = await process.stdout.readline()
        if not line.endswith(b"\n"):
            return Answer(error="The embedding model stopped; see `duoduo daemon logs`.")
        return msgspec.json.decode(line, type=Answer)

    def _by_rows(self, request: ScoreLines) -> ScoreRows:
        new_texts = list(dict.fromkeys(text for text in request.texts if text not in self._rows))
        for text in new_texts:
            self._rows[text] = len(self._rows)
        rows = [self._rows[text] for text in request.texts]
        return ScoreRows(request.query, new_texts, rows, request.limit)

    async def _running(self) -> asyncio.subprocess.Process:
        name = self._model()
        if self._process and self._process.returncode is None and self._serving == name:
            return self._process
        await self._unload()
        models = self._store.home.var / "cache" / "models"
        module = "duoduo.memory.meaning_process"
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", module, name, models, self._vectors()),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env={**self._store.environment.for_child(), **_ONE_THREAD},
            limit=MAX_ANSWER_BYTES,
        )
        self._serving = name
        return self._process

    async def _unload(self) -> None:
        self._cancel_unload()
        process = self._process
        self._kill()
        if process:
            await process.communicate()

    def _kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._serving = ""
        self._rows = {}

    def _model(self) -> str:
        return self._store.config.host()[keys.RECALL_MODEL]

    def _vectors(self) -> Path:
        return self._folder / f"{self._model()}.passages"
