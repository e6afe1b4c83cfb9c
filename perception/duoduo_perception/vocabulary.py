"""Whisper's tokens: pieces of text, and after them the marks that open and close a transcript."""

import re
from collections.abc import Sequence

# In the order of their tokens.
LANGUAGES: list[str] = re.findall(
    r"\w+",
    """en zh de es ru ko fr ja pt tr pl ca nl ar sv it id hi fi vi he uk el ms cs ro da hu ta no th
    ur hr bg lt la mi ml cy sk te fa lv bn sr az sl kn et mk br eu is hy ne mn bs kk sq sw gl mr pa
    si km sn yo so af oc ka be tg sd gu am yi lo uz fo ht ps tk nn mt sa lb my bo tl mg as tt haw ln
    ha ba jw su yue""",
)
_ENGLISH_ONLY_SIZE = 51864
_WORD = re.compile(r"'(?:[stmd]|re|ve|ll)| ?[^\W\d]+| ?\d+| ?[^\w\s]+|\s")


class Vocabulary:
    def __init__(self, pieces: list[bytes], size: int) -> None:
        self.is_multilingual = size > _ENGLISH_ONLY_SIZE
        self.end = 50257 if self.is_multilingual else 50256
        self.start = self.end + 1
        self._pieces = pieces[: self.end]
        self._numbers = {piece: number for number, piece in enumerate(self._pieces)}
        # The last 1,501 tokens are times. The other marks are counted back from them.
        self._no_times = size - 1502
        self._earlier_text = self._no_times - 2
        self._transcribe = self._no_times - 4
        language_tokens = range(self.start + 1, self._transcribe - 1)
        self.languages = dict(zip(LANGUAGES, language_tokens, strict=False))

    def opening(self, language: str, prompt: str) -> list[int]:
        """What stands before a transcript."""
        tokens = [self._earlier_text, *self.tokens(prompt)] if prompt else []
        tokens.append(self.start)
        if self.is_multilingual:
            tokens += [self.languages[language], self._transcribe]
        return [*tokens, self._no_times]

    def tokens(self, text: str) -> list[int]:
        return [token for word in _WORD.findall(text) for token in self._spelt(word.encode())]

    def text(self, tokens: Sequence[int]) -> str:
        return b"".join(self._pieces[token] for token in tokens).decode(errors="replace")

    def _spelt(self, word: bytes) -> list[int]:
        """With the longest pieces that fit. Every single byte is one."""
        tokens = []
        while word:
            size = next(size for size in range(len(word), 0, -1) if word[:size] in self._numbers)
            tokens.append(self._numbers[word[:size]])
            word = word[size:]
        return tokens
