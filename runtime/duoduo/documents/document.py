"""What the reader is asked and what it gives, with the limits that it keeps."""

import re
from enum import StrEnum

from msgspec import Struct

from duoduo.model_message import Image
from duoduo.refusal import Refusal

MAX_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 500_000_000
MAX_CHARS = 20_000_000
MAX_MEMORY_BYTES = 1_500_000_000
MAX_SECONDS = 60
MAX_PICTURES = 8  # In one reading.


class Kind(StrEnum):
    TEXT = "text"
    PDF = "pdf"
    OFFICE = "office"  # Also OpenDocument, RTF and epub.
    MAIL = "mail"
    NOTEBOOK = "notebook"
    PICTURE = "picture"
    WEB_PAGE = "web_page"
    SOUND = "sound"


class Options(Struct, frozen=True):
    first_page: int = 1
    last_page: int | None = None
    password: str | None = None  # Of a PDF.
    charset: str | None = None  # As a header declared it.
    web_page: bool = False  # The content is HTML, and its main text is wanted.
    url: str | None = None  # What a web page's links are relative to.


class Source(Struct, frozen=True):
    name: str
    content: bytes
    options: Options = Options()

    @property
    def suffix(self) -> str:
        return self.name.rpartition(".")[2].lower()

    def page_numbers(self, count: int) -> range:
        """The pages that were asked for, of a document that has `count`."""
        if self.options.first_page > count:
            raise Refusal("no_such_page", f"{self.name} ends at page {count}.")
        return range(self.options.first_page, min(self.options.last_page or count, count) + 1)


class Page(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()
    number: int = 1


class Document(Struct, frozen=True):
    """Only a PDF or a TIFF has several pages. A reading shows at most `MAX_PICTURES`."""

    kind: Kind
    pages: tuple[Page, ...]
    page_count: int = 1
    encoding: str | None = None  # Of plain text. It names the byte order, and implies no BOM.

    @property
    def text(self) -> str:
        """All that was read, which says so if the document goes on."""
        if self.page_count == 1:
            return self.pages[0].text
        parts = [f"[Page {page.number} of {self.page_count}]\n{page.text}" for page in self.pages]
        following = self.pages[-1].number + 1
        if following <= self.page_count:
            parts.append(f"[Pages {following}-{self.page_count} are not shown.]")
        return "\n\n".join(parts)

    @property
    def images(self) -> tuple[Image, ...]:
        return tuple(image for page in self.pages for image in page.images)


class Unreadable(Struct, frozen=True):
    code: str
    message: str


class Answer(Struct, frozen=True):
    """What the child process writes."""

    document: Document | None = None
    unreadable: Unreadable | None = None


def page_range(written: str) -> tuple[int, int | None]:
    """The first and the last page of `3`, `3-7` or `3-`. An empty text means all."""
    if not written.strip():
        return 1, None
    match = re.fullmatch(r"([1-9]\d{0,6})([-–]([1-9]\d{0,6})?)?", written.replace(" ", ""))
    if not match:
        raise Refusal("bad_arguments", "Give pages as 3, 3-7 or 3-.")
    first = int(match[1])
    if not match[2]:
        return first, first
    if not match[3]:
        return first, None
    return first, max(first, int(match[3]))


def damaged(name: str) -> Refusal:
    return Refusal("damaged_document", f"{name} is damaged or cut short, so it cannot be read.")


def locked(name: str) -> Refusal:
    return Refusal("locked_document", f"{name} is locked with a password; ask the owner for it.")


def too_large(name: str, cause: str) -> Refusal:
    return Refusal("document_too_large", f"{name} is too large to read: {cause}.")


def out_of_memory(name: str) -> Refusal:
    return too_large(name, f"it needs more than {MAX_MEMORY_BYTES / 1e9:g} GB of memory")
