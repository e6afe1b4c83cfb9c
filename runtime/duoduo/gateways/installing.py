"""Installing what a channel's extra requires. Its own distribution is never asked for by name."""

import importlib.metadata
import re
import subprocess
from collections.abc import Callable

from duoduo import installer
from duoduo.channel import RegisteredChannel
from duoduo.refusal import Failure


def requirements(distribution: str, extra: str) -> list[str]:
    """An extra's requirements, with any other marker that they have."""
    wanted = re.compile(rf"""extra\s*==\s*['"]{re.escape(extra)}['"]""")
    listed = importlib.metadata.requires(distribution) or ()
    own = re.compile(rf"{re.escape(distribution)}(?![\w.-])", re.IGNORECASE)
    # Outside its distribution the `extra` marker would be false, so a true one takes its place.
    return [
        wanted.sub('python_version >= "3"', each)
        for each in listed
        if wanted.search(each) and not own.match(each)
    ]


def install(entry: RegisteredChannel, progress: Callable[[str], None]) -> list[str]:
    return install_extra(entry.distribution, entry.channel.extra or entry.kind, progress)


def install_extra(distribution: str, extra: str, progress: Callable[[str], None]) -> list[str]:
    needed = requirements(distribution, extra)
    if not needed:
        return []
    names = [each.partition(";")[0].strip() for each in needed]
    progress(f"Installing {', '.join(names)}")
    command = [*installer.command(), *needed]
    done = subprocess.run(command, cwd="/", input="", capture_output=True, text=True)
    if done.returncode:
        cause = f"The installer failed, and what is running is unaffected:\n{done.stderr}"
        raise Failure("install_failed", cause)
    return names
