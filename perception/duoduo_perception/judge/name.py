"""Finding the assistant's name in a transcript that may have misheard it."""

import functools
import re
import unicodedata

import opencc

from duoduo_perception.judge import mishearing

Sounds = dict[str, str]  # Each spelling of the name, and the key of its sound.
ALIKE = 0.75  # One sound in four may differ from the name's.
_PUNCTUATION = str.maketrans("、:;—–…。!“”「」@~^=*-‘’", ',,,,,,..""""      \'\'')
_EVERYDAY = set(
    re.findall(
        r"\w+",
        """to too two the that though today it at out i you we he
        how who what why where are our your hey hi yeah uh good""",
    )
)
_OPEN_A_REMARK = {"dude", "dunno", "doctor", "doubtful"}  # These are not far from the default name.
# The default name in Chinese, with its homophones, outside the idioms that contain the same
# syllables.
_HAN = re.compile(
    r"(?<![拼许好很一花云])"
    r"(?:[多哆朵躲剁咄夺堕舵垛]{2}|嘟嘟|豆豆|兜兜|都都|度度|杜杜|逗逗|多都|都多)"
    r"(?!关照|指教|益善|少少|包涵|保重|支持|逼人|藏藏|白云|练习|交流|照顾|原谅"
    r"|海涵|捧场|担待|努力|合作|沟通|配合)"
)


def is_default(name: str) -> bool:
    return name == "多多" or name.lower().replace(" ", "") == "duoduo"


def marked(text: str, name: str, notes: str) -> str:
    """Lower-case text with plain punctuation.

    `@` is the name, `~` a word like it, `=` everyday words that it is known to be misheard as, and
    `^` starts any other name.
    """
    text = unicodedata.normalize("NFKC", text.replace("...", ",")).translate(_PUNCTUATION)
    text = _simplified(text)
    name = _simplified(name)
    notes = _simplified(notes)
    if is_default(name):
        text = _HAN.sub(" @ ", text)
    taught = set(mishearing.taught(notes, name))
    everyday = set(filter(mishearing.is_everyday, taught))
    spellings = {name, *(taught - everyday)}
    if name == "多多":
        spellings.add("duoduo")
    text = _mark_spellings(text, spellings, "@")
    text = _mark_sounds(text, spellings)
    text = _mark_spellings(text, everyday, "=")
    return _tidied(_mark_other_names(text))


def _simplified(text: str) -> str:
    """The cues are in Simplified Chinese, and some transcribers write Traditional."""
    return re.sub("[一-鿿]+", lambda run: str(_converter().convert(run[0])), text)


@functools.cache
def _converter() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


def _mark_spellings(text: str, spellings: set[str], mark: str) -> str:
    """Whisper punctuates the same sounds differently each time."""
    for spelling in sorted(spellings, key=len, reverse=True):
        words = r"[ ,.]+".join(map(re.escape, re.findall(r"[\w']+", spelling) or [spelling]))
        text = re.sub(rf"(?i)(?<![a-z]){words}(?![a-z])", f" {mark} ", text)
    return text


def _mark_sounds(text: str, spellings: set[str]) -> str:
    sounds = {
        spelling.lower(): mishearing.sound(spelling)
        for spelling in spellings
        if spelling.isascii() and mishearing.sound(spelling)
    }
    for size in (4, 3, 2, 1):
        text = _mark_runs(text, size, sounds)
    return text


def _mark_other_names(text: str) -> str:
    return re.sub(r"(?<=[\w,] )(?=[A-Z][a-z])", "^", " ".join(text.split())).lower()


def _tidied(text: str) -> str:
    text = re.sub(r"\b(?:u+[hm]+|erm?|hm+)\b[,.]?|^[嗯呃额]+[,.]?", "", text)  # Fillers.
    text = re.sub(r"@(?:[ ,]*@)+", "@", text)
    text = re.sub(r" *([,.?]) *", r"\1 ", text)
    text = re.sub(
        r"^\W*(?:a|ay|hay|he|hei|eh),? +(?=@)", "hey ", text
    )  # The greeting is misheard too.
    return " ".join(text.replace("@ '", "@'").split()).strip(' ,"')


def _mark_runs(text: str, size: int, sounds: Sounds) -> str:
    """Replace each run of this many words that sounds like the name."""
    words = list(re.finditer(r"[A-Za-z]+", text))
    for start in range(len(words) - size, -1, -1):
        first = words[start].start()
        last = words[start + size - 1].end()
        mark = _mark_for(text, first, last, sounds)
        if mark:
            text = text[:first] + mark.ljust(last - first) + text[last:]
    return text


def _mark_for(text: str, first: int, last: int, sounds: Sounds) -> str:
    run = text[first:last]
    if not _could_be_name(run):
        return ""
    if _sounds_the_same(run, sounds):
        return "@"
    if _is_set_off(text, first, last) and _sounds_alike(run, sounds):
        return "~"
    return ""


def _could_be_name(run: str) -> bool:
    if not re.fullmatch(r"[A-Za-z]+(?:,? +[A-Za-z]+)*", run):
        return False
    return _EVERYDAY.isdisjoint(re.findall(r"\w+", run.lower()))


def _sounds_the_same(run: str, sounds: Sounds) -> bool:
    without_stutter = re.sub(r"^(..)\1+$", r"\1\1", mishearing.sound(run))
    return without_stutter in sounds.values() and not re.search(r"(?i)^a | a$", run)


def _sounds_alike(run: str, sounds: Sounds) -> bool:
    if " " in run or len(run) <= 2 or run.lower() in _OPEN_A_REMARK:
        return False
    is_clipped = any(spelling.startswith(run.lower()) for spelling in sounds)
    return is_clipped or any(_is_slurred(run, sound) for sound in sounds.values())


def _is_slurred(word: str, sound: str) -> bool:
    heard = mishearing.sound(word)
    return _syllables(heard) == _syllables(sound) and mishearing.likeness(heard, sound) >= ALIKE


def _syllables(sound: str) -> int:
    return len(re.findall("[ao]", sound))


def _is_set_off(text: str, first: int, last: int) -> bool:
    """Whether the words stand where a name would: before a comma, or apart from a question."""
    before = text[:first].rstrip().lower()
    if text.startswith("?", last) and not before[-1:].isalpha():
        return True
    return text.startswith(",", last) or before.endswith("hey")
