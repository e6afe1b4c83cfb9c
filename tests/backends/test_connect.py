"""Choosing a model, with and without a terminal."""

import os
import pty
import re
import subprocess

import pytest
from tests.backends import services
from tests.harness import PROGRAM, serving

from duoduo.testing.script import call


def echo(request):
    return call("Echo", word=request.user) if request.tools == ["Echo"] else "ok"


@pytest.fixture
def fresh(cli):
    for name in ("ALADUO_BASE_URL", "ALADUO_API_KEY", "ALADUO_MODEL"):
        del cli.variables[name]
    return cli


def type_in(cli, arguments, answers):
    """Run a command on a terminal, answering each question. Returns all that it showed."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    screen = ""
    command = [PROGRAM, *arguments]
    with subprocess.Popen(command, env=cli.variables, cwd=cli.folder, **streams):
        os.close(theirs)
        try:
            for question, answer in answers:
                start = len(screen)
                while question not in screen[start:]:
                    screen += os.read(ours, 4096).decode()
                os.write(ours, f"{answer}\n".encode())
        finally:
            os.close(ours)
    return screen


@pytest.mark.usefixtures("initialised", "sdks")
def test_options_connect_a_service_and_its_key_waits_for_a_return(fresh, model):
    with serving(fresh), services.Anthropic(echo) as claude:
        claude.key = "the-first-dummy-key"
        options = ["model", "connect", "anthropic", "--url", claude.url]
        assert claude.name in fresh(*options, "--key", "-", input=claude.key, status=2).stderr
        fresh(*options, "--key", "-", "--model", claude.name, input=f"\u200b{claude.key}\n")
        assert fresh("chat", "-m", "hi").stdout == "ok\n"
        assert [request.path for request in claude.requests] == ["messages", "messages"]
        model.script = echo
        fresh("model", "connect", "--url", model.url, "--key", "-", input=model.key)
        fresh(*options, "--model", claude.name)
    stored = fresh.home.env_file.read_text()
    assert re.search(f"^ALADUO_API_KEY=.?{claude.key}", stored, re.M)
    assert re.search(rf"^UNUSED_ALADUO_API_KEY_127_0_0_1_\w+=.?{model.key}", stored, re.M)


@pytest.mark.parametrize(
    ("key", "told"), [("wrong-dummy-key", "Incorrect API key"), (None, "called no tool")]
)
@pytest.mark.usefixtures("initialised")
def test_what_did_not_work_is_not_saved(fresh, model, key, told):
    options = ["--url", model.url.removesuffix("/v1"), "--key", "-"]
    assert told in fresh("model", "connect", *options, input=key or model.key, status=1).stderr
    assert not fresh.home.env_file.exists()


async def test_the_socket_connects_and_older_settings_give_way(duo, model):
    await duo.restart(ALADUO_BASE_URL="", ALADUO_API_KEY="", ALADUO_MODEL="")
    for name in ("ALADUO_BASE_URL", "ALADUO_API_KEY", "ALADUO_MODEL"):
        del duo.variables[name]
    await duo.restart()
    duo.configure({"runtime": "codex", "builtin.model": "old", "builtin.capable": False})
    model.script = echo
    await duo.op("model connect", url=model.url, key=model.key)
    assert (await duo.say("hi")).text == "ok"
    assert model.requests[-1].body["model"] == model.name
    assert "Recall" in model.requests[-1].tools
    assert model.key.encode() not in duo.stored_bytes()


def test_the_first_run_asks_lists_and_tries(fresh):
    with services.OpenAI(echo, api="") as gpt:
        answers = [("Choice", "other"), ("Address", gpt.url), ("Key", gpt.key), ("by number", "1")]
        screen = type_in(fresh, ["chat", "-m", "hi"], [*answers, ("ok\r\n", "")])
    for offer in ("OpenAI", "Anthropic", "Gemini", "OpenRouter", "DeepSeek", "Ollama", "LM Studio"):
        assert offer in screen
    assert "tts-1" not in screen
    assert gpt.key not in screen
    assert gpt.key in fresh.home.env_file.read_text()


async def test_model_lists_the_choices(duo, model):
    duo.configure({"builtin.fallback": "spare"})
    assert (await duo.say("/model")).text.splitlines()[1:] == ["- spare", "- scripted"]
    assert (await duo.say("/model list SPA")).text.splitlines()[1:] == ["- spare"]


def test_a_file_that_is_no_gguf_is_refused(cli):
    (cli.folder / "notes.gguf").write_text("not a model")
    assert "not a GGUF file" in cli("model", "use", "notes.gguf", status=2).stderr


async def test_lm_studio_gives_the_size_that_a_model_is_loaded_with(duo, model):
    listings = {
        "/v1/models": {"id": model.name, "owned_by": "organization_owner"},
        "/api/v0/models": {
            "id": model.name,
            "max_context_length": 131_072,
            "loaded_context_length": 9000,
        },
    }
    model.listing = lambda path: {"data": [listings[path]]}
    assert (await duo.say("hi")).payload["usage"]["window"] == 9000
