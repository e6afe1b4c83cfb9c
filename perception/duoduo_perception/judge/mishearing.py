"""Words that may be the name, misheard, and the lines in a room's notes that say some are."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

MAX_WORDS = 5
MAX_CHARS = 40
LEAST_LIKENESS = 0.6  # Of words that are worth a closer listen.
FAINT_LIKENESS = 0.45  # Enough where a name would stand.
_CONSONANTS = str.maketrans("tpkcqzf", "dbgggsv")
_WORD = re.compile(r"[A-Za-z']+")
_ABOUT_MISHEARING = re.compile(r"(?i)mishear|heard|hears|means|nickname|听成|就是|指的")
_QUOTED = re.compile(rf'["“「]([^"”」]{{2,{MAX_CHARS}}})["”」]')
_GREETING = re.compile(r"(?i)^\W*(?:(?:hey|hi|hello|okay|ok|so|well|and|oh)\b\W*)*")
_BREAK = re.compile(
    r"(?i)[,.?!，。？！]"
    r"| (?=(?:wh(?:at|en|ere|o|y|ich)|how|can|could|is|are|please|set|tell|add|play|remind|turn)\b)"
)
# To learn one of these would make a request of every question between people.
_OPENS_A_QUESTION = re.compile(r"(?i)\b(?:do|did|does|don't) (?:you|we|they|he|she)\b")
_LAST_CLAUSE = re.compile(r"[,.?!，。？！] *([^,.?!，。？！]+)\W*$")
_EVERYDAY = re.compile(
    r"(?:(?:a|all|an|and|are|did|do|does|due|go|he|how|i|in|is|it|know|no|now|of|oh|on|one|or|our"
    r"|so|that|the|they|this|to|too|two|we|well|what|who|will|yes|you|your|hello|okay|thanks?"
    r"|can|me|my|stop|hey|hi|yeah|good|there|here|please|right|bye)\b\W*)+"
)


def taught(notes: str, name: str) -> list[str]:
    """From lines such as: "Judo" is how duoduo gets misheard."""
    spellings = []
    for line in notes.split("\n"):
        if name.lower() in line.lower() and _ABOUT_MISHEARING.search(line):
            spellings += _QUOTED.findall(line)
    return spellings


def note(spelling: str, name: str) -> str:
    return f'"{spelling}" is how {name} gets misheard.'


def is_everyday(words: str) -> bool:
    return bool(_EVERYDAY.fullmatch(words.lower()))


def may_stand_for(words: str, name: str) -> bool:
    """People say everyday words to each other, so those must at least sound like the name."""
    return not is_everyday(words) or _likeness_to(words, name) >= LEAST_LIKENESS


def places(text: str, spellings: Sequence[str]) -> list[int]:
    """Where words begin that sound like one of the spellings, the likeliest first."""
    words = list(_WORD.finditer(text))
    ranked = []
    for number, word in enumerate(words):
        likeness = _best_likeness([each[0] for each in words[number : number + 4]], spellings)
        starts_clause = _starts_clause(text, word.start())
        if likeness >= (FAINT_LIKENESS if starts_clause else LEAST_LIKENESS):
            ranked.append((-likeness - (0.3 if starts_clause else 0), word.start()))
    return [start for _, start in sorted(ranked)]


def opens_with_the_sound(text: str, place: int, spellings: Sequence[str]) -> bool:
    """Whether a clause begins here, with words that sound just like one of the spellings."""
    words = _WORD.findall(text[place:])[:4]
    return _starts_clause(text, place) and _best_likeness(words, spellings) == 1


def candidate(text: str, name: str) -> str:
    """The words at either end of a line that are most like the name, if any are at all."""
    phrases = [spelling_of(phrase) for phrase in _ends(text)]
    usable = [phrase for phrase in phrases if phrase and not _OPENS_A_QUESTION.search(phrase)]
    scored = [(_likeness_to(phrase, name), len(phrase), phrase) for phrase in usable]
    likeness, _, phrase = max(scored, default=(0, 0, ""))
    return phrase if likeness >= FAINT_LIKENESS else ""


def replaced(text: str, spelling: str, name: str) -> str:
    words = r"\W+".join(map(re.escape, spelling.split()))
    with_name = re.sub(rf"\b{words}\b[,.]?", lambda _: f"{name.title()},", text, count=1)
    return re.sub(r",(?=[?!]?$)", "", with_name)


def spelling_of(text: str) -> str:
    """A transcript of the name alone, as the notes quote it. Empty if it is too long for that."""
    words = re.findall(r"[\w']+", _GREETING.sub("", text))
    spelling = " ".join(words)
    return spelling if len(words) <= MAX_WORDS and 2 <= len(spelling) <= MAX_CHARS else ""


def sound(words: str) -> str:
    """One key for `duoduo`, `dodo` and `dough dough`: no voicing, and two classes of vowels."""
    letters = "".join(map(_spoken_letters, re.findall(r"[a-z]+", words.lower())))
    vowels = re.sub(r"[aeiouwyh]+", _vowel_class, letters)
    return re.sub(r"(.)\1+", r"\1", vowels.translate(_CONSONANTS))


def likeness(heard: str, wanted: str) -> float:
    """Of two keys."""
    return SequenceMatcher(None, heard, wanted).ratio() if heard else 0


def _starts_clause(text: str, place: int) -> bool:
    return not text[:place].rstrip()[-1:].isalpha()


def _ends(text: str) -> list[str]:
    text = _GREETING.sub("", text)
    openings = []
    for pause in _BREAK.finditer(text[: MAX_CHARS + 10]):
        openings.append(text[: pause.start()])
        if pause[0] == " ":  # The request begins here.
            break
    return [*openings, *_LAST_CLAUSE.findall(text[-MAX_CHARS - 10 :])]


def _best_likeness(words: list[str], spellings: Sequence[str]) -> float:
    runs = [" ".join(words[:count]) for count in range(1, len(words) + 1)]
    return max(_likeness_to(run, spelling) for run in runs for spelling in spellings)


def _likeness_to(words: str, spelling: str) -> float:
    return likeness(sound(words).replace("j", "d"), sound(spelling).replace("j", "d"))


def _spoken_letters(word: str) -> str:
    return re.sub(r"gh\b|(?<=[aeiou])[rl]\b", "", word)


def _vowel_class(vowels: re.Match[str]) -> str:
    return "o" if set(vowels[0]) & set("ouw") else "a"
