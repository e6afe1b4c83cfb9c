"""Finding web addresses in text."""

import re

from duoduo.starting import lazy_pattern

_END = r"\s<>\"'`()\[\]，。"
_LINK = lazy_pattern(rf"https?://(?:\[[\da-f:]+\])?[^{_END}]*(?<![.,;:!?])", re.IGNORECASE)
_FILE = lazy_pattern(rf"\bfile:///[^{_END}]+(?<![.,;:!?])")
# People leave the scheme off their own dev server.
_BARE_LOCAL = lazy_pattern(
    rf"(?<![\w./-])(?:localhost|\d+(?:\.\d+){{3}}):\d+[^{_END}]*(?<![.,;:!?])", re.IGNORECASE
)


def links_in(text: str) -> list[str]:
    return _LINK.findall(text)


def typed_links(text: str) -> list[str]:
    bare = [f"http://{address}" for address in _BARE_LOCAL.findall(text)]
    return [*links_in(text), *bare, *_FILE.findall(text)]


def with_scheme(address: str) -> str:
    """A whole address for one such as `example.com` or `localhost:3000`."""
    address = address.strip()
    if _BARE_LOCAL.match(address):
        return f"http://{address}"
    has_scheme = re.match(r"[a-z][a-z\d+.-]*:(?!\d)", address, re.IGNORECASE)
    return address if has_scheme else f"https://{address}"
