"""Finding a running app, and deciding whether it is the owner's alone."""

import re
from contextlib import suppress
from pathlib import Path

import psutil
import xa11y

from duoduo.computer import off_limits
from duoduo.computer.desktop.tree import Reading, windows_of
from duoduo.computer.steps import Reach
from duoduo.refusal import Failure, Refusal

_OWN_PROGRAM = re.compile(r"duoduo(_\w+)?(\.\w+)*")


def running() -> list[xa11y.App]:
    try:
        return [app for app in xa11y.App.list() if app.name and app.pid]
    except xa11y.PermissionDeniedError:
        raise Failure("not_permitted", NOT_PERMITTED) from None
    except xa11y.XA11yError:
        raise Failure("no_accessibility", NO_BUS) from None


NOT_PERMITTED = (
    "duoduo lacks the Accessibility permission. Grant it in System Settings, under Privacy & "
    "Security."
)
NO_BUS = (
    "The desktop's accessibility service does not answer. Install at-spi2-core, and run "
    "`duoduo daemon restart` in a terminal on your desktop."
)


def subject_of(app: xa11y.App) -> str:
    """What approvals and "always allow" call an app."""
    return " ".join(app.name.lower().split())


def program_of(pid: int | None) -> str:
    with suppress(psutil.Error):
        return str(psutil.Process(pid).name()).lower() if pid else ""
    return ""


def stalls_when_pressed(pid: int | None) -> bool:
    """GTK 3 answers no one while a dialog is open that an accessibility action brought up."""
    with suppress(OSError):
        return b"libatk-bridge" in Path(f"/proc/{pid}/maps").read_bytes()
    return False


def named(name: str) -> list[xa11y.App]:
    """By its own name or its program's, and failing that by a word of its name."""
    wanted = name.lower()
    apps = running()
    exact = [app for app in apps if wanted in (subject_of(app), program_of(app.pid))]
    return exact or [app for app in apps if wanted in re.split(r"[\W_]+", subject_of(app))]


def refuse_by_name(name: str, *others: str) -> None:
    kind = off_limits.kind_of_app(name, *others)
    if kind:
        raise off_limits.handed_over(name, kind)


def refuse_off_limits(app: xa11y.App, reach: Reach) -> None:
    """By all that can be told without reading a window's contents."""
    refuse_by_name(app.name, program_of(app.pid))
    titles = [window.name or "" for window in windows_of(app)]
    kind = _kind_by_titles(titles, reach) or _kind_by_processes(app.pid)
    if kind:
        raise off_limits.handed_over(app.name, kind)


def refuse_by_content(app: xa11y.App, reading: Reading) -> None:
    if reading.has_terminal:
        raise off_limits.handed_over(app.name, "running a terminal")
    if any(off_limits.shows_approval(f"{row.name} {row.value}") for row in reading.rows):
        raise off_limits.handed_over(app.name, off_limits.APPROVALS)


def no_tree(name: str) -> Refusal:
    advice = "ask the owner to close it so that `open` can start it afresh, or to do this by hand"
    return Refusal("no_tree", f"{name} shows no accessibility tree, so {advice}.")


def _kind_by_titles(titles: list[str], reach: Reach) -> str:
    if any(map(off_limits.is_own_title, titles)):
        return "showing duoduo's own page or window"
    if any(off_limits.names_own_file(title, reach) for title in titles):
        return "showing duoduo's own files"
    return ""


def _kind_by_processes(pid: int | None) -> str:
    """An editor that talks to duoduo has started it. A terminal's shell has a tty of its own."""
    with suppress(psutil.Error):
        app = psutil.Process(pid)
        for process in (app, *app.children(recursive=True)):
            with suppress(psutil.Error):
                if _is_duoduo(process.cmdline()):
                    return off_limits.APPROVALS
                if process.terminal() not in (None, app.terminal()):
                    return "running a terminal"
    return ""


def _is_duoduo(command: list[str]) -> bool:
    """As a program, a script or a module, but not as a document that is being edited."""
    is_python = bool(command) and Path(command[0]).name.lower().startswith("python")
    names = [Path(word).name for word in command[: 4 if is_python else 1]]
    return any(map(_OWN_PROGRAM.fullmatch, names))
