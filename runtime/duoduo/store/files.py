"""Reading text files. One that cannot be read is never taken for empty."""

from pathlib import Path

from duoduo.refusal import Refusal


def decode(raw: bytes, path: Path | str) -> str:
    """Text with no BOM and with LF line ends."""
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise Refusal(
            "unreadable_file", f"{path} line {line}: not UTF-8 text. Save the file as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read(path: Path | str) -> str:
    """A file's text; empty only if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:  # A turn reads dozens.
            return decode(file.readall(), path)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise Refusal("unreadable_file", f"{path} cannot be read: {error.strerror}.") from None
