import random
import re
import struct

import gguf
import numpy as np
import pytest
from tests.perception.sounds import BO, installed, said

from duoduo_perception import audio
from duoduo_perception.ggml import MAGIC, ModelFile
from duoduo_perception.vocabulary import Vocabulary
from duoduo_perception.whisper import Whisper

pytestmark = pytest.mark.heavy
SENTENCE = "The train leaves in the morning."


@pytest.fixture(scope="module")
def whisper():
    return Whisper(installed().whisper)


@pytest.fixture(scope="module")
def vocabulary():
    file = ModelFile(installed().whisper)
    return Vocabulary(file.vocabulary, file.header.tokens)


def spoken(text):
    return audio.to_pcm(np.pad(said(BO, text), 4000))


def ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def saved_as(kind, path):
    """The installed model, with its matrices in another of ggml's types."""
    model = ModelFile(installed().whisper)
    with path.open("wb") as file:
        file.write(ints(MAGIC, *model.header, *model.mel_filters.shape))
        file.write(model.mel_filters.tobytes() + ints(len(model.vocabulary)))
        file.writelines(ints(len(piece)) + piece for piece in model.vocabulary)
        for name, tensor in model.tensors.items():
            wanted = kind if tensor.kind == gguf.GGMLQuantizationType.Q8_0 else tensor.kind
            file.write(ints(len(tensor.shape), len(name), wanted, *tensor.shape[::-1]))
            file.write(name.encode() + gguf.quantize(tensor.floats(), wanted).tobytes())
    return path


@pytest.mark.parametrize("text", ["Yes.", "No thanks.", SENTENCE])
def test_a_short_line_is_written_once_and_whole(whisper, text):
    assert whisper(spoken(text), "en").decode().rstrip(".") == text.rstrip(".")


def test_the_language_is_detected(whisper):
    assert whisper(spoken(SENTENCE), "auto").decode() == SENTENCE


@pytest.mark.parametrize("question", ["do we have milk", "do I need a coat"])
def test_the_name_does_not_swallow_the_start_of_a_question(whisper, question):
    heard = whisper(spoken(f"Doo-oh doo-oh, {question}?"), "en", "duoduo").decode()
    words = re.findall(r"\w+", heard.lower())  # The punctuation differs between processors.
    assert words[:4] == ["duoduo", *question.lower().split()[:3]]


@pytest.mark.parametrize("samples", [160, 2000, 40_000])
def test_hiss_of_any_length_holds_no_name(whisper, samples):
    hiss = np.random.default_rng(0).normal(0, 0.01, samples)
    assert b"Duo" not in whisper(audio.to_pcm(hiss), "en", "duoduo")


@pytest.mark.parametrize("kind", ["F16", "Q5_1"])
def test_the_first_releases_model_and_an_owners_own_are_read(tmp_path, kind):
    model = saved_as(gguf.GGMLQuantizationType[kind], tmp_path / "own.bin")
    assert Whisper(model)(spoken(SENTENCE), "en").decode() == SENTENCE


def test_a_transcript_opens_with_the_tokens_that_whisper_was_trained_on(vocabulary):
    assert vocabulary.opening("zh", "") == [50258, 50260, 50359, 50363]
    assert vocabulary.opening("su", " Duo") == [50361, 46123, 50258, 50357, 50359, 50363]


def test_any_text_is_spelt_in_tokens_and_back(vocabulary):
    chance = random.Random(1)
    for _ in range(200):
        text = "".join(chance.choices("ab Z'_9,.\n多é😀", k=chance.randrange(30)))
        assert vocabulary.text(vocabulary.tokens(text)) == text
