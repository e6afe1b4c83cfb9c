"""The browser's own profile, which the agent and the owner's sign-in take turns to use."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from duoduo.refusal import Failure, Refusal
from duoduo.store import locks
from duoduo_base import atomic

# Both users must store cookies under the same key, and keep those that last for a session.
ARGUMENTS = (
    "--password-store=basic",
    "--use-mock-keychain",
    "--restore-last-session",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
# No password or card is saved, so none is ever filled in for the agent.
_PREFERENCES = """{
"credentials_enable_service": false,
"autofill": {"credit_card_enabled": false, "profile_enabled": false},
"session": {"restore_on_startup": 1},
"plugins": {"always_open_pdf_externally": true},
"net": {"network_prediction_options": 2}
}"""


def claim(folder: Path) -> int:
    """Take the profile until the returned descriptor is closed."""
    held = locks.lock(folder / "profile.lock")
    if held is None:
        cause = "The browser's profile is open for signing in. Close that window and try again."
        raise Refusal("profile_in_use", cause)
    return held


def prepare(folder: Path) -> Path:
    """The profile's path. The tabs of its last use are dropped, so that none loads by itself."""
    profile = folder / "profile"
    preferences = profile / "Default" / "Preferences"
    if not preferences.exists():
        atomic.write(preferences, _PREFERENCES)
    for saved_tabs in profile.glob("Default/Sessions*"):
        shutil.rmtree(saved_tabs, ignore_errors=True)
    return profile


def can_sandbox() -> bool:
    """Chromium refuses to start as root with its sandbox on."""
    return os.geteuid() != 0


def open_by_hand(program: str, folder: Path, url: str, variables: Mapping[str, str]) -> None:
    """Show the profile in an ordinary window, until the owner closes it. Nothing watches it."""
    held = claim(folder)
    try:
        command = [program, f"--user-data-dir={prepare(folder)}", *ARGUMENTS]
        if not can_sandbox():
            command.append("--no-sandbox")
        done = subprocess.run([*command, url], env=variables, capture_output=True, text=True)
    finally:
        os.close(held)
    if done.returncode:
        raise Failure("browser_failed", f"The browser ended with an error: {done.stderr[-400:]}")
