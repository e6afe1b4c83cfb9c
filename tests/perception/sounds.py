"""The real models, installed once for all runs, and people played by Piper voices."""

import functools
from pathlib import Path

import numpy as np
import soundfile
import soxr

from duoduo_perception.models import VOICES, Models

ADA = "en_GB-cori-high"
BO = "en_US-john-medium"
OWN = VOICES["en"]
RATE = 16_000
KEPT = {"ALADUO_HOME": str(Path(__file__).parents[2] / ".pytest_cache" / "speech")}


@functools.cache
def installed():
    from duoduo_perception.install import install

    install(Models(KEPT), [ADA, BO, OWN], lambda text: None)
    return Models(KEPT)


def furnish(home):
    """Give a home the models. Each is a link, so a test can swap one for a damaged copy."""
    models = Models({"ALADUO_HOME": str(home)})
    models.folder.mkdir(parents=True)
    for path in installed().folder.glob("*.*"):
        (models.folder / path.name).symlink_to(path)
    return models


def truncate(model, target=None):
    content = model.read_bytes()
    target = target or model
    target.unlink(missing_ok=True)
    target.write_bytes(content[: len(content) // 2])
    return target


@functools.cache
def _voice(name):
    from piper import PiperVoice

    return PiperVoice.load(installed().voice(name))


@functools.cache
def said(voice, text):
    """With its noise switched off, Piper gives the same sound each time."""
    from piper import SynthesisConfig

    chunks = list(_voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0)))
    return soxr.resample(
        np.concatenate([chunk.audio_float_array for chunk in chunks]) / 2,
        chunks[0].sample_rate,
        RATE,
    )


def talk(*turns, pause=1.5):
    quiet = np.zeros(int(pause * RATE), np.float32)
    return np.concatenate([quiet, *(part for turn in turns for part in (said(*turn), quiet))])


def saved(path, samples, rate=RATE, channels=1, **options):
    soundfile.write(
        path, np.tile(soxr.resample(samples, RATE, rate)[:, None], channels), rate, **options
    )
    return path
