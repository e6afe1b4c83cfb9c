"""Hearing the name where Whisper wrote everyday words, as in "Do it or what is the time?".

Where the transcript has something like the name, the decoder is told the name and asked how likely
it is that the sound there is that. A prompt alone would write the name for any sound-alike.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from duoduo_perception.decoder import Decoder
from duoduo_perception.judge import mishearing
from duoduo_perception.judge.name import is_default

LEAST_CHANCE = 0.28
MAX_PLACES = 3
MAX_SPELLINGS = 3
MAX_WORDS_REPLACED = 5
_DEFAULT_NAME = re.compile(r'(?i)("?)\bduo(?:[ ,-]*duo)+\b\1')


class Guess(NamedTuple):
    chance: float
    before: str  # The transcript up to the name.
    spelling: str


class Spotter:
    def __init__(self, decoder: Decoder, name: str, taught: Sequence[str]) -> None:
        self._decoder = decoder
        self._name = name
        self._spellings = _spellings(name, taught)

    def respelt(self, text: str) -> str:
        return _DEFAULT_NAME.sub("Duoduo", text) if is_default(self._name) else text

    def is_in(self, text: str) -> bool:
        return bool(re.search(rf"(?i)\b{re.escape(self._name)}\b", text))

    def places(self, text: str) -> list[int]:
        return mishearing.places(text, self._spellings)[:MAX_PLACES]

    def corrected(self, text: str) -> str:
        """The text with the name in it, or as it is if the name was not said."""
        for place in self.places(text):
            before = text[:place].strip(' "')
            best = max(self._guess(before, spelling) for spelling in self._spellings)
            if best.chance >= LEAST_CHANCE:
                return self._rewritten(best, text[place:]) or text
        return text

    def _guess(self, before: str, spelling: str) -> Guess:
        chance = 1.0
        step = self._opening(before, spelling)
        kept = 0
        for token in self._decoder.tokens(f" {spelling}"):
            chance *= float(self._decoder.chances(step, kept)[token])
            if chance < LEAST_CHANCE:
                break
            kept += len(step)
            step = [token]
        return Guess(chance, before, spelling)

    def _rewritten(self, guess: Guess, replaced: str) -> str:
        """Empty if the name would swallow more words than can have stood for it."""
        most_tokens = len(self._decoder.tokens(replaced)) + 8
        rest = _without_stutter(self._continuation(guess, most_tokens), guess.spelling)
        if len(rest.split()) < len(replaced.split()) - MAX_WORDS_REPLACED:
            return ""
        return f"{guess.before} {self._name.title()}{rest}".strip()

    def _continuation(self, guess: Guess, most_tokens: int) -> str:
        decoder = self._decoder
        step = self._opening(guess.before, guess.spelling) + decoder.tokens(f" {guess.spelling}")
        kept = 0
        found: list[int] = []
        while len(found) < most_tokens:
            token = int(decoder.chances(step, kept).argmax())
            if token == decoder.end:
                break
            found.append(token)
            kept += len(step)
            step = [token]
        return decoder.text(found)

    def _opening(self, before: str, spelling: str) -> list[int]:
        written = self._decoder.tokens(f" {before}") if before else []
        return self._decoder.opening(f" {spelling}") + written


def _spellings(name: str, taught: Sequence[str]) -> list[str]:
    """Whisper has a token for "Duo". Everyday words would be heard wherever they are said."""
    own = "Duo Duo" if is_default(name) else name.title()
    unusual = [each.title() for each in taught if not mishearing.is_everyday(each)]
    return [own, *unusual[::-1]][:MAX_SPELLINGS]


def _without_stutter(rest: str, spelling: str) -> str:
    last_word = re.escape(spelling.split()[-1])
    return re.sub(rf"(?i)^(?:\w+|[ ,-]+{last_word}\b)+", "", rest)
