"""Changing a text file while keeping its encoding, BOM and line ends."""

import re
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from duoduo.refusal import Refusal

_BOM = "\ufeff"
_LINE_END = re.compile(r"\r?\n")


class TextFile(Struct, frozen=True):
    path: Path
    content: bytes = b""
    encoding: str = "utf-8"

    @property
    def text(self) -> str:
        """With its BOM, if it has one."""
        return self.content.decode(self.encoding, "replace")

    def rewritten(self, text: str) -> "TextFile":
        if self.text.startswith(_BOM):
            text = _BOM + text.removeprefix(_BOM)
        return TextFile(self.path, self._encoded(text), self.encoding)

    def replaced(self, old: re.Pattern[str], new: str) -> "TextFile":
        """Every byte outside the match stays, even one that the encoding does not define."""
        text = self.content.decode(self.encoding, "surrogateescape")
        match = old.search(text)
        assert match
        start = self._size(text[: match.start()])
        end = self._size(text[: match.end()])
        content = self.content[:start] + self._encoded(new) + self.content[end:]
        return TextFile(self.path, content, self.encoding)

    def _size(self, text: str) -> int:
        return len(text.encode(self.encoding, "surrogateescape"))

    def _encoded(self, text: str) -> bytes:
        line_end = self._line_end()
        if line_end:
            text = _LINE_END.sub(line_end, text)
        try:
            return text.encode(errors="replace").decode().encode(self.encoding)
        except UnicodeEncodeError as error:
            cause = f"{self.path} is in {self.encoding}, which has no {text[error.start]!r}."
            advice = "Leave that out, or convert the file with iconv in Shell."
            raise Refusal("wrong_encoding", f"{cause} {advice}") from None

    def _line_end(self) -> str | None:
        """The one that most lines have."""
        text = self.text
        crlf = text.count("\r\n")
        counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf}
        commonest = max(counts, key=counts.__getitem__)
        return commonest if counts[commonest] else None


async def load(path: Path, content: bytes) -> TextFile | None:
    """None for a file that is not plain text."""
    if b"\0" not in content:
        with suppress(UnicodeDecodeError):
            content.decode()
            return TextFile(path, content)
    from duoduo.documents import reader

    with suppress(Refusal):
        encoding = (await reader.read(content)).encoding
        if encoding:
            return TextFile(path, content, encoding)
    return None


def pattern_of(old: str) -> re.Pattern[str]:
    """Matches a passage whatever its line ends are."""
    lines = map(re.escape, _LINE_END.split(old))
    return re.compile(r"(?:\r\n|\r|\n)".join(lines))
