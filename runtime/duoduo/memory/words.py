"""Text as search terms, sentences and tokens."""

import functools
import re
import unicodedata
from collections.abc import Iterator

from duoduo.starting import lazy_pattern

_CJK = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af\uf900-\ufaff"
_WORD = lazy_pattern(f"[{_CJK}]+|[^\\W_{_CJK}]+")
_IS_CJK = lazy_pattern(f"[{_CJK}]")
_ACCENT = lazy_pattern("[\u0300-\u036f]")
_STROKED_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})
_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")
_STOP = frozenset(
    re.split(
        r"\s+",
        """a about after again all also am an and any are as at be because been before being both
        but by can could d did do does doing don for from had has have having he her here hers him
        his how i if in into is it its just ll m me more most my no nor not of off on once or other
        our out over own re s she should so some such t than that the their them then there these
        they this those to too up us ve very was we were what when where which while who whom whose
        why will with would you your
        的 了 是 我 你 吗 呢 在 和 也 都 就 什 么 什么 我的 是什 一 个 这 那 有""",
    )
)
_COURTESY = lazy_pattern(
    r"""\b(?:(?:hi|hello|hey)(?:\ there|\ again)?|good\ (?:morning|afternoon|evening|night)
        |(?:thanks|thank\ you)(?:\ a\ lot|\ (?:so|very)\ much)?|thx|cheers|bye|goodbye|duoduo
        |hallo|danke|hola|gracias|bonjour|salut|merci|ciao|grazie|ola|obrigad[oa])\b
      | [你您]好 | 早上好 | 晚上好 | 早安 | 晚安 | 谢谢你? | 謝謝你? | 再见 | 再見 | 多多""",
    re.VERBOSE,
)

_QUOTATION_OR_END = lazy_pattern(
    r"""(?P<quotation>(?<![A-Za-z0-9])"[^"]{1,4000}"|“[^“”]{1,4000}”|「[^「」]{1,4000}」)
      | (?P<stop>[.!?]\)?(?=[ \t]))
      | [。！？]+ | \n""",
    re.VERBOSE,
)
_LAST_WORD = lazy_pattern(r"[\w.]*$")
_NEXT_WORD = lazy_pattern(r"\s*(\S{0,20})")
_ABBREVIATION = lazy_pattern(
    r"""mr|mrs|ms|dr|prof|st|sr|jr|mt|approx|ca|incl|excl|vs|cf|esp|dept|nr|bzw|ggf
      | apt|ext|max|est|tel|vol|ave
      | (?:[^\W\d]\.)+[^\W\d]""",
    re.IGNORECASE | re.VERBOSE,
)
_MAYBE_ABBREVIATION = lazy_pattern(r"[A-Z][a-z]{0,4}|\w*str|\d\d?|[b-df-hj-np-tv-xz]+|etc|[a-z]")
_OPENER = lazy_pattern(
    r"""(?:i|my|we|our|you|your|he|his|she|her|they|their|it|the|this|that|there|also|and|but|oh|so
      |please|thanks|what|when|where|which|who|why|how|can|could|do|does|is|are|remember|forget
      |now|btw|by|anyway)\b""",
    re.IGNORECASE | re.VERBOSE,
)


def terms(text: str) -> list[str]:
    """Stemmed content words, without their accents."""
    found: list[str] = []
    for word in _WORD.findall(_folded(text)):
        if _IS_CJK.match(word):
            found += _characters_and_pairs(word)
        elif word not in _STOP:
            found.append(_stem(word[:40]))
    return found


@functools.lru_cache(maxsize=4096)
def term_set(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def is_only_courtesy(text: str) -> bool:
    """Whether a message greets, thanks or says goodbye, and no more. An empty one says no more."""
    rest = _COURTESY.sub("", _folded(text))
    return not rest.strip(" \t\r\n.,!?。、")


def plain(text: str) -> str:
    """The form in which quotes are compared. Case, spacing and quotation marks do not count."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(folded.translate(_PLAIN_QUOTES).split())


def bare(text: str) -> str:
    return plain(text).strip(" .!。")


def same(one: str, other: str) -> bool:
    return bare(one) == bare(other)


def overlap(one: str, other: str) -> float:
    """The share of terms that two texts have in common."""
    first = term_set(one)
    second = term_set(other)
    return len(first & second) / (len(first | second) or 1)


def sentences(text: str) -> list[str]:
    return [part.strip() for part in cut_into_sentences(text) if part.strip()]


def cut_into_sentences(text: str) -> Iterator[str]:
    """Parts that add up to the text. A quotation is never cut, nor is a doubtful full stop."""
    start = 0
    for mark in _QUOTATION_OR_END.finditer(text):
        if _ends_sentence(mark):
            yield text[start : mark.end()]
            start = mark.end()
    yield text[start:]


def tokens(text: str) -> int:
    """A cautious count: three ASCII characters a token, and more than a token for any other."""
    if text.isascii():
        return (len(text) + 2) // 3
    ascii_length = len(text.encode("ascii", "ignore"))
    return (ascii_length + 2) // 3 + (len(text) - ascii_length) * 3 // 2


def clip(text: str, limit: int) -> str:
    """At most about `limit` tokens: the start and the end, with the gap marked."""
    while tokens(text) > max(limit, 16):
        keep = max(0, len(text) * (limit - 12) // tokens(text)) * 9 // 10
        text = f"{text[: keep * 2 // 3]}\n[… clipped …]\n{text[len(text) - keep // 3 :]}"
    return text


def _ends_sentence(mark: re.Match[str]) -> bool:
    if not mark["quotation"] and not mark["stop"]:
        return True
    following = _NEXT_WORD.match(mark.string, mark.end())
    next_word = following[1] if following else ""
    if mark["quotation"]:
        return mark[0][-2] in ".!?" and next_word[:1].isupper()
    if not mark[0].startswith("."):
        return True
    last = _LAST_WORD.search(mark.string[max(0, mark.start() - 30) : mark.start()])
    return _is_full_stop(last[0] if last else "", next_word)


def _is_full_stop(last_word: str, next_word: str) -> bool:
    if _ABBREVIATION.fullmatch(last_word):
        return False
    if _OPENER.match(next_word):
        return True
    if _MAYBE_ABBREVIATION.fullmatch(last_word):
        return False
    return next_word[:1].isalpha() and not next_word[0].islower()


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    unaccented = _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    return unicodedata.normalize("NFC", unaccented).translate(_STROKED_LETTERS)


def _characters_and_pairs(run: str) -> list[str]:
    """Chinese has no spaces to find its words by."""
    pairs = map(str.__add__, run, run[1:])
    return [gram for gram in [*run, *pairs] if gram not in _STOP]


@functools.lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    import Stemmer

    stemmer = Stemmer.Stemmer("english", 0)  # One must not be shared between threads.
    return str(stemmer.stemWord(word))
