"""The local page's sign-in token. It lies where no sandbox can see it, and no operation on a socket returns it."""

import secrets

from duoduo.home import Home
from duoduo.store import files


def token(home: Home, *, new: bool = False) -> str:
    path = home.var / "page-token.json"
    if new or not path.exists():
        files.write_state(path, {"token": secrets.token_urlsafe(32)})
    return str(files.read_state(path)["token"])
