"""The pipeline with no page: replaying a recording, judging written scenes, and trying engines."""

import asyncio
import atexit
import json
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from duoduo.channel import Check
from duoduo.refusal import Refusal
from duoduo_channels.ambient import audio_input
from duoduo_channels.ambient.audio_input import AudioInput
from duoduo_channels.ambient.judging import Judge
from duoduo_channels.ambient.room import Room, Settings
from duoduo_channels.ambient.talk import Said, Talk
from duoduo_perception import audio
from duoduo_perception.client import Perception, connected, located
from duoduo_perception.fault import Fault
from duoduo_perception.judge.scene import ASSISTANT, Remark
from duoduo_perception.model_process import ignore_outcome
from duoduo_perception.protocol import Degraded, EngineHealth, Gap, JudgeTalk, Utterance, Watch

PROGRESS_SECONDS = 5
STALL_SECONDS = 300  # Longer than an engine takes to hang twice.
MAX_FILE_BYTES = 50_000_000
Put = Callable[[Any], None]


class Written(NamedTuple):
    """A line of a scene, as the owner wrote it."""

    scene: str | int
    speaker: str
    text: str
    fields: dict[str, object]  # All of them, to be printed back.


class Judging:
    """Judges what is said, and tells the owner of each problem once."""

    def __init__(self, room: Room, settings: Settings, perception: Perception) -> None:
        self._room = room
        self._settings = settings
        self._notes = room.notes() if room.name else ""
        self._judge = Judge(room)
        self._perception = perception
        self._told = {""}

    async def add(self, said: Said, talk: Talk) -> Said:
        if said.speaker != ASSISTANT:
            judge = self._judge
            said = await judge.judged(self._perception, talk, said, self._settings, self._notes)
            self.warn(judge.endpoint_problem)
            self.warn(judge.model_problem)
        talk.lines.append(said)
        return said

    def warn(self, problem: str) -> None:
        if problem not in self._told:
            self._told.add(problem)
            self._room.host.progress(problem)


def stepped(job: Callable[[Put], Coroutine[Any, Any, None]]) -> Iterator[Any]:
    """Each item that the job puts, as soon as it is there."""
    steps = _steps(job)
    # If printing fails, the loop must be wound up while threads still run.
    atexit.register(steps.close)
    return steps


def _steps(job: Callable[[Put], Coroutine[Any, Any, None]]) -> Generator[Any, None, None]:
    items: asyncio.Queue[Any] = asyncio.Queue()
    with audio_input.refusing(), asyncio.Runner() as runner:
        task = runner.get_loop().create_task(job(items.put_nowait))
        task.add_done_callback(lambda _: items.put_nowait(None))
        while item := runner.run(items.get()):
            yield item
        task.result()


class Progress:
    """How much of a recording has been taken in."""

    def __init__(self, length: float, deadline: asyncio.Timeout) -> None:
        self._length = length
        self._deadline = deadline
        self._seconds = 0.0

    def advance(self, seconds: float = 0) -> None:
        self._seconds += seconds
        self._deadline.reschedule(asyncio.get_running_loop().time() + STALL_SECONDS)

    async def show(self, tell: Callable[[str], None]) -> None:
        while True:
            if self._length:
                tell(f"Listening at {min(self._seconds, self._length):.0f} of {self._length:.0f} s")
            else:
                tell(f"Listening at {self._seconds:.0f} s")
            await asyncio.sleep(PROGRESS_SECONDS)


async def replay(room: Room, variables: dict[str, str], path: Path, put: Put) -> None:
    settings = await asyncio.to_thread(room.settings)
    async with (
        located(variables) as address,
        # On the stream's own connection, a line to judge would wait behind the sound.
        connected(address) as for_judging,
        audio_input.opened(room, address, settings, room.notes(), audio.RATE, live=False) as stream,
    ):
        judging = Judging(room, settings, for_judging)
        try:
            async with asyncio.timeout(STALL_SECONDS) as deadline:
                progress = Progress(audio.length(path), deadline)
                with _running(progress.show(room.host.progress)):
                    await _hear(path, stream, judging, progress, put)
        except TimeoutError:
            text = f"Nothing was heard back for {STALL_SECONDS} s. Try when the machine is idle."
            raise Fault("replay_failed", text) from None


