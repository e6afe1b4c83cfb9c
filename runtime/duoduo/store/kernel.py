"""Creating a home. Missing defaults are added and nothing is overwritten."""

import os
from pathlib import Path

from duoduo.home import Home, defaults
from duoduo.refusal import Failure
from duoduo.store import files
from duoduo.store.audit import Audit

_IGNORED = "*.pending\n*.failed\n*.tmp\n__pycache__/\n.DS_Store\n*.swp\n*~\n.env\n"


def shipped() -> dict[str, Path]:
    """Each default file by its path within the kernel."""
    root = defaults()
    found = {str(path.relative_to(root / "kernel")): path for path in (root / "kernel").rglob("*")}
    return {name: path for name, path in sorted(found.items()) if path.is_file() and "__pycache__" not in name}


def make_folders(home: Home) -> None:
    files.make_folder(home.root)
    home.root.chmod(0o700)
    for folder in (home.workspace, home.var / "inbox", home.kernel / "jobs", home.kernel / "skills", home.run):
        files.make_folder(folder)
    files.make_folder(home.sockets)
    if (status := os.lstat(home.sockets)).st_uid != os.getuid() or status.st_mode & 0o077:
        raise Failure("unsafe_socket_folder", f"Other users can reach {home.sockets}. Remove it and try again.")


def initialise(home: Home, audit: Audit) -> list[str]:
    """Returns the files that were added."""
    make_folders(home)
    contents = {name: path.read_bytes() for name, path in shipped().items()} | {".gitignore": _IGNORED.encode()}
    added = [name for name in contents if not os.path.lexists(home.kernel / name)]
    for name in added:
        files.write(home.kernel / name, contents[name])
    if not (home.kernel / ".git").exists():
        audit.commit("Start the kernel", "duoduo")
    elif added:
        audit.commit("Add missing defaults", "duoduo", {home.kernel / name for name in added})
    return added
