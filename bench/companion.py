"""What the desktop companion costs while nothing happens, shown and hidden."""

import shutil
import tempfile
import time
from pathlib import Path

import psutil
from tests.desktop.owner import Owner
from tests.desktops import private_desktop
from tests.harness import Cli, until

from duoduo.testing.model import ScriptedModel

SECONDS = 60
PAINTED = "Drawing QRegion"  # What Qt logs for each widget that it paints.


def measure(owner):
    """The share of a core, and how often Qt painted."""
    log = owner.cli.home.var / "channels" / "desktop.log"
    process = psutil.Process(owner.pid)
    time.sleep(3)
    paints = log.read_text().count(PAINTED)
    assert paints, "Qt's log does not even show the first painting"
    used = sum(process.cpu_times()[:2])
    time.sleep(SECONDS)
    share = (sum(process.cpu_times()[:2]) - used) / SECONDS
    return f"{share:.2%} of a core, {log.read_text().count(PAINTED) - paints} paints in {SECONDS} s"


def run(data):
    with (
        ScriptedModel() as model,
        private_desktop() as desktop,
        tempfile.TemporaryDirectory() as root,
    ):
        logging = {"QT_LOGGING_RULES": "qt.widgets.painting=true", "QT_FORCE_STDERR_LOGGING": "1"}
        cli = Cli(Path(root), model.variables() | logging | {"HF_HUB_OFFLINE": "1"})
        owner = Owner(cli, desktop)
        try:
            owner.start_tray()
            owner.start()
            yield f"idle: {measure(owner)}"
            yield f"resident: {psutil.Process(owner.pid).memory_info().rss / 1e6:.0f} MB"
            owner.choose_from_menu("h")
            until(lambda: owner.label() is None)
            yield f"hidden: {measure(owner)}"
        finally:
            owner.stop()
            cli.close()
            shutil.rmtree(cli.home.sockets, ignore_errors=True)
