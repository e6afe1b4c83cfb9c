"""Downloads from the Hugging Face hub, which resume and are verified."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import httpx2

from duoduo_base import atomic

Progress = Callable[[str], None]
REPORTED_FROM_BYTES = 5_000_000
REPORTS = 20


class DownloadFailed(Exception):
    """The message gives the cause and the next step."""


def download(repository: str, name: str, target: Path, progress: Progress) -> None:
    """Fetch one file, unless it is there.

    The hub's own client starts again from nothing after an interruption, so only its metadata call
    is used.
    """
    if target.exists():
        return
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub

    partial = target.with_name(f"{target.name}.partial")
    try:
        atomic.make_folder(target.parent)
        url = huggingface_hub.hf_hub_url(repository, name)
        source = huggingface_hub.get_hf_file_metadata(url, token=False)
        _resume(source.location, source.size or 0, partial, name, progress)
    except (httpx2.HTTPError, OSError) as error:
        cause = f"Could not download {name} from {repository}: {_cause(error)}."
        advice = "Check its name." if _status(error) == 404 else "Another try resumes it."
        raise DownloadFailed(f"{cause} {advice}") from None
    if not _matches(partial, source.etag or ""):
        partial.unlink()
        raise DownloadFailed(f"{name} does not match its checksum, so it was discarded. Try again.")
    atomic.move(partial, target)


def sizes(repository: str) -> dict[str, int]:
    """A repository's files with their sizes in bytes."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub

    try:
        listed = list(huggingface_hub.list_repo_tree(repository, recursive=True, token=False))
    except (httpx2.HTTPError, OSError, ValueError) as error:
        raise DownloadFailed(f"Could not list {repository}: {_cause(error)}.") from None
    return {each.path: each.size for each in listed if isinstance(each, huggingface_hub.RepoFile)}


def _resume(url: str, size: int, partial: Path, name: str, progress: Progress) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    if size and have == size:
        return
    headers = {"Range": f"bytes={have}-"} if 0 < have < size else {}
    with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_bytes():
                before = file.tell()
                file.write(chunk)
                done = file.tell()
                if size > REPORTED_FROM_BYTES and done * REPORTS // size > before * REPORTS // size:
                    progress(f"Downloading {name}: {done / 1e6:,.0f} of {size / 1e6:,.0f} MB")


def _matches(path: Path, etag: str) -> bool:
    """The hub names large files by their SHA-256, and small ones otherwise."""
    if len(etag) != 64:
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == etag


def _cause(error: Exception) -> str:
    status = _status(error)
    return f"the hub answered HTTP {status}" if status else str(error).partition("\n")[0]


def _status(error: Exception) -> int | None:
    response = getattr(error, "response", None)
    return None if response is None else int(response.status_code)
