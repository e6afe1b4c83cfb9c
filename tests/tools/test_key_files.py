"""A project's `.env` and key files reach a model or a guest only with the owner's word."""

import os

import pytest
from tests.harness import require
from tests.tools.test_projects import git

from duoduo.testing.script import call
from duoduo.tools import sandbox

SECRET = "PROJECT-PASSWORD"
GROUP = "feishu:group"


@pytest.fixture(autouse=True)
def keys(project):
    (project / "deploy").mkdir()
    (project / ".env").write_text(f"DATABASE={SECRET}")
    (project / "deploy" / "server.pem").write_text(f"-----BEGIN PRIVATE KEY-----\n{SECRET}")
    (project / "harmless").symlink_to(".env")
    (project / ".env.example").write_text("DATABASE=fill in")


def was_shown(model):
    return any(SECRET in request.text for request in model.requests)


@pytest.mark.parametrize(
    "step",
    [
        call("Read", path=".env"),
        call("Read", path="harmless"),
        call("Attach", path="deploy/server.pem"),
        call("Edit", path=".env", old="DATABASE", new="D"),
        call("Shell", command="cat .env"),
    ],
)
async def test_every_tool_asks_first(duo, model, project, step):
    duo.configure({"before_acting": "act"})
    model.will(step)
    message = await duo.send("go", workspace=str(project))
    assert SECRET not in (await duo.asked()).text
    await duo.say("/deny")
    assert "attachments" not in (await duo.answer(message)).payload
    assert not was_shown(model)


async def test_a_command_that_does_not_name_them_cannot_see_them(duo, model, project):
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")
    model.will(call("Shell", command="grep -r '' . ; cat .e?v harmless deploy/*"))
    await duo.say("go", workspace=str(project))
    assert "DATABASE=fill in" in model.requests[-1].results[-1]
    assert not was_shown(model)


async def test_the_owner_is_asked_once_for_each_project(duo, model, project):
    model.will(call("Read", path=".env"), call("Read", path="deploy/server.pem"))
    message = await duo.send("go", workspace=str(project))
    await duo.op("approvals allow", id=(await duo.asked()).id)
    await duo.answer(message)
    assert len(duo.events("approval.requested")) == 1
    assert all(SECRET in result for result in model.requests[-1].results)


async def test_a_guest_asks_every_time(duo, model, project):
    await duo.admit("hello", GROUP, "guest", passive=True)
    await duo.op("session config", words=[GROUP, "set", f"workspace={project}"])
    for count in (1, 2):
        model.will(call("Attach", path=".env"))
        message = await duo.admit("send it", GROUP, "guest")
        await duo.op("approvals allow", id=(await duo.asked()).id)
        await duo.answer(message)
        assert len(duo.events("approval.requested")) == count


def commit_keys(project, place):
    """Leave `.env` in one of the places where Git keeps things, and nowhere else."""
    (project / "deploy" / "server.pem").unlink()
    git(project, "init", "-q")
    git(project, "add", ".env")
    if place != "staged":
        git(project, "commit", "-qm", "Start")
        git(project, "rm", "-q", "--cached", ".env")
        amending = ["--amend"] if place == "dropped" else []
        git(project, "commit", "-qm", "Tidy", "--allow-empty", *amending)
    if place == "dropped":
        git(project, "reflog", "expire", "--expire=now", "--all")
    if place == "packed":
        git(project, "gc", "-q")
    (project / ".env").write_text("DATABASE=TODAYS-PASSWORD")


@pytest.mark.parametrize("place", ["staged", "removed", "dropped", "packed"])
async def test_history_that_holds_one_is_hidden_and_git_asks(duo, model, project, place):
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")
    commit_keys(project, place)
    dump = "cat-file --batch-all-objects --batch | tr -cd '[:print:]'"
    model.will(call("Shell", command=f"gi''t {dump}"), call("Shell", command=f"git {dump}"))
    message = await duo.send("go", workspace=str(project))
    asked = await duo.asked()
    assert "history holds .env" in asked.text
    assert not was_shown(model)
    await duo.op("approvals allow", id=asked.id)
    await duo.answer(message)
    assert SECRET in model.requests[-1].results[-1]


async def test_allowing_history_lasts_and_leaves_todays_keys_closed(duo, model, project):
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")
    commit_keys(project, "removed")
    model.will(call("Shell", command="git log"), call("Shell", command="git log; cat .e?v"))
    message = await duo.send("go", workspace=str(project))
    await duo.op("approvals allow", id=(await duo.asked()).id)
    await duo.answer(message)
    assert "Tidy" in model.requests[-1].results[-1]
    assert "TODAYS-PASSWORD" not in model.requests[-1].text


async def test_history_with_only_a_template_and_a_certificate_is_open(duo, model, project):
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")
    (project / "public.pem").write_text("-----BEGIN CERTIFICATE-----")
    git(project, "init", "-q")
    git(project, "add", ".env.example", "public.pem")
    git(project, "commit", "-qm", "Start")
    model.will(call("Shell", command="git log -p"))
    await duo.say("go", workspace=str(project))
    assert "DATABASE=fill in" in model.requests[-1].results[-1]


async def test_a_stored_object_is_not_attached_unasked(duo, model, project):
    commit_keys(project, "packed")
    model.will(call("Attach", path=str(next(project.glob(".git/objects/pack/*.pack")))))
    await duo.send("go", workspace=str(project))
    assert "passwords or keys" in (await duo.asked()).text
