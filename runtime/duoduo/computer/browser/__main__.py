"""Takes the browser's program and the folder of its profile."""

import sys
from pathlib import Path

from duoduo.computer import process
from duoduo.computer.browser.driver import BrowserDriver

process.serve(BrowserDriver(sys.argv[1], Path(sys.argv[2])))
