"""What code can tell without a model: which words are the owner's own, and which ask to be kept.

Meaning is the model's job. A request counts here only if it cannot be read another way, and
anything less is at most a candidate.
"""

import re

from duoduo.memory import dates, words
from duoduo.starting import lazy_pattern

MAX_STATEMENT = 500
MAX_STATEMENTS = 100  # In one message.
_LONG_MESSAGE = 600

_FENCED = lazy_pattern(r"^ {0,3}(```|~~~).*?(?:^ {0,3}\1|\Z)", re.MULTILINE | re.DOTALL)
_FORWARDED = lazy_pattern(
    r"^\W{0,20}(?:forwarded message|original message|begin forwarded|转发|轉發|轉寄).*",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_BLOCKQUOTE = lazy_pattern(r"^ {0,3}>.*$", re.MULTILINE)
_LONG_QUOTATION = lazy_pattern(r"\"[^\"]{40,4000}\"|“[^“”]{40,4000}”|「[^「」]{20,4000}」")
_INTRODUCED = lazy_pattern(
    r"\b(?:summari[sz]e|translate|proofread|review|read|rewrite|says?|said|wrote|writes|reads"
    r"|sent me|this|following|e-?mail|document|page|text|article|file)\b[^:.!?\n]{0,60}:(?:\s|$)"
    r"|(?:总结|總結|翻译|翻譯|如下|以下|写道|寫道|说|說)[^：:。\n]{0,20}[：:]",
    re.IGNORECASE,
)

_POLITE = (
    r"(?:(?:please|pls|also|and|oh|ok(?:ay)?|hey|hi|btw|now|duoduo|just|no"
    r"|(?:can|could|will) you)\b[\s,]*){0,4}"
)
_POLITE_CHINESE = r"(?:[请請]你?|麻[烦煩]你?|[帮幫]我|你要|多多[，,]?){0,3}"
_AFTER_CUE = r"(?P<pause>[\s:：,，—-]*)"
_REMEMBER = lazy_pattern(
    rf"(?:{_POLITE}remember\b(?P<that> that\b| this(?=:))?"
    rf"|{_POLITE_CHINESE}[记記](?:住|一下|下)){_AFTER_CUE}",
    re.IGNORECASE,
)
_STANDING = lazy_pattern(
    rf"{_POLITE}(?:from now on|from here on)\b"
    r"|[请請]?(?:[从從][现現]在(?:[开開]始|起)|[从從]今(?:以[后後]|往[后後]|天起)"
    r"|[以今][后後][，,]?(?=[都请請]|一律))",
    re.IGNORECASE,
)
_WEAK_CUE = lazy_pattern(
    rf"(?:{_POLITE}(?:(?:keep|bear) in mind|(?:don['’]?t|do not) forget(?= that)|note(?= that|:)"
    r"|going forward|in (?:the )?future(?=,)|merk dir|recuerda|retiens)\b,?"
    r"(?: (?:that|dass|que)\b)?"
    rf"|{_POLITE_CHINESE}(?:[记記]得|[别別]忘了)){_AFTER_CUE}",
    re.IGNORECASE,
)
_QUESTION = lazy_pattern(r"[?？]$|[吗嗎呢]\W*$|怎[么麼样樣]|如何|[为為]什[么麼]")
_POLITE_QUESTION = lazy_pattern(
    r"(?:can|could|will) you (?:please )?remember that\b", re.IGNORECASE
)
_LAUGHTER = lazy_pattern(r"\b(?:(?:ha|he){2,}h?|lol|lmao|jk)\b|哈哈|😂|🤣", re.IGNORECASE)
_THIS_PROJECT = lazy_pattern(
    r"\bthis (?:project|repo|repository|codebase|folder|workspace)\b"
    r"|(?:[这這][个個]?|本)(?:项目|項目|專案|仓库|倉庫)",
    re.IGNORECASE,
)
# What only points at the moment, or back at a shared past.
_PASSING = lazy_pattern(
    r"(?:this|these|that|it|when|how|what|who|where|why|me|if|time|the time)\b|了", re.IGNORECASE
)
_OPENS_CLAUSE = lazy_pattern(
    r"(?:i|my|we|our|the|an?|in|on|at|for|all|every|you (?:should|must))\b", re.IGNORECASE
)
_SUBJECT_THEN_VERB = lazy_pattern(
    r"""(?:(?!(?:[Ii]|we|you|they|he|she|who|when|where|which|that|from|in|at|with|the)\b)
          \S+\ ){1,5}?
        (?:is|are|has|have|should|must|will|can|cannot|[a-z]+n['’]t)\ \S
      | [A-Z]\w+\ (?!was\b)[a-z]+[^\Ws]s\ (?!ago|back)
      | \S+\ (?!was\b)[a-z]+[^\Ws]s\ (?:(?:at|on|every|the|an?|my)\b|\d)""",
    re.VERBOSE,
)
_ABOUT_ME = lazy_pattern(
    r"(?:my|our) .{1,60} (?:is|are) |I(?:['’]m| am) |我.{0,20}(?:是|不|叫|在|喜[欢歡]|[过過]敏)",
    re.IGNORECASE,
)
_FORGET = lazy_pattern(
    r"\b(?:(?<!n't )(?<!not )forget|erase|delete|remove|vergiss|lösch|olvid|borr|oubli|effac"
    r"|esque[cç])|(?<![别別])忘|[删刪]",
    re.IGNORECASE,
)
_NUMBER = lazy_pattern(r"\d+(?:[ .,:/-]\d+)*")
_LIST_MARK = lazy_pattern(r"^\s*(?:[-*•]|\d+[.)])\s+")
_FILLER = lazy_pattern(
    r"^(?:(?:actually|by the way|btw|also|well|oh)\b,? |no, |(?:其实|对了|不对)[，,]?)+",
    re.IGNORECASE,
)

_PREFERENCE = lazy_pattern(
    r"""\bI(?:['’]d|['’]ll|\ would|\ will|\ do)?\ (?:\w+ly\ |much\ |just\ |also\ |simply\ )?
        (?:prefer|favou?r|dislike|hate|detest|despise|loathe|abhor|avoid|refuse|insist|require
          |prioriti[sz]e|value|rather|always|never|only|exclusively|strictly|must|follow|adhere
          |stick|oppose|steer|struggle|thrive|learn\ (?:\w+\ ){0,2}(?:best|better|most|well)
          |(?:love|like|enjoy|adore)\ (?!it\b|that\b|you|how\b|this\b))
      | \bI\ (?:\w+ly\ )?(?:do\ not|don['’]t|cannot|can['’]t|won['’]t|will\ not|no\ longer)
        \ (?:\w+ly\ )?
        (?:like|enjoy|want|eat|drink|use|wear|buy|stand|tolerate|care|consume|play|watch
          |have\ (?:any|an)\ |handle|do\b
          |drive|own|support|trust|consider|purchase|participate|engage|visit|travel|afford|learn)
      | \bI(?:['’]m|\ am)\ (?:\w+ly\ |very\ |a\ |an\ |quite\ |strict\ ){0,2}
        (?:allergic|intolerant|vegan|vegetarian|pescatarian|averse|opposed|against|afraid|sensitive
          |committed|uncomfortable|uninterested|only|lactose|gluten|diabetic|prone|unable
          |\w+\ learner|not\ (?:\w+\ ){0,2}(?:interested|fan|into|comfortable|willing|keen|fond))
      | \bI(?:['’]ve|\ have)\ (?:[\w-]+\ ){0,4}
        (?:allerg|aversion|intoleran|preference|dislike|phobia|fear|sensitiv|no\ interest|distaste
          |disease|condition)
      | \bI\ (?:\w+ly\ )?(?:find\ .{3,80}\ (?:too|boring|distracting|unappealing|annoying
            |overwhelming|tedious|ineffective)
          |get\ (?:\w+\ )?(?:motion|sea|car)\ ?sick|(?:need|want)\ to\ avoid|try\ to\ avoid)
      | \bmy\ (?:favou?rite|preferred|preference)\b | \bcall\ me\b(?!\ (?:at|when|if|back|later))
      | ^(?:please\ )?(?:always|never(?!\ mind))\ \w+
      | 我(?:[个個]人|一直|比[较較]|特[别別]|非常|很|最|更|真的|也|[还還]是|平[时時])*
        (?:不?喜[欢歡]|偏好|偏[爱愛]|[讨討][厌厭]|不[爱愛吃喝用]|不想要|[从從][来來]?不
          |只[吃喝用买買]|[习習][惯慣]|[宁寧][愿願]|受不了|吃素|不能吃)
      | 我[对對].{1,12}(?:[过過]敏|[没沒][兴興]趣|不感[兴興]趣) | 叫我.
      | ^[请請]?(?:[总總]是|永[远遠]|千[万萬][别別]|不要再|一律|[以今][后後].{0,12}[都别別不])""",
    re.IGNORECASE | re.VERBOSE,
)
_CORRECTION = lazy_pattern(
    r"""^(?:no|nope|wrong|actually)\b[,.!—:-]*\ (?:\S+\ ){0,8}
        (?:not|instead|should|use|meant|rather)\b
      | \b(?:that['’]?s|that\ is|you['’]re|you\ are|this\ is)
        \ (?:wrong|incorrect|not\ (?:right|correct|what))
      | \bI\ (?:told|asked)\ you\b | \bI\ (?:said|meant)\ .{1,60}\bnot\b
      | \byou\ should(?:n['’]t|\ not)?\ have\b
      | ^(?:please\ )?
        (?:stop\ \w+ing|(?:don['’]t|do\ not)\ (?!worry|forget|give\ up|hesitate|be\b|let\b)\w+)
      | ^(?:please\ )?use\ .{1,40}\b(?:not|instead\ of|rather\ than)\b
      | ^(?:不[对對]|[错錯]了|不是[这這][样樣]) | 你[弄搞说說记記][错錯]了
      | 不是.{1,20}(?:而是|[，,]是) | 我[说說](?:[过過]|的是) | ^(?:[请請]?不要|[别別]再)""",
    re.IGNORECASE | re.VERBOSE,
)
_NEGATION = lazy_pattern(r"\b(?:not|no|never|dislike|hate|avoid)\b|n't|[不别別没沒]|[讨討][厌厭]")


def first_hand(text: str) -> str:
    """A message without what it only passes on: code, quotations, forwards and introduced text."""
    return _LONG_QUOTATION.sub("\n", _with_inline_quotations(text))


def requests(text: str) -> list[str]:
    """The owner's sentences that open like a request to remember, with any quotation in them."""
    return [part for part in words.sentences(_with_inline_quotations(text)) if _has_cue(part)]


def explicit(text: str) -> list[str]:
    """What the owner unmistakably asked duoduo to keep, whole and word for word."""
    text = text.strip()
    if text.lower().startswith("/remember"):
        return _items(text[len("/remember") :].lstrip(" :"))
    own = _with_inline_quotations(text)
    cue = _REMEMBER.match(own)
    if cue and re.match(r" *[:：]\s*\n", cue["pause"]):
        return _items(own[cue.end() :].split("\n\n")[0])
    parts = words.sentences(own)
    if len(text) > _LONG_MESSAGE:  # Deep in it, such words are more likely pasted than meant.
        parts = parts[:1]
    return [fact for fact in map(_requested, parts) if fact and fact in text]


def candidates(text: str) -> list[str]:
    """What sounds like a request, a preference or a correction. Much of it is none of them."""
    text = text[:4000]
    found = [_doubtful(part) for part in requests(text) if not _requested(part)]
    for part in words.sentences(first_hand(text)):
        if not _has_cue(part) and _sounds_lasting(part):
            found.append(part)
    return [each for each in found if 0 < len(each) <= MAX_STATEMENT and each in text]


def is_whole_sentence(text: str, message: str) -> bool:
    """Whether a text is one of the owner's sentences. A fragment can drop a "never"."""
    said = [*words.sentences(first_hand(message)), *requests(message)]
    forms = [form for part in said for form in (part, _without_cue(part), _FILLER.sub("", part))]
    return words.bare(text) in map(words.bare, forms)


def is_correction(text: str) -> bool:
    return any(_CORRECTION.search(sentence) for sentence in words.sentences(text))


def is_about_this_project(text: str) -> bool:
    return bool(_THIS_PROJECT.search(text))


def asks_to_forget(text: str) -> bool:
    return bool(_FORGET.search(text))


def repeats(one: str, other: str) -> bool:
    """Whether two sentences say the same. Opposites share most words, so negation must agree."""
    if words.overlap(one, other) < 0.7 or _is_negative(one) != _is_negative(other):
        return False
    # "Tea to coffee" and "coffee to tea" differ only in their order.
    return _shared_terms(one, other) == _shared_terms(other, one)


def without_numbers(text: str) -> str:
    return _NUMBER.sub("0", words.bare(text))


def differs_by_a_number(new: str, old: str) -> bool:
    """Whether one number is all that differs. With two, one of them may say which is meant."""
    if dates.stamp_of(new) != dates.stamp_of(old):
        return False
    new = words.bare(new)
    old = words.bare(old)
    if _NUMBER.split(new) != _NUMBER.split(old):
        return False
    pairs = zip(_NUMBER.findall(new), _NUMBER.findall(old), strict=True)
    return sum(one != other for one, other in pairs) == 1


def _with_inline_quotations(text: str) -> str:
    for pattern in (_FENCED, _FORWARDED, _BLOCKQUOTE):
        text = pattern.sub("\n", text)
    for introduction in _INTRODUCED.finditer(text):
        lead_in = text[max(0, introduction.start() - 200) : introduction.end()]
        sentence = words.sentences(lead_in)[-1]
        if not _has_cue(sentence) and not _CORRECTION.search(sentence):
            return text[: introduction.end()]
    return text


def _has_cue(sentence: str) -> bool:
    return any(cue.match(sentence) for cue in (_REMEMBER, _STANDING, _WEAK_CUE))


def _without_cue(sentence: str) -> str:
    cue = _REMEMBER.match(sentence) or _WEAK_CUE.match(sentence)
    return sentence[cue.end() :].rstrip("?") if cue else sentence


def _is_serious(sentence: str) -> bool:
    is_question = _QUESTION.search(sentence) and not _POLITE_QUESTION.match(sentence)
    return not is_question and not _LAUGHTER.search(sentence)


def _requested(sentence: str) -> str:
    if not _is_serious(sentence):
        return ""
    standing = _STANDING.match(sentence)
    if standing:
        return sentence if words.terms(sentence[standing.end() :]) else ""
    cue = _REMEMBER.match(sentence)
    fact = _without_cue(sentence)
    return fact if cue and words.terms(fact) and _states_a_fact(cue, fact) else ""


def _states_a_fact(cue: re.Match[str], fact: str) -> bool:
    """After "remember that" may also come a thing recalled, as in "that time we got lost"."""
    if re.search("[:：]", cue["pause"]) or _THIS_PROJECT.match(fact):
        return True
    if _PASSING.match(fact):
        return False
    if cue["that"]:
        return bool(_OPENS_CLAUSE.match(fact) or _SUBJECT_THEN_VERB.match(fact))
    return bool(_ABOUT_ME.match(fact))


def _doubtful(sentence: str) -> str:
    fact = _without_cue(sentence)
    if not _is_serious(sentence) or _PASSING.match(fact) or not words.terms(fact):
        return ""
    return sentence if fact.lower().startswith("to ") else fact


def _sounds_lasting(sentence: str) -> bool:
    if sentence.endswith(("?", "？")):
        return False
    return bool(_PREFERENCE.search(sentence) or _CORRECTION.search(sentence))


def _is_negative(text: str) -> bool:
    return bool(_NEGATION.search(words.plain(text)))


def _shared_terms(text: str, other: str) -> list[str]:
    return [term for term in dict.fromkeys(words.terms(text)) if term in words.term_set(other)]


def _items(text: str) -> list[str]:
    items = (_LIST_MARK.sub("", row).strip() for row in text.split("\n"))
    return list(filter(None, items))
