"""Which files hold a project's secrets, going by their names and sometimes their beginnings."""

import re
from contextlib import suppress
from pathlib import Path

from duoduo.refusal import Refusal
from duoduo.starting import lazy_pattern
from duoduo.tools import folders

_ALWAYS = lazy_pattern(
    r"\.env(rc)?|\.env[._-].+|.+\.env|\.dev\.vars|id_(rsa|dsa|ecdsa|ed25519)[\w-]*"
    r"|.+\.(p12|pfx|p8|ppk|jks|keystore|kdbx|tfvars|tfstate)"
    r"|\.(netrc|pypirc|pgpass|git-credentials|htpasswd)"
    r"|\.?(secrets?|credentials)(\.(json|ya?ml|toml|ini|txt))?"
    r"|(client_secret|service[-_]account).*\.json"
)
_TEMPLATE = lazy_pattern(r"(^|[._-])(example|sample|template|dist|defaults?)([._-]|$)")
# Files of these names are often harmless, so their beginning decides.
_BY_CONTENT = {
    ".pem": re.compile(rb"PRIVATE KEY"),
    ".key": re.compile(rb"\A(?!PK\x03\x04)"),  # A Keynote presentation is a zip.
    ".npmrc": re.compile(rb"_auth|_password"),
}
_BEGINNING_BYTES = 64_000


def is_key_file(path: Path) -> bool:
    if _is_git_object(path):
        return True  # It may be any file that was ever committed.
    if not may_hold_keys(path.name):
        return False
    if not needs_a_look(path.name):
        return True
    with suppress(OSError, Refusal), folders.opened(path) as file:
        return shows_keys(path.name, file.read(_BEGINNING_BYTES))
    return False


def may_hold_keys(name: str) -> bool:
    name = name.casefold()
    if _ALWAYS.fullmatch(name) or _ending(name) in _BY_CONTENT:
        return not _TEMPLATE.search(name)
    return False


def needs_a_look(name: str) -> bool:
    return _ending(name) in _BY_CONTENT


def shows_keys(name: str, content: bytes) -> bool:
    """The verdict on a file that needs a look."""
    return _BY_CONTENT[_ending(name)].search(content[:_BEGINNING_BYTES]) is not None


def _ending(name: str) -> str:
    return name[name.rfind(".") :].casefold()


def _is_git_object(path: Path) -> bool:
    return ".git" in path.parts and "objects" in path.parts[path.parts.index(".git") :]
