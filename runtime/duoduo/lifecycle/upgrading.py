"""Moving to another build, and going back when the daemon or a channel does not work on it."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from duoduo import channel
from duoduo.channel import log_of
from duoduo.client import Client
from duoduo.gateways.status import ChannelState, ChannelStatus
from duoduo.home import Home
from duoduo.installation import NAME, Installation
from duoduo.lifecycle import builds
from duoduo.refusal import Failure, Refusal
from duoduo.remote import machine
from duoduo.store.secrets import Mask
from duoduo_base import atomic

ANSWER_SECONDS = 120
CHANNEL_START_SECONDS = 45
CHANNEL_STEADY_SECONDS = 3  # A channel that reports and then dies at once has not started.
_WORKING = (ChannelState.RUNNING, ChannelState.ENABLED)
_LOAD_CHANNELS = """
import pkgutil, sys
from duoduo import channel
for kind in sys.argv[1:]:
    declared = channel.find(kind).require()
    if declared.serve:
        pkgutil.resolve_name(declared.serve)
"""


def log_path(home: Home) -> Path:
    return home.var / "upgrade.log"


class Upgrade:
    def __init__(self, home: Home, progress: Callable[[str], None]) -> None:
        self._home = home
        self._progress = progress
        self._installation = Installation.running()
        self._client = Client(home.socket)
        self._logs: list[str] = []

    def to_newest(self, source: str) -> Path:
        try:
            build = self._prepare(source)
            self._switch(build, then_previous=self._installation.take_over())
        finally:
            self._installation.prune()
        return build

    def back(self) -> Path:
        previous = self._installation.build("previous")
        if previous is None:
            cause = "No earlier build is kept. Name a release with `duoduo upgrade --source`."
            raise Refusal("nothing_to_roll_back", cause)
        self._switch(previous, then_previous=None)
        return previous

    def version(self, build: Path) -> str:
        return self._run(build, "--version").split()[-1]

    def _prepare(self, source: str) -> Path:
        try:
            build = builds.build(self._installation.builds, source, self._progress)
            self._progress("Checking the new build on a copy of the kernel")
            self._try_on_a_copy(build)
        except Failure as failure:
            raise self._failed("Nothing has changed, because a step failed", failure) from None
        return build

    def _switch(self, build: Path, then_previous: Path | None) -> None:
        running = self._installation.take_over()
        was_up = self._client.is_up()
        working = (
            [each.kind for each in self._channels() if each.state in _WORKING] if was_up else []
        )
        self._installation.point("current", build)
        try:
            if was_up:
                self._run(build, "daemon", "restart")
                self._wait_for(working)
        except BaseException as error:
            self._keep_logs(self._home, working)
            self._installation.point("current", running)
            self._run(running, "daemon", "restart")
            if isinstance(error, Failure):
                outcome = "The previous build is back, as the other one did not work"
                raise self._failed(outcome, error) from None
            raise
        self._installation.point("previous", then_previous)

    def _channels(self) -> list[ChannelStatus]:
        listed = self._client.operate("channel list", {}, lambda kind, value: None)
        return msgspec.convert(listed, list[ChannelStatus])

    def _wait_for(self, kinds: list[str]) -> None:
        """Wait until each of these channels has worked for a moment without a break."""
        deadline = time.monotonic() + CHANNEL_START_SECONDS
        steady_from = time.monotonic()
        while kinds and time.monotonic() < steady_from + CHANNEL_STEADY_SECONDS:
            statuses = {each.kind: each for each in self._channels()}
            for kind in kinds:
                if _is_starting(kind, statuses.get(kind), overdue=time.monotonic() > deadline):
                    steady_from = time.monotonic()
            time.sleep(0.1)

    def _try_on_a_copy(self, build: Path) -> None:
        """The daemon must start on the owner's settings. No job, channel or model runs."""
        with tempfile.TemporaryDirectory(prefix="duoduo-") as scratch:
            trial = Home(Path(scratch) / "home", Path(scratch) / ".env")
            if self._home.kernel.exists():
                left_out = shutil.ignore_patterns(".git", "jobs", "inbox")
                shutil.copytree(
                    self._home.kernel, trial.kernel, ignore=left_out, ignore_dangling_symlinks=True
                )
            variables = {
                "PATH": os.defpath,
                "HOME": scratch,
                "ALADUO_PORT": "0",
                **trial.variables(),
            }
            try:
                self._check(build, variables)
            except Failure as failure:
                self._keep_logs(trial, [])
                kept = failure.message.replace(str(trial.var / "daemon.err"), "the log")
                raise Failure(failure.code, kept) from None
            finally:
                with suppress(Failure):
                    builds.run(
                        [sys.executable, "-P", "-m", NAME, "daemon", "stop"], variables=variables
                    )
                shutil.rmtree(trial.sockets, ignore_errors=True)

    def _check(self, build: Path, variables: dict[str, str]) -> None:
        python: list[Path | str] = [build / "bin" / "python", "-P"]
        installed = [kind for kind, each in channel.registered().items() if not each.missing()]
        for words in (["-m", NAME, "daemon", "start"], ["-m", NAME, "daemon", "status"]):
            builds.run([*python, *words], variables=variables, seconds=ANSWER_SECONDS)
        loading = [*python, "-c", _LOAD_CHANNELS, *installed]
        builds.run(loading, variables=variables, seconds=ANSWER_SECONDS)

    def _run(self, build: Path, *words: str) -> str:
        variables = {**os.environ, **self._home.variables()}
        variables[machine.SWITCH] = "off"
        variables.pop("ALADUO_LAUNCHER", None)
        command = [str(build / "bin" / NAME), *words]
        return builds.run(command, variables=variables, seconds=ANSWER_SECONDS)

    def _keep_logs(self, home: Home, kinds: list[str]) -> None:
        for path in (home.var / "daemon.err", home.log, *(log_of(home, kind) for kind in kinds)):
            if path.exists():
                tail = path.read_text(errors="replace").splitlines()[-200:]
                self._logs.append("\n".join([f"The end of {path.name}:", *tail]))

    def _failed(self, outcome: str, failure: Failure) -> Failure:
        mask = Mask(channel.environment_of(self._home))
        path = log_path(self._home)
        atomic.write(path, mask("\n\n".join([failure.message, *self._logs])) + "\n")
        cause = mask(failure.message)[-1500:]
        return Failure("upgrade_failed", f"{outcome}:\n{cause}\nThe whole log is in {path}")


def _is_starting(kind: str, status: ChannelStatus | None, overdue: bool) -> bool:
    """Whether a channel needs more time. One that has failed raises."""
    if status is None:
        raise Failure("upgrade_failed", f"The {kind} channel is gone.")
    if status.state in _WORKING and not status.restarts:
        return False
    if status.state == ChannelState.STARTING and not status.restarts and not overdue:
        return True
    raise Failure(
        "upgrade_failed", " ".join([f"The {kind} channel did not start.", *status.problems])
    )
