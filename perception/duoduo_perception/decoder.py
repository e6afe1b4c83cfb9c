"""Whisper's decoder, a step at a time, over the sound that whisper.cpp has just encoded.

A step costs a hundredth of a second reading. pywhispercpp binds these calls, but hands back only
the first of the logits, so they are made on the same library through ctypes.
"""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from duoduo_perception.audio import Floats


class Decoder:
    def __init__(self, binding: Any, context: object, threads: int) -> None:
        self._library = ctypes.CDLL(binding.__file__)
        self._library.whisper_get_logits.restype = ctypes.POINTER(ctypes.c_float)
        self._library.whisper_token_to_str.restype = ctypes.c_char_p
        self._context = _pointer_in(context)
        self._threads = threads
        self._size = self._number("n_vocab")
        self.end = self._number("token_eot")

    def tokens(self, text: str) -> list[int]:
        encoded = text.encode()
        found = (ctypes.c_int * len(encoded))()
        count = self._number("tokenize", encoded, found, len(encoded))
        return list(found[:count])

    def text(self, tokens: Sequence[int]) -> str:
        pieces = (self._library.whisper_token_to_str(self._context, token) for token in tokens)
        return b"".join(pieces).decode(errors="replace")

    def opening(self, prompt: str) -> list[int]:
        """What stands before a transcript, in the language of the last reading."""
        tokens = [self._number("token_prev"), *self.tokens(prompt), self._number("token_sot")]
        if self._number("is_multilingual"):
            language = self._number("token_lang", self._number("full_lang_id"))
            tokens += [language, self._number("token_transcribe")]
        return [*tokens, self._number("token_not")]

    def chances(self, tokens: Sequence[int], kept: int) -> Floats:
        """Of each token coming next, after `kept` tokens of the earlier steps and then these."""
        given = (ctypes.c_int * len(tokens))(*tokens)
        self._number("decode", given, len(tokens), kept, self._threads)
        pointer = self._library.whisper_get_logits(self._context)
        logits = np.ctypeslib.as_array(pointer, (len(tokens), self._size))[-1, : self.end + 1]
        odds: Floats = np.exp(logits - logits.max())
        odds /= odds.sum()
        return odds

    def encode_again(self) -> None:
        self._number("encode", 0, self._threads)

    def _number(self, function: str, *arguments: object) -> int:
        return int(getattr(self._library, f"whisper_{function}")(self._context, *arguments))


def _pointer_in(context: object) -> ctypes.c_void_p:
    """A pybind11 object points to its C++ value, which holds only whisper.cpp's pointer."""
    value = ctypes.c_size_t.from_address(id(context) + object.__basicsize__).value
    return ctypes.c_void_p(ctypes.c_size_t.from_address(value).value)
