"""Starting a process that outlives its starter, and hearing whether it came up."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from duoduo.refusal import Failure

_READY_PIPE = "ALADUO_READY_FD"


def start(
    command: Sequence[str], variables: Mapping[str, str], errors: Path, keeps: Sequence[int] = ()
) -> int | None:
    """Its process id once it is ready, or None if it ends without a word.

    What it prints is added to `errors`. It inherits the descriptors in `keeps`.
    """
    import subprocess

    errors.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    reading, writing = os.pipe()
    with open(reading, "rb") as ready:
        with open(writing, "wb"), errors.open("ab") as output:
            process = subprocess.Popen(
                command,
                env={**variables, _READY_PIPE: str(writing)},
                cwd="/",
                pass_fds=[writing, *keeps],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        report = json.loads(ready.readline() or "{}")
    if "pid" in report:
        process.returncode = 0  # It outlives this process on purpose.
        return process.pid
    process.wait()
    if report:
        raise Failure.from_json(report["error"])
    return None


class Starter:
    """Whoever started this process: a command that waits in `start`, or else a terminal."""

    def __init__(self) -> None:
        descriptor = os.environ.pop(_READY_PIPE, "")
        self._pipe = int(descriptor) if descriptor else None
        self.is_terminal = self._pipe is None
        if self._pipe is not None:
            os.set_inheritable(self._pipe, False)

    def ready(self) -> None:
        self._tell({"pid": os.getpid()})

    def failed(self, failure: Failure) -> None:
        if self._pipe is None:
            print(failure, file=sys.stderr)
        self._tell({"error": failure.to_json()})

    def _tell(self, report: dict[str, object]) -> None:
        if self._pipe is not None:
            with open(self._pipe, "w") as pipe:
                print(json.dumps(report), file=pipe)
            self._pipe = None
