"""The child process that parses one file. Any failure that it does not name means damage."""

import resource
import sys

import msgspec

from duoduo.documents import document, formats
from duoduo.documents.document import Answer, Document, Source, Unreadable
from duoduo.refusal import Refusal
from duoduo.starting import collect_seldom


def main() -> None:
    collect_seldom()
    _limit_self()
    source = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Source)
    output = sys.stdout.buffer
    sys.stdout = sys.stderr  # A library's chatter must not enter the answer.
    try:
        answer = Answer(document=_parse(source))
    except Refusal as refusal:
        answer = Answer(unreadable=Unreadable(refusal.code, refusal.message))
    output.write(msgspec.msgpack.encode(answer))
    output.flush()


def _limit_self() -> None:
    seconds = 2 * document.MAX_SECONDS  # The daemon ends it sooner, unless the daemon has died.
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # macOS does not enforce this limit.
        memory = document.MAX_MEMORY_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))


def _parse(source: Source) -> Document:
    try:
        parsed = formats.parse(source)
    except MemoryError:
        raise document.out_of_memory(source.name) from None
    if sum(len(page.text) for page in parsed.pages) > document.MAX_CHARS:
        raise document.too_large(source.name, f"it has over {document.MAX_CHARS:,} characters")
    return parsed


if __name__ == "__main__":
    main()