async def _hear(
    path: Path, stream: AudioInput, judging: Judging, progress: Progress, put: Put
) -> None:
    with _running(_send(path, stream, progress)) as sending:
        await _follow(stream, judging, progress, put)
        await sending


@contextmanager
def _running(work: Coroutine[Any, Any, None]) -> Iterator[asyncio.Task[None]]:
    task = asyncio.create_task(work)
    task.add_done_callback(ignore_outcome)
    try:
        yield task
    finally:
        task.cancel()


async def _send(path: Path, stream: AudioInput, progress: Progress) -> None:
    """A block at a time, or the connection's pings would wait behind minutes of sound."""
    try:
        for block in audio.read(path):
            await stream.perception.send(block)
            await stream.taken()
            progress.advance(audio.seconds(block))
    finally:
        await stream.finish()


async def _follow(stream: AudioInput, judging: Judging, progress: Progress, put: Put) -> None:
    talk = Talk()
    async for report in stream.events():
        progress.advance()
        match report:
            case Gap():
                raise Fault(report.code, f"Stopped at {report.start:.0f} s. {report.cause}")
            case Degraded():
                judging.warn(report.problem)
            case Utterance():
                said = Said(report.speaker, report.text, report.start, report.end)
                put(_printed(await judging.add(said, talk)))
    if not talk.lines:
        judging.warn("No speech was heard in it.")


def _printed(said: Said) -> dict[str, object]:
    return {
        "start": said.start,
        "end": said.end,
        "speaker": said.speaker,
        "text": said.text,
        "addressed": said.addressed,
    }


async def judge(room: Room, variables: dict[str, str], lines: list[Written], put: Put) -> None:
    settings = await asyncio.to_thread(room.settings)
    scenes = defaultdict[str | int, Talk](Talk)
    async with located(variables) as address, connected(address) as perception:
        judging = Judging(room, settings, perception)
        for line in lines:
            said = await judging.add(Said(line.speaker, line.text, 0, 0), scenes[line.scene])
            put({**line.fields, "addressed": said.addressed})


async def check(variables: dict[str, str], voices: list[str], put: Put) -> None:
    async with located(variables) as address, connected(address) as perception:
        await perception.ask(JudgeTalk("duoduo", [Remark("V1", "Hello.")]))
        await perception.send(Watch(voices))
        health = await perception.health()
        for name, engine in health.engines.items():
            put(_check_of(name, engine))


def _check_of(name: str, engine: EngineHealth) -> Check:
    if engine.untried:
        return Check(None, f"{name} runs on an endpoint, which is first called when it is needed.")
    if engine.problem:
        return Check(False, f"{name}: {engine.problem}")
    return Check(True, f"{name}: {engine.runs}")


def read_scenes(path: Path) -> list[Written]:
    rows = enumerate(_text_of(path).split("\n"), 1)
    return [_written(row, f"{path} line {number}") for number, row in rows if row.strip()]


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Refusal("file_too_large", f"{path} is over 50 MB. Split it between scenes.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refusal("unreadable_file", f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _written(row: str, where: str) -> Written:
    try:
        fields = json.loads(row)
    except (ValueError, RecursionError):
        fields = None
    match fields:
        case {"scene": str(scene) | int(scene), "speaker": str() | int() as who, "text": str(text)}:
            return Written(scene, _speaker(who), text, fields)
    advice = "must be one JSON object with a scene, a speaker and a text."
    raise Refusal("bad_line", f"{where} {advice}")


def _speaker(given: str | int) -> str:
    name = str(given).strip()
    return ASSISTANT if name.lower() == ASSISTANT else name
