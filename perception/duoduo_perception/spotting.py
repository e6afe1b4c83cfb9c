"""Hearing the name where Whisper wrote everyday words, as in "Do it or what is the time?".

Where the transcript has something like the name, the decoder is told the name and asked how likely
it is that the sound there is that. A prompt alone would write the name for any sound-alike.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from duoduo_perception.decoder import Decoder, Draft
from duoduo_perception.judge import mishearing
from duoduo_perception.judge.name import is_default

LEAST_CHANCE = 0.28
FAINT_CHANCE = 0.15  # Enough where Whisper, untold, wrote the very sound of the name.
MAX_PLACES = 3
MAX_SPELLINGS = 3
MAX_WORDS_REPLACED = 5
_DEFAULT_NAME = re.compile(r'(?i)("?)\bduo(?:[ ,-]*duo)+\b\1')


class Guess(NamedTuple):
    chance: float
    before: str  # The transcript up to the name.
    spelling: str
    draft: Draft  # Up to the end of the name, if that is likely enough.


class Spotter:
    def __init__(self, decoder: Decoder, name: str, taught: Sequence[str]) -> None:
        self._decoder = decoder
        self._name = name
        self._spellings = _spellings(name, taught)

    def respelt(self, text: str) -> str:
        return _DEFAULT_NAME.sub("Duoduo", text) if is_default(self._name) else text

    def is_in(self, text: str) -> bool:
        return bool(re.search(rf"(?i)\b{re.escape(self._name)}\b", text))

    def corrected(self, text: str) -> str:
        """The text with the name in it, or as it is if the name was not said."""
        for place in mishearing.places(text, self._spellings)[:MAX_PLACES]:
            before = text[:place].strip(' "')
            guesses = [self._guess(before, spelling) for spelling in self._spellings]
            best = max(guesses, key=lambda guess: guess.chance)
            if best.chance >= self._chance_needed(text, place):
                return self._rewritten(best, text[place:]) or text
        return text

    def _chance_needed(self, text: str, place: int) -> float:
        if mishearing.opens_with_the_sound(text, place, self._spellings):
            return FAINT_CHANCE
        return LEAST_CHANCE

    def _guess(self, before: str, spelling: str) -> Guess:
        decoder = self._decoder
        draft = decoder.begin(f" {spelling}", f" {before}".rstrip())
        chance = 1.0
        for token in decoder.vocabulary.tokens(f" {spelling}"):
            chance *= float(decoder.chances(draft)[token])
            if chance < FAINT_CHANCE:
                break
            draft = decoder.extend(draft, token)
        return Guess(chance, before, spelling, draft)

    def _rewritten(self, guess: Guess, replaced: str) -> str:
        """Empty if the name would swallow more words than can have stood for it."""
        most_tokens = len(self._decoder.vocabulary.tokens(replaced)) + 8
        rest = self._rest(guess, guess.draft, most_tokens)
        if not guess.before and re.match(r" \w", rest):
            # With no pause after the name, the decoder takes the "do" of a question for its end.
            (comma,) = self._decoder.vocabulary.tokens(",")
            paused = self._rest(guess, self._decoder.extend(guess.draft, comma), most_tokens)
            if len(paused.split()) > len(rest.split()):
                rest = f",{paused}"
        words = replaced.split()
        swallowed = words[: max(0, len(words) - len(rest.split()))]
        if not _can_stand_for(swallowed, guess.spelling):
            return ""
        return f"{guess.before} {self._name.title()}{rest}".strip()

    def _rest(self, guess: Guess, draft: Draft, most_tokens: int) -> str:
        return _without_stutter(self._decoder.rest(draft, most_tokens).text, guess.spelling)


def _can_stand_for(words: list[str], spelling: str) -> bool:
    longest = 2 * len(mishearing.sound(spelling)) + 1
    return len(words) <= MAX_WORDS_REPLACED and len(mishearing.sound(" ".join(words))) <= longest


def _spellings(name: str, taught: Sequence[str]) -> list[str]:
    """Whisper has a token for "Duo". Everyday words would be heard wherever they are said."""
    own = "Duo Duo" if is_default(name) else name.title()
    unusual = [each.title() for each in taught if not mishearing.is_everyday(each)]
    return [own, *unusual[::-1]][:MAX_SPELLINGS]


def _without_stutter(rest: str, spelling: str) -> str:
    last_word = re.escape(spelling.split()[-1])
    return re.sub(rf"(?i)^(?:\w+|[ ,-]+{last_word}\b)+", "", rest)
