"""Removing what Whisper invents: names of sounds, and words that it writes again and again."""

import re

# Such as `(music)`.
_SOUNDS = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|（[^）]*）?|\*[^*]*\*|[♪♫\ufffd]|>>|(?<!\S)-(?!\d)")
# It may reach the end and start over.
_AGAIN = re.compile(r"(.{25,}?)(?: ?\1)+(.*)")
_LOOP = re.compile(r"(\D{2,80}?)\1{3,}")


def has_loop(text: str) -> bool:
    return bool(_LOOP.search(text))


def tidy(text: str) -> str:
    text = " ".join(_SOUNDS.sub(" ", text).split())
    text = _LOOP.sub(r"\1\1", text)
    text = _AGAIN.sub(_said_once, text).strip()
    return text if re.search(r"\w", text) else ""


def _said_once(repeated: re.Match[str]) -> str:
    sentence, rest = repeated.groups()
    return sentence if rest.strip() in sentence else sentence + rest
