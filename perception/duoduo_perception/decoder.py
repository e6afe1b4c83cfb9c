"""Whisper, a step at a time. A sound is encoded once, and can then be read in several ways."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from duoduo_perception import transformer
from duoduo_perception.audio import RATE, Floats
from duoduo_perception.ggml import ModelFile
from duoduo_perception.graph import Array
from duoduo_perception.vocabulary import Vocabulary

STEP = 320  # Samples, which is 20 ms.
# Whisper was trained on 1,500 steps, filled up with silence. It loops or stops early without that
# silence, and most of its time would go on it. So a few steps, spread over it, stand for the rest.
SILENT_STEPS = 48


class Sound(NamedTuple):
    memory: list[Floats]
    bias: Floats  # A step that stands for many draws the attention of them all.


class Draft(NamedTuple):
    """Some tokens, as the decoder has read them."""

    memory: list[Floats]
    logits: Floats  # Of the token that comes next.


class Reading(NamedTuple):
    text: str
    end_chance: float  # Zero if it was stopped.


class Model:
    def __init__(self, path: Path, threads: int) -> None:
        file = ModelFile(path)
        self.header = file.header
        self.vocabulary = Vocabulary(file.vocabulary, file.header.tokens)
        self._filters = file.mel_filters
        self._embeddings = file.tensors["decoder.token_embedding.weight"]
        self._encoder = transformer.encoder(file, threads)
        self._decoder = transformer.decoder(file, threads)

    def encode(self, samples: Floats, spare_steps: int) -> Sound:
        positions, bias = _window(len(samples) // STEP + spare_steps, self.header.sound_steps)
        spectrogram = self._spectrogram(samples, len(positions))
        return Sound(self._encoder(spectrogram[None], positions, _for_each(positions, bias)), bias)

    def begin(self, sound: Sound, tokens: Sequence[int]) -> Draft:
        return self._step(sound, [part[:, :, :0] for part in sound.memory], tokens)

    def extend(self, sound: Sound, draft: Draft, token: int) -> Draft:
        return self._step(sound, draft.memory, [token])

    def language_of(self, sound: Sound) -> str:
        if not self.vocabulary.is_multilingual:
            return "en"
        logits = self.begin(sound, [self.vocabulary.start]).logits
        languages = self.vocabulary.languages
        return max(languages, key=lambda code: float(logits[languages[code]]))

    def _step(self, sound: Sound, memory: list[Floats], tokens: Sequence[int]) -> Draft:
        positions = _length(memory) + np.arange(len(tokens))
        embedded = self._embeddings.rows(tokens)[None]
        bias = _for_each(positions, sound.bias)
        logits, *longer = self._decoder(embedded, positions, bias, *sound.memory, *memory)
        return Draft(longer, logits[0])

    def _spectrogram(self, samples: Floats, steps: int) -> Floats:
        """Two frames a step, on the logarithmic scale that Whisper was trained on."""
        filled = np.pad(samples, (0, steps * STEP))[: steps * STEP - 1]
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(filled, 200, "reflect"), 400)
        power = np.abs(np.fft.rfft(frames[::160] * np.hanning(401)[:400])) ** 2
        levels = np.log10(np.maximum(self._filters @ power.T, 1e-10))
        scaled: Floats = (np.maximum(levels, levels.max() - 8) / 4 + 1).astype(np.float32)
        return scaled


class Decoder:
    """The readings of one sound, in one language."""

    def __init__(self, model: Model, samples: Floats, language: str, spare_steps: int) -> None:
        self._model = model
        self._sound = model.encode(samples, spare_steps)
        self.vocabulary = model.vocabulary
        self.seconds = len(samples) / RATE
        self.language = language
        if language not in self.vocabulary.languages:  # Such as `auto`.
            self.language = model.language_of(self._sound)

    def begin(self, prompt: str = "", written: str = "") -> Draft:
        """The prompt is taken for what was said before the sound."""
        tokens = self.vocabulary.opening(self.language, prompt) + self.vocabulary.tokens(written)
        return self._model.begin(self._sound, tokens[-self._model.header.text_steps // 2 :])

    def extend(self, draft: Draft, token: int) -> Draft:
        return self._model.extend(self._sound, draft, token)

    def chances(self, draft: Draft) -> Floats:
        """Of each piece of text, or the end, coming next."""
        logits = draft.logits[: self.vocabulary.end + 1]
        odds: Floats = np.exp(logits - logits.max())
        odds /= odds.sum()
        return odds

    def rest(self, draft: Draft, most_tokens: int) -> Reading:
        """The likeliest token each time, up to the end."""
        room = self._model.header.text_steps - _length(draft.memory)
        found: list[int] = []
        while len(found) < min(most_tokens, room):
            token = int(draft.logits[: self.vocabulary.end + 1].argmax())
            if token == self.vocabulary.end:
                return Reading(self.vocabulary.text(found), float(self.chances(draft)[token]))
            found.append(token)
            draft = self.extend(draft, token)
        return Reading(self.vocabulary.text(found), 0)


def _window(wanted: int, whole: int) -> tuple[Array, Floats]:
    """The positions of the steps to encode, and the logarithm of how many each stands for."""
    kept = min(wanted, whole - SILENT_STEPS)
    share = (whole - kept) / SILENT_STEPS
    silent = kept + share * (np.arange(SILENT_STEPS) + 0.5)
    positions = np.concatenate([np.arange(kept), silent.astype(np.int64)])
    counts = np.concatenate([np.ones(kept), np.full(SILENT_STEPS, share)])
    return positions, np.log(counts).astype(np.float32)


def _for_each(positions: Array, bias: Floats) -> Floats:
    return np.tile(bias, (1, 1, len(positions), 1))


def _length(memory: list[Floats]) -> int:
    return int(memory[0].shape[2])
