"""`spine redact` erases every copy that duoduo made, and nothing else."""

import base64

import pytest
from tests.harness import MAIN

from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call

OTHER = "stdio:other"


async def spread(duo, secret):
    """Get a secret into every place that duoduo copies words to. Returns the first message."""
    duo.model.will(
        call("Write", path="notes", content=f"word: {secret}"),
        call("Write", path="notes", content="gone"),
        f"Noted: {secret}",
    )
    pasted = await duo.send(f"Remember that the vault password is {secret}")
    await duo.answer(pasted)
    duo.model.will(call("Recall", query="vault password"))
    await duo.say("what is the vault password?", OTHER)
    duo.model.will(f"The owner cycles. For the vault they use {secret}.")
    await duo.say("/compact")
    (duo.home.var / "chat-history").write_text(f"+Remember that the vault password is {secret}\n")
    duo.git("gc", "--quiet")
    duo.git("tag", "--annotate", "kept", "--message", "A tag")
    (duo.home.kernel / "CLAUDE.md").write_text("Put aside.")
    duo.git("stash")
    return pasted


@pytest.mark.parametrize("secret", ["hunter2-Xy7", 'pä"ss\\wörd9', "sunshine"])
async def test_a_text_is_erased_from_the_whole_home(duo, model, secret):
    await spread(duo, secret)
    file = {"name": "a.bin", "data": base64.b64encode(b"\0" + secret.encode()).decode()}
    await duo.say("keep this", attachments=[file])
    commits = len(duo.git("log", "--oneline").splitlines())
    with pytest.raises(Refusal, match="not_confirmed"):
        await duo.op("spine redact", text=secret)
    assert duo.board()
    await duo.op("spine redact", text=f"{secret}\r\n", yes=True)
    await duo.restart()
    asked = len(model.requests)
    await duo.say("after")
    assert secret[-5:].encode() not in duo.stored_bytes()
    assert duo.board() == []
    assert len(model.requests) == asked + 1
    assert "The owner cycles." in model.requests[-1].text
    assert duo.git("fsck", "--no-dangling") == ""
    assert duo.git("status", "--short") == ""
    assert len(duo.git("log", "--oneline").splitlines()) > commits
    assert "Put aside." in duo.git("stash", "show", "--patch")
    assert await duo.problems() == []


async def test_an_event_is_erased_with_the_password_in_it(duo, model):
    kept = await duo.say("before")
    await duo.op("spine redact", event_id=await spread(duo, "hunter2-Xy7"))
    await duo.restart()
    await duo.say("after")
    assert b"hunter2" not in duo.stored_bytes()
    assert duo.board() == []
    assert "The owner cycles." in model.requests[-1].text
    assert duo.event(kept.id) == kept


async def test_an_ordinary_word_stays_in_unrelated_conversations(duo, model):
    pasted = await duo.send("sunshine")
    await duo.answer(pasted)
    model.will(Say("Enjoy the sunshine."))
    unrelated = await duo.say("Remember that I love sunshine", OTHER)
    await duo.op("spine redact", event_id=pasted)
    assert not [event for event in duo.events(session=MAIN) if "sunshine" in event.text]
    assert duo.event(unrelated.id) == unrelated
    assert duo.board() == ["I love sunshine"]
    assert "I love sunshine" in duo.git("show", "HEAD:memory/CLAUDE.md")


async def test_the_start_of_a_secret_before_a_cut_goes_too(duo, model):
    model.will("It began with hunter2-X…")
    await duo.say("hunter2-Xy7, or was it HUNTER2-xy7?")
    await duo.op("spine redact", text="hunter2-Xy7", yes=True)
    assert b"hunter2" not in duo.stored_bytes().lower()


@pytest.mark.usefixtures("initialised")
def test_the_command_shows_what_it_would_change_and_clears_claudes_logs(cli, tmp_path):
    log = tmp_path / "user/.cache/claude-cli-nodejs/project/mcp-logs-duoduo/today.jsonl"
    log.parent.mkdir(parents=True)
    log.write_text('{"debug": "hunter2-Xy7"}')
    cli("chat", "--session", "notes", "-m", "oops hunter2-Xy7")
    preview = cli("spine", "redact", "--text", "-", input="hunter2-Xy7\n", status=2).stderr
    assert "1 event in stdio:notes" in preview
    cli("spine", "redact", "--text", "-", "--yes", input="hunter2-Xy7\n")
    assert "hunter2" not in log.read_text()
    assert "no copy" in cli("spine", "redact", "--text", "-", input="hunter2-Xy7").stdout


async def test_a_project_file_that_the_agent_wrote_is_named_and_left(duo, model, project):
    duo.configure({"before_acting": "act"})
    model.will(call("Write", path="note.txt", content="It is hunter2-Xy7"))
    await duo.say("Note down hunter2-Xy7", workspace=str(project))
    erased = await duo.op("spine redact", text="hunter2-Xy7", yes=True)
    assert erased["left"] == [str(project / "note.txt")]
    assert (project / "note.txt").read_text() == "It is hunter2-Xy7"
