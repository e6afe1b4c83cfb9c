"""Whether a remark carries on the subject of the last exchange with the assistant."""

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
        shall might must anything something people thing
        monday tuesday wednesday thursday friday saturday sunday
        什么 怎么 可以 我们 你们 一下 一个 今天 明天 现在 这个 那个 多多 多少 没有 好的""",
    )
)


def shares_subject(text: str, exchange: str) -> bool:
    return not _subjects(text).isdisjoint(_subjects(exchange))


def _subjects(text: str) -> set[str]:
    text = text.lower()
    words = {*_WORD.findall(text), *_HAN_PAIR.findall(text)} - _COMMON
    return {re.sub(r"(?<=...)(?:ing|ed|es|s|e)$", "", word) for word in words}
