"""Where CommonMark or the converter would read a model's Markdown otherwise than it is meant."""

import re
from functools import partial

from duoduo_channels import markup

WEB = ("http://", "https://")
# The parser takes it for punctuation, and the converter leaves it out.
_NOTHING = "<!---->"
_MARKS = re.compile(
    markup.VERBATIM
    + r"|(?P<new_block>\n(?=[ \t]*(?:\n|[-+#|]|\* |\d+\.)))"
    + r"|(?P<stars>\*+|~~)"
    + r"|(?P<name>(?<![\w./-])[\w./-]*_[\w./-]*)"
)
_LINK = re.compile(
    markup.VERBATIM
    + r"|\[(?P<label>[^\[\]\n]*)\]"
    + r'\((?P<address>(?:[^\s()]|\([^\s()]*\))+)(?: "[^"\n]*")?\)'
)
_PATH_OR_DUNDER = re.compile(r"[./]_|_\.\w|_/|(?<!_)__[a-z]+(?:_[a-z]+)*__(?!_)")
_OPERAND_END = re.compile(r"[A-Za-z0-9)\]/_]")


def with_emphasis(markdown: str) -> str:
    """Bold may end in punctuation before a letter, and a product or a path has no emphasis."""
    return markup.in_prose(markdown, _MARKS, _Emphasis().change)


def with_addresses(markdown: str) -> str:
    """Write out the address of each link that Telegram cannot show as one."""
    lines = markup.lines_of(markdown)
    for table in markup.blocks(markdown, "table_open"):
        for number in range(table.start, table.end):
            lines[number] = _LINK.sub(partial(_written_out, web=True), lines[number])
    return markup.in_prose("".join(lines), _LINK, partial(_written_out, web=False))


def _written_out(link: re.Match[str], *, web: bool) -> str:
    address = link["address"] or ""
    if not address or address.startswith("tg:") or address.startswith(WEB) != web:
        return link[0]
    shown = re.sub(r"(?i)^(?:mailto|tel):", "", address)
    if shown == link["label"]:
        return link[0]
    return f"{link[0]} ({_literal(shown)})"


def _literal(text: str) -> str:
    return re.sub(r"[*_~\[\]`]", lambda mark: f"&#{ord(mark[0])};", text)


class _Emphasis:
    """Follows which marks are open in a block."""

    def __init__(self) -> None:
        self._open: set[str] = set()

    def change(self, match: re.Match[str]) -> str:
        if match["new_block"]:
            self._open.clear()
        elif match["stars"]:
            return self._mark(match)
        elif match["name"] and _PATH_OR_DUNDER.search(match[0]):
            return _literal(match[0])
        return match[0]

    def _mark(self, match: re.Match[str]) -> str:
        mark = match[0]
        before = match.string[match.start() - 1 : match.start()].strip()
        after = match.string[match.end() : match.end() + 1].strip()
        if _is_product(before, mark, after):
            return _literal(mark)
        if before and _parts(mark) <= self._open:
            self._open -= _parts(mark)
            return mark + _NOTHING if after.isalnum() and not before.isalnum() else mark
        if mark != "~~" and _OPERAND_END.match(before):
            return _literal(mark)
        if after:
            self._open |= _parts(mark)
        return _NOTHING + mark if before.isalnum() and after and not after.isalnum() else mark


def _is_product(before: str, mark: str, after: str) -> bool:
    return mark == "*" and bool(_OPERAND_END.match(before) and re.match(r"[A-Za-z0-9(]", after))


def _parts(mark: str) -> set[str]:
    return {"*", "**"} if mark == "***" else {mark}
