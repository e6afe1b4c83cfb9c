from duoduo.computer import process
from duoduo.computer.desktop.driver import DesktopDriver

process.serve(DesktopDriver())
