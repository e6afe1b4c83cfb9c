"""What the owner runs in a terminal.

The command line imports this, so perception is imported only when it is used.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from duoduo.channel import Check, Host
from duoduo.refusal import Refusal
from duoduo_channels.ambient import room as rooms
from duoduo_channels.ambient.room import Room, Sending

VARIABLES = (
    "ALADUO_AMBIENT_",
    "ALADUO_PERCEPTION_",
    "ALADUO_WHISPER_",
    "ALADUO_TRANSCRIPTION_",
    "ALADUO_JUDGE_",
    "ALADUO_SPEECH_",
)


_SEND_QUESTION = """\
To answer about a discussion, the model needs the last minutes of the room's talk.
A model on your own machine or network always gets them.
May a hosted model get them too, each time that someone asks it something? [y/N] """


def variables(host: Host) -> dict[str, str]:
    given = host.environment.stored() | host.environment.process
    own = {name: value for name, value in given.items() if name.startswith(VARIABLES)}
    return own | host.home.variables()


def voices(host: Host) -> list[str]:
    """The Piper voices that the rooms use."""
    from duoduo_perception.models import VOICES

    found = set()
    for room in Room.all(host):
        with suppress(Refusal):  # The room reports its own descriptor.
            found.add(room.settings().voice)
    return sorted(found) or [VOICES["en"]]


def install(host: Host) -> None:
    from duoduo_channels.ambient.audio_input import refusing
    from duoduo_perception import install as installing
    from duoduo_perception.models import Models

    given = variables(host)
    if given.get("ALADUO_PERCEPTION_URL"):
        return
    wanted = [] if given.get("ALADUO_SPEECH_BASE_URL") else voices(host)
    with refusing():
        installing.install(Models(given), wanted, host.progress)


def add_room(
    host: Host,
    name: str,
    *,
    language: Annotated[str, "A code such as en or zh, or auto."] = "",
    send_overheard: Annotated[
        str, "When overheard talk may go to a hosted model: never, with_requests or always."
    ] = "",
) -> dict[str, str]:
    """Create a room, with its descriptor and notes."""
    room = _room_to_add(host, name)
    values = {"ambient.language": rooms.language(language)} if language else {}
    if not send_overheard and _should_ask(room):
        send_overheard = _ask_about_sending()
    if send_overheard:
        values["ambient.send_overheard"] = send_overheard
    host.configure(room.session, values, shared=True)
    _begin_notes(room)
    return {**_listed(room), "text": _added(room)}


def _should_ask(room: Room) -> bool:
    is_decided = room.folder.exists() or room.host.settings()["ambient.send_overheard"]
    return sys.stdin.isatty() and not is_decided


def _ask_about_sending() -> str:
    print(_SEND_QUESTION, end="", file=sys.stderr, flush=True)
    agrees = sys.stdin.readline().strip().lower() in ("y", "yes")
    return str(Sending.WITH_REQUESTS if agrees else Sending.NEVER)


def remove_room(host: Host, name: str) -> dict[str, str]:
    """Remove a room: withdraw its address, delete its voiceprints and set its files aside."""
    room = Room.find(host, name)
    host.call("channel retire", kind=host.kind, session=room.session)
    kept = room.remove()
    with suppress(Refusal):  # It may have no session, or one that is busy.
        host.call("session archive", target=room.session)
    lines = [
        f"The room {room.name} is removed, with its address and its voiceprints.",
        f"Its notes and memory are in {kept}.",
        "What was said there stays on the spine, where you can still read it.",
    ]
    return {"name": room.name, "folder": str(kept), "text": "\n".join(lines)}


def _room_to_add(host: Host, name: str) -> Room:
    """A room that is there already keeps its own letter case."""
    if not re.fullmatch(r"\w[\w-]{0,39}", name):
        text = "A room's name is up to 40 letters, digits, hyphens and underscores."
        raise Refusal("bad_name", text)
    for room in Room.all(host):
        if room.name.lower() == name.lower():
            return room
    return Room(host, name)


def _begin_notes(room: Room) -> None:
    from duoduo_channels.ambient.talk import prompt

    if not room.notes_file.exists():
        room.notes_file.write_text(prompt("new_room") + "\n")


def _added(room: Room) -> str:
    lines = [
        f"The room {room.name} is in {room.folder}. Its notes.md names its voices.",
        f"Its page: {room.url()}",
    ]
    settings = room.settings()
    if settings.send_overheard == Sending.NEVER:
        command = f"duoduo channel ambient room add {room.name} --send-overheard with_requests"
        lines.append(
            "Overheard talk goes to no hosted model, so one cannot answer about a discussion. "
            f"To allow that, run `{command}`. A model at an address on your own network does get "
            "it; if that is a proxy for a hosted service, set `builtin.hosted`."
        )
    if settings.language == "zh":
        lines.append("Run `duoduo channel ambient install` to fetch its voice.")
    return "\n".join(lines)


def _listed(room: Room) -> dict[str, str]:
    return {"name": room.name, "folder": str(room.folder), "url": room.url()}


def list_rooms(host: Host) -> list[dict[str, str]]:
    """Show each room, with the address of its page."""
    return [_listed(room) for room in Room.all(host)]


def show_rooms(listed: list[dict[str, str]]) -> str:
    if not listed:
        return "There is no room yet. Add one with `duoduo channel ambient room add NAME`."
    return "\n".join(f"{room['name']}: {room['url']}" for room in listed)


def replay(host: Host, room: str, audio: Path) -> Iterator[dict[str, Any]]:
    """Transcribe and judge a recording. The room learns its voices; nothing is said or recorded."""
    from duoduo_channels.ambient import offline

    return offline.stepped(
        lambda put: offline.replay(Room.find(host, room), variables(host), audio, put)
    )


def judge(
    host: Host, file: Path, *, room: Annotated[str, "Use this room's name and notes."] = ""
) -> Iterator[dict[str, Any]]:
    """Judge JSON lines of scene, speaker and text, each from the earlier lines of its scene."""
    from duoduo_channels.ambient import offline

    chosen = Room.find(host, room) if room else Room(host, "")
    lines = offline.read_scenes(file)
    return offline.stepped(lambda put: offline.judge(chosen, variables(host), lines, put))


def show_verdict(line: dict[str, Any]) -> str:
    start = line.get("start")
    where = f"{start:7.1f}" if isinstance(start, float) else line.get("scene")
    mark = ">" if line["addressed"] else " "
    return f"{where} {mark} {line['speaker']}: {line['text']}"


def doctor(host: Host) -> Iterator[Check]:
    from duoduo_channels.ambient import offline

    for room in Room.all(host):
        room.settings()
        room.notes()
        room.load("voices")
        yield Check(True, f"The files of the room {room.name} are readable.")
    wanted = voices(host)
    yield from offline.stepped(lambda put: offline.check(variables(host), wanted, put))
