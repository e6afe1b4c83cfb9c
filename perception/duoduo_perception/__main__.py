"""`python -m duoduo_perception`: install the models, transcribe a file, or serve other hosts.

It starts without the `ambient` extra, so that it can say that this is missing.
"""

import argparse
import asyncio
import math
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from duoduo_base import network
from duoduo_perception.fault import Fault
from duoduo_perception.models import VOICES, Models, require_packages


def main() -> None:
    options = _parser().parse_args()
    variables = _variables()
    os.environ.update(network.variables(os.environ, variables))
    try:
        require_packages()
        options.run(options, variables)
    except Fault as fault:
        print(fault, file=sys.stderr)
        sys.exit(1 if fault.failed else 2)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m duoduo_perception")
    commands = parser.add_subparsers(dest="command", required=True)
    _install_options(commands.add_parser("install", help="Download the models."))
    _transcribe_options(commands.add_parser("transcribe", help="Print the words of a recording."))
    _serve_options(
        commands.add_parser("serve", help="Run the service. It needs ALADUO_PERCEPTION_TOKEN.")
    )
    return parser


def _install_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("voices", nargs="*", default=[VOICES["en"]], help="Piper voices.")
    parser.set_defaults(run=_install)


def _transcribe_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", help="A recording, or - for standard input.")
    parser.add_argument("--language", default="auto", help="A code such as en or zh.")
    parser.add_argument("--local", action="store_true", help="Use no endpoint.")
    parser.add_argument("--max-minutes", type=float, default=math.inf, help="Refuse a longer one.")
    parser.set_defaults(run=_transcribe)


def _serve_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=20236)
    parser.set_defaults(run=_serve)


def _variables() -> dict[str, str]:
    path = Path(os.environ.get("ALADUO_ENV_FILE") or "~/.config/duoduo/.env").expanduser()
    stored = dotenv_values(path, encoding="utf-8-sig")
    return {name: value for name, value in {**stored, **os.environ}.items() if value}


def _install(options: argparse.Namespace, variables: Mapping[str, str]) -> None:
    from duoduo_perception.install import install

    install(Models(variables), options.voices, lambda text: print(text, file=sys.stderr))


def _transcribe(options: argparse.Namespace, variables: Mapping[str, str]) -> None:
    from duoduo_perception import recordings

    if options.local:
        variables = {name: value for name, value in variables.items() if "BASE_URL" not in name}
    recording = sys.stdin.buffer.read() if options.file == "-" else Path(options.file)
    work = recordings.transcribe(variables, recording, options.language, options.max_minutes)
    print(asyncio.run(work))


def _serve(options: argparse.Namespace, variables: Mapping[str, str]) -> None:
    token = variables.get("ALADUO_PERCEPTION_TOKEN", "")
    if len(token) < 16:
        text = "Set ALADUO_PERCEPTION_TOKEN to a secret of 16 characters or more."
        raise Fault("missing_variable", text)
    try:
        asyncio.run(_serve_forever(variables, token, options.host, options.port))
    except OSError as error:
        cause = f"Cannot listen on {options.host}:{options.port}: {error.strerror}."
        raise Fault("port_in_use", f"{cause} Choose another --port.") from None


async def _serve_forever(variables: Mapping[str, str], token: str, host: str, port: int) -> None:
    from duoduo_perception.protocol import PATH
    from duoduo_perception.service import serving

    async with serving(variables, token, host, port) as port:
        print(f"ws://{host}:{port}{PATH}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    main()
