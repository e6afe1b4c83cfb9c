"""Reading text files. One that cannot be read is never taken for empty."""

from pathlib import Path

from duoduo.refusal import Refusal


def decode(raw: bytes, path: Path | str) -> str:
    """Text with no BOM and with LF line ends."""
    try:
        text = raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise Refusal(
            "unreadable_file", f"{path} line {line}: not UTF-8 text. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read(path: Path | str) -> str:
    """A file's text; empty only if there is no such file."""
    try:
        return decode(content_of(path), path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Refusal("unreadable_file", f"{path} cannot be read: {error.strerror}.") from None


def content_of(path: Path | str) -> bytes:
    """Quicker than `Path.read_bytes`, for the dozens of small files that a turn reads."""
    with open(path, "rb", buffering=0) as file:
        return file.readall()
