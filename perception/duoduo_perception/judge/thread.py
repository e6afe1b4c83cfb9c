"""What a remark has from the last exchange with the assistant, and what it brings from elsewhere.

The texts are marked, as in `name.marked`.
"""

import re

_WORD = re.compile(r"[a-z]{3,}|\d+")
_HAN_PAIR = re.compile(r"(?=([一-鿿]{2}))")
# Words that any two sentences may share.
_COMMON = set(
    re.findall(
        r"\w+",
        """the and but for not you your are was were has have had can could will would should
        what when where who which why how that this these those there here they them their she her
        him his its our with from about into over out off than then too very just some any all
        one get got going make take like want need know think tell say said please thanks okay
        yes now today tonight tomorrow time does did don didn isn been more much many also still
        good well let put see come after before back around only really right duoduo
        shall might must anything something people thing long else other ever never
        monday tuesday wednesday thursday friday saturday sunday
        什么 怎么 可以 我们 你们 一下 一个 今天 明天 现在 这个 那个 多多 多少 没有 好的""",
    )
)

# Words that pick a thing out of what was said, or that everyone can place, as in "the other one".
_SELF_EXPLAINING = (
    r"\^|\d|(?:\w{3,}est|best|worst|most|least|first|second|third|last|next|other|same|ones?"
    r"|(?:earli|lat|cheap|short|long|bigg|small)er|morning|afternoon|evening|night|day|week"
    r"|weekend|month|year|summer|winter|spring|autumn|world|weather|forecast|temperature"
    r"|\w+ (?:of|between) (?:an? )?\^)\b"
)
_DEFINITE = re.compile(rf"\b(?:the|my|our) (?!{_SELF_EXPLAINING})([\w']+(?: [\w']+)?)")
_NAMED_SUBJECT = re.compile(
    r"(?:^|[,.?] |\b(?:where|when|why|what time) ?)(?:'s|is|was|has|did|does|can|will) \^(\w+)"
)
_ACQUAINTANCE = re.compile(
    r"\^(?:miss|mrs?|ms|aunt(?:ie|y)?|uncle|coach)\.? \^(\w+)"
    r"|\b(?:at|to|from) \^(\w+)'s(?! \^?\w)"
)


def brings_a_stranger(text: str, exchange: str) -> bool:
    """Whether it takes for granted a thing or a person that the assistant was never told of."""
    phrases = _DEFINITE.findall(text) + _NAMED_SUBJECT.findall(text)
    return not all(shares_subject(phrase, exchange) for phrase in phrases)


def brings_an_acquaintance(text: str, exchange: str) -> bool:
    """Whether it names someone as only those who know them would: "Miss Patel", "at Kirsty's"."""
    names = ["".join(groups) for groups in _ACQUAINTANCE.findall(text)]
    return not all(shares_subject(name, exchange) for name in names)


def shares_subject(text: str, exchange: str) -> bool:
    return not _subjects(text).isdisjoint(_subjects(exchange))


def _subjects(text: str) -> set[str]:
    words = {*_WORD.findall(text), *_HAN_PAIR.findall(text)} - _COMMON
    return {re.sub(r"(?<=...)(?:ing|ed|es|s|e)$", "", word) for word in words}
