"""The transcription leg: whisper.cpp, with its output capped and its inventions removed."""

import os
import re
import sys
from pathlib import Path

from duoduo_perception import leg
from duoduo_perception.audio import RATE, to_floats

WINDOW = 768  # Half of the usual 30 s, at half the cost. With less, the model repeats itself.
_ERROR = 4  # Among ggml's log levels.
_SOUNDS = re.compile(r"\[[^\]]*\]?|\([^)]*\)?|（[^）]*）?|\*[^*]*\*|[♪♫\ufffd]|>>|^\s*-")  # Such as `(music)`.
_LOOP = re.compile(r"(\D{2,80}?)\1{3,}")
# Whisper copies its prompt's spelling of the name, and for Chinese its script.
_PROMPTS = {"en": "{name} is the assistant in this room.", "zh": "这个房间里的助手叫{name}，以下是普通话对话。"}


class Whisper:
    def __init__(self, model: Path) -> None:
        import _pywhispercpp  # type: ignore[import-not-found]
        from pywhispercpp.model import Model

        _pywhispercpp.whisper_log_set(lambda level, text: level == _ERROR and sys.stderr.write(text))
        self._model = Model(
            str(model),
            # Its threads spin while they wait for each other, so more than one pays only with cores to spare.
            n_threads=min(4, max(1, (os.cpu_count() or 1) // 4)),
            print_progress=False,
            no_timestamps=True,
            single_segment=True,
            temperature_inc=0.0,
        )
        # A bad file fails now. Detecting a language reuses the last call's window, so this one has the usual size.
        self._model.transcribe(to_floats(bytes(RATE)), audio_ctx=WINDOW, max_tokens=1, language="en")

    def __call__(self, pcm: bytes, language: str, name: str = "") -> bytes:
        samples = to_floats(pcm)
        prompt = _PROMPTS.get(language, "{name}.").format(name=name) if name else ""
        segments = self._model.transcribe(
            samples,
            language="" if language == "auto" else language,
            initial_prompt=prompt,
            audio_ctx=max(WINDOW, len(samples) // 320 + 128),
            max_tokens=len(samples) // (2000 if language == "en" else 1200) + 8,
        )
        return tidy(" ".join(segment.text for segment in segments), prompt).encode()


def tidy(text: str, prompt: str = "") -> str:
    text = _LOOP.sub(r"\1\1", " ".join(_SOUNDS.sub(" ", text).split()))
    text = text.replace(prompt, "").strip() if " " in prompt or "，" in prompt else text
    return text if re.search(r"\w", text) else ""


if __name__ == "__main__":
    leg.work(Whisper)
