import random
from itertools import repeat

import numpy as np
import pytest

from duoduo_perception import audio, echo, presence
from duoduo_perception.badges import AVERAGE, UNSURE, Badges, change_of_speaker, unit
from duoduo_perception.presence import FRAME_BYTES, Cutter, Stretch
from duoduo_perception.transcripts import tidy


def voice(*axes, windows=8):
    """A unit print that differs from the average voice in this direction."""
    away = unit(np.pad(np.array(axes, np.float32), (0, 256 - len(axes))))
    along = away @ AVERAGE
    distance = np.sqrt(along**2 + 1 - AVERAGE @ AVERAGE) - along
    return np.tile(AVERAGE + distance * away, (windows, 1))


@pytest.mark.parametrize("seed", range(20))
def test_stretches_are_bounded_in_order_and_hold_the_sound_of_their_own_time(seed):
    chance = random.Random(seed)
    cutter = Cutter(random.Random(seed).choice([0.2, 0.7, 5]))
    scores = []
    for _ in range(30):
        scores.extend(repeat(chance.choice([0.0, 0.9]), chance.choice([6, 30, 700])))
    frames = [number.to_bytes(4) * (FRAME_BYTES // 4) for number in range(len(scores))]
    found = [each for each in [*map(cutter.add, frames, scores), cutter.finish()] if each]
    covered = [each.first + n for each in found for n in range(len(each.scores))]
    assert covered == sorted(set(covered))
    assert {n for n, score in enumerate(scores) if score} <= set(covered)
    assert b"".join(each.pcm for each in found) == b"".join(frames[n] for n in covered)
    assert all(each.end - each.start < 21 for each in found)
    assert all(max(each.scores) >= presence.ON for each in found)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16_000, 2), (44_100, 2), (48_000, 1)])
def test_any_rate_and_channels_give_the_same_tone_however_the_bytes_are_cut(rate, channels):
    tone = np.repeat(np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate) / 2, channels)
    pcm = audio.to_pcm(tone)
    converter = audio.Converter(rate, channels)
    second = audio.to_floats(
        b"".join(converter.convert(pcm[n : n + 777]) for n in range(0, len(pcm), 777))
    )[:16_000]
    assert np.abs(np.fft.rfft(second)).argmax() == 440


def test_a_voice_keeps_its_badge_across_a_restart_and_doubt_is_not_a_guess():
    badges = Badges()
    assert [badges.assign(each, 5) for each in (voice(1, 0), voice(0.4, 0.9), voice(1, 0.1))] == [
        "V1",
        "V2",
        "V1",
    ]
    badges = Badges.from_json(badges.to_json())
    assert badges.assign(voice(0.4, 0.9), 5) == "V2"
    assert badges.assign(voice(1.4, 0.92), 5) == UNSURE, "as like one as the other"
    assert badges.assign(voice(1, 0), 0.5) == UNSURE, "too short"
    assert badges.assign(np.concatenate([voice(0, 0, 1), -voice(0, 0, 0, 1)]), 9) == UNSURE, (
        "several at once"
    )
    assert list(badges.voices) == ["V1", "V2"]


def test_a_voice_that_resembles_a_known_one_gets_its_own_badge_and_never_that_one():
    badges = Badges()
    assert [badges.assign(each, 9) for each in (voice(1), *[voice(0.66, 0.75)] * 3)] == [
        "V1",
        UNSURE,
        "V2",
        "V2",
    ]


def test_a_few_odd_words_from_a_known_voice_earn_no_second_badge():
    badges = Badges()
    badges.assign(voice(1), 9)
    assert [badges.assign(voice(0.55, 0.83), 1.6) for _ in range(3)] == [UNSURE] * 3


def test_one_short_line_that_is_nearly_like_a_known_voice_waits_for_a_second():
    badges = Badges()
    badges.assign(voice(1), 9)
    assert [badges.assign(voice(0.45, 0.89), 1.6) for _ in range(2)] == [UNSURE, "V2"]


def test_a_badge_from_a_few_words_is_not_soon_followed_by_one_for_a_similar_voice():
    badges = Badges()
    badges.assign(voice(1), 1.6)
    assert [badges.assign(voice(0.58, 0.81), 7) for _ in range(3)] == [UNSURE, UNSURE, "V2"]


def test_prints_of_another_encoder_are_dropped_and_their_numbers_stay_spent():
    badges = Badges()
    badges.assign(voice(1), 5)
    assert Badges.from_json(badges.to_json() | {"encoder": "other"}).assign(voice(1), 5) == "V2"


def test_a_stretch_is_cut_only_at_a_pause_between_two_voices():
    stretch = Stretch(0, b"", (0.9,) * 120 + (0.0,) * 6 + (0.9,) * 120)
    assert change_of_speaker(stretch, np.concatenate([voice(1), voice(0, 1)])) == 123
    assert change_of_speaker(stretch, voice(1, windows=16)) is None


@pytest.mark.parametrize(
    ("heard", "left"),
    [
        ("The rollout went well on Tuesday.", ""),
        ("A roll out went well on Tuesdays", ""),
        ("Tuesday.", ""),
        ("Hello!", "Hello!"),
        (
            "Why do you say the rollout went so smoothly?",
            "Why do you say the rollout went so smoothly?",
        ),
        ("the rollout went well on Tuesday. Stop, that is wrong!", "Stop, that is wrong!"),
        ("Wait, which day was that?", "Wait, which day was that?"),
    ],
)
def test_its_own_words_are_taken_out_and_a_persons_are_kept(heard, left):
    assert echo.without(heard, "The rollout went well on Tuesday.") == left


def test_repeating_its_words_after_it_has_finished_is_no_echo():
    played = echo.Echo()
    played.playing("Curry or rice?", 10)
    played.playing("", 12)
    assert played.during(10.2, 12.5) == "Curry or rice?"
    assert played.during(12.6, 13.4) == ""


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("[BLANK_AUDIO]", ""),
        ("(music) ♪ ...", ""),
        (">> Yes (laughs) sure", "Yes sure"),
        ("1000000 ok", "1000000 ok"),
    ],
)
def test_sounds_are_not_words(raw, text):
    assert tidy(raw) == text


def test_a_sentence_that_the_model_starts_over_is_kept_once():
    sentence = "The boiler is serviced every second spring."
    assert tidy(f"{sentence} {sentence} The boiler is ser") == sentence
    assert tidy("No, no, no. Come here. Come here.") == "No, no, no. Come here. Come here."
