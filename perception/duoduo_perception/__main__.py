"""`python -m duoduo_perception`: install the models or transcribe a file."""

import argparse
import asyncio
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from dotenv import dotenv_values

from duoduo_perception import audio
from duoduo_perception.fault import Fault
from duoduo_perception.install import install
from duoduo_perception.leg import Leg
from duoduo_perception.models import VOICES, Models, require_packages, verify
from duoduo_perception.presence import Cutter, Silero, Stretch


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m duoduo_perception")
    commands = parser.add_subparsers(dest="command", required=True)
    installing = commands.add_parser("install", help="Download the models.")
    installing.add_argument("voices", nargs="*", default=[VOICES["en"]], help="Piper voices.")
    transcribing = commands.add_parser("transcribe", help="Print the words of a recording.")
    transcribing.add_argument("file", type=Path)
    transcribing.add_argument("--language", default="auto", help="A code such as en or zh.")
    options = parser.parse_args()
    stored = dotenv_values(
        Path(os.environ.get("ALADUO_ENV_FILE") or "~/.config/duoduo/.env").expanduser(), encoding="utf-8-sig"
    )
    variables = {name: value for name, value in {**stored, **os.environ}.items() if value}
    try:
        require_packages()
        if options.command == "install":
            install(Models(variables), options.voices, lambda text: print(text, file=sys.stderr))
        else:
            print(asyncio.run(transcribe(Models(variables), options.file, options.language)))
    except Fault as fault:
        print(fault, file=sys.stderr)
        sys.exit(1 if fault.code in ("leg_crashed", "download_failed", "install_failed") else 2)


async def transcribe(models: Models, path: Path, language: str) -> str:
    whisper = Leg("duoduo_perception.whisper", verify(models.whisper))
    try:
        texts = [await whisper.ask({"language": language}, stretch.pcm) for stretch in _stretches(models, path)]
    finally:
        await whisper.close()
    return b" ".join(filter(None, texts)).decode()


def _stretches(models: Models, path: Path) -> Iterator[Stretch]:
    silero, cutter = Silero(models.presence), Cutter(pause_seconds=2)  # Nobody waits, and long stretches read better.
    for block in audio.read(path):
        yield from filter(None, (cutter.add(*scored) for scored in silero.frames(block)))
    yield from filter(None, [cutter.finish()])


if __name__ == "__main__":
    main()
