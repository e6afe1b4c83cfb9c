"""Speech that is sent as a note or attached as a file, with the real transcriber."""

import io

import av
import pytest
from tests.channels.feishu_standin import words
from tests.channels.test_feishu import Chat
from tests.channels.test_telegram import shown, start
from tests.perception import sounds

QUESTION = "What will the weather be like tomorrow morning?"


def recorded(container, codec):
    frame = av.AudioFrame.from_ndarray(sounds.said(sounds.BO, QUESTION)[None], "flt", "mono")
    frame.sample_rate = sounds.RATE
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, 48_000)
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.heavy
@pytest.mark.timeout(600)
async def test_voice_notes_are_the_senders_words_and_are_shown_as_heard(duo, telegram, feishu):
    sounds.furnish(duo.home.root)
    note = recorded("ogg", "libopus")
    await start(duo, telegram)
    telegram.say(voice=telegram.file(note, duration=3))
    assert "tomorrow" in (await shown(duo, telegram, "Heard: "))["text"]
    chat = Chat(duo, feishu)
    await chat.start()
    feishu.files["note"] = note
    assert "tomorrow" in words(await chat.ask({"file_key": "note", "duration": 3000}, type="audio"))
    await chat.next()
    messages = duo.events("channel.message")
    assert [("tomorrow" in each.text, each.origin) for each in messages] == [(True, "owner")] * 2


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_an_attached_recording_reaches_the_model_as_quoted_words(cli, model):
    sounds.furnish(cli.home.root)
    (cli.folder / "memo.m4a").write_bytes(recorded("mp4", "aac"))
    done = cli("chat", "-m", "What does it say?", "--attach", "memo.m4a")
    assert done.stdout == "ok\n"
    assert "Heard in memo.m4a" in done.stderr
    assert any(
        row.startswith("> ") and "tomorrow" in row for row in model.requests[0].user.split("\n")
    )


@pytest.mark.usefixtures("initialised")
def test_without_the_transcriber_the_sender_is_told_how_to_install_it(cli, model):
    (cli.folder / "memo.wav").write_bytes(b"RIFF\0\0\0\0WAVE")
    done = cli("chat", "-m", "What does it say?", "--attach", "memo.wav")
    assert "duoduo channel ambient install" in done.stderr
    assert "could not transcribe" in model.requests[0].user


@pytest.mark.heavy
def test_a_damaged_recording_is_called_that_and_the_sender_is_told_what_to_do(cli, model):
    sounds.furnish(cli.home.root)
    (cli.folder / "memo.ogg").write_bytes(b"OggS\0" + bytes(200))
    done = cli("chat", "-m", "What does it say?", "--attach", "memo.ogg")
    assert "I could not transcribe memo.ogg. It is damaged" in done.stderr
    assert "Send it again" in done.stderr
