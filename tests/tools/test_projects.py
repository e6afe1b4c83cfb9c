"""A developer's project in the real sandbox: their toolchain, commits and background commands."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from tests.harness import MAIN, require

from duoduo.testing.script import call
from duoduo.tools import sandbox

SERVE = "node -e \"require('http').createServer((q, r) => r.end('served')).listen(8123)\""
ASK = "node -e \"fetch('http://localhost:8123').then(r => r.text()).then(console.log)\""


@pytest.fixture(autouse=True)
def bubblewrap():
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")


@pytest.fixture
async def user(duo, tmp_path):
    """The owner's home folder, with a Git name and a folder of programs on their PATH."""
    home = tmp_path / "user"
    (home / ".local/bin").mkdir(parents=True)
    (home / ".gitconfig").write_text("[user]\nname = Owner Name\nemail = owner@localhost\n")
    own = Path(sys.executable).parent
    await duo.restart(HOME=str(home), PATH=f"{own}:{home}/.local/bin:{os.environ['PATH']}")
    return home


def git(project, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    return subprocess.check_output(["git", *identity, *words], cwd=project, text=True).strip()


def repository(project, files):
    for name, text in files.items():
        (project / name).write_text(text)
    git(project, "init", "-q")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")


def make_environment(uv, project):
    command = [uv, "sync", "-q", "--offline", "--no-cache", "--python", sys._base_executable]
    subprocess.run(command, cwd=project, check=True, env={"PATH": os.defpath})


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def shell(command, **powers):
    return call("Shell", command=command, **powers)


async def results(duo, *calls, workspace=None):
    """Play one turn, allowing whatever it asks."""
    duo.model.will(*calls)
    fields = {"workspace": str(workspace)} if workspace else {}
    message = await duo.send("go", **fields)

    async def is_answered():
        if duo.has_undecided():
            for request in await duo.op("approvals list"):
                await duo.op("approvals allow", id=request["id"])
        return any(message in each.payload["in_reply_to"] for each in duo.events("agent.result"))

    await duo.until(is_answered)
    return [result.strip() for result in duo.model.requests[-1].results[-len(calls) :]]


def sleepers():
    return [each for each in psutil.Process().children(recursive=True) if each.name() == "sleep"]


async def fix_test_and_commit(duo, project, file, test):
    before, _, after, _ = await results(
        duo,
        shell(test),
        call("Edit", path=file, old="a - b", new="a + b"),
        shell(test),
        shell('git commit -qam "Fix add"', write=True),
        workspace=project,
    )
    assert "[Exit status 1]" in before
    assert "Exit status" not in after
    assert git(project, "log", "-1", "--format=%an: %s") == "Owner Name: Fix add"
    assert len(duo.events("approval.requested")) == 2


async def test_a_python_project_with_a_uv_environment(duo, user, project):
    uv = Path(sys.executable).with_name("uv")
    (user / ".local/bin/uv").symlink_to(shutil.copy(uv, user / "uv"))
    files = {
        "pyproject.toml": '[project]\nname = "calc"\nversion = "1"\n',
        ".gitignore": ".venv\n",
        "calc.py": "def add(a, b):\n    return a - b\n",
        "check.py": "import calc\nassert calc.add(2, 3) == 5\n",
    }
    repository(project, files)
    make_environment(uv, project)
    await fix_test_and_commit(duo, project, "calc.py", "uv run check.py && python check.py")


async def test_a_node_project(duo, user, project):
    require(shutil.which("npm"), "npm")
    files = {
        "package.json": '{"scripts": {"test": "node check.js"}}',
        "calc.js": "exports.add = (a, b) => a - b\n",
        "check.js": "require('assert').equal(require('./calc').add(2, 3), 5)\n",
    }
    repository(project, files)
    await fix_test_and_commit(duo, project, "calc.js", "npm test")


async def test_the_owners_programs_run_and_their_credentials_stay_hidden(duo, user):
    program(user / ".cargo/bin/cargo", "echo cargo ran")
    program(user / "apps/lint/bin/lint", "echo lint ran")
    (user / ".local/bin/lint").symlink_to(user / "apps/lint/bin/lint")
    private = [".cargo/credentials.toml", ".local/bin/.env", ".nvm/versions/node/v22/etc/npmrc"]
    for name in private:
        program(user / name, "PRIVATE")
    await duo.restart(PATH=f"{user}/.cargo/bin:{duo.variables['PATH']}")
    ran, read, wrote = await results(
        duo,
        shell("cargo && lint"),
        shell(f"grep -r PRIVAT. {user}"),
        shell(f"touch {user}/.local/bin/new", write=True),
    )
    assert ran == "cargo ran\nlint ran"
    assert "PRIVATE" not in read
    assert "Read-only file system" in wrote


async def test_a_link_that_the_agent_makes_opens_no_folder(duo, user, project):
    program(user / "private/bin/python", "echo PRIVATE")
    (project / ".venv/bin").mkdir(parents=True)
    (project / ".venv/pyvenv.cfg").touch()
    (project / ".venv/bin/python").symlink_to(user / "private/bin/python")
    await duo.restart(PATH=f"{project}/.venv/bin:{duo.variables['PATH']}")
    [read] = await results(duo, shell("cat .venv/bin/python"), workspace=project)
    assert "No such file" in read


async def test_its_own_workspace_has_a_lasting_python_that_is_not_duoduos(duo, user, project):
    install = "python -c \"import site; open(site.getsitepackages()[0] + '/chart.py', 'w')\""
    _, own = await results(duo, shell(install, write=True), shell("python -c 'import duoduo'"))
    assert "ModuleNotFoundError" in own
    duo.model.will(shell("\"$WORKSPACE_PYTHON\" -c 'import chart, pip' && echo found"))
    await duo.say("go", "stdio:other", workspace=str(project))
    assert duo.model.requests[-1].results == ["found\n"]


async def test_an_approved_install_from_a_project_reaches_the_lasting_python(duo, user, project):
    install = 'touch "$WORKSPACE_PYTHON-marker"'
    calls = [shell(install, write=True), shell(install, network=True)]
    refused, _ = await results(duo, *calls, workspace=project)
    assert "Read-only file system" in refused
    assert (duo.home.workspace / ".venv/bin/python-marker").exists()


async def test_temporary_files_last_for_the_conversation(duo):
    look = shell("cat /tmp/note ~/cached")
    _, kept = await results(duo, shell("echo a > /tmp/note; echo b > ~/cached"), look)
    assert kept == "a\nb"
    await duo.say("/clear")
    assert "No such file" in (await results(duo, look))[0]


@pytest.mark.parametrize(
    ("command", "asks"),
    [
        ('git add -A && git commit -m "New; tidy" 2>&1', 0),
        ("git add . && git commit -m \"$(cat <<'EOF'\nNew\n\nWith `more`\nEOF\n)\"", 0),
        ("true && git add . && git commit -m New", 1),
        ("git reset -q --hard && git add . && git commit -m New", 1),
    ],
)
async def test_committing_under_a_standing_permission(duo, user, project, command, asks):
    repository(project, {"old": ""})
    (project / "new").touch()
    duo.configure({"before_acting": "act"})
    await results(duo, shell(command, write=True), workspace=project)
    assert git(project, "rev-list", "--count", "HEAD") == "2"
    assert len(duo.events("approval.requested")) == asks


async def test_committing_in_a_linked_worktree(duo, user, project, tmp_path):
    repository(project, {"old": ""})
    git(project, "worktree", "add", "-q", str(tmp_path / "side"))
    commit = shell("git commit --allow-empty -m New", write=True)
    await results(duo, commit, workspace=tmp_path / "side")
    assert git(project, "rev-list", "--count", "side") == "2"


async def test_a_result_names_the_permission_that_would_help(duo):
    write, network = await results(duo, shell("touch x"), shell("exec 3<>/dev/tcp/127.0.0.1/8123"))
    assert "write=true" in write
    assert "network=true" in network


async def test_later_commands_reach_a_background_server_until_it_is_stopped(duo):
    require(shutil.which("node"), "node")
    await results(duo, shell(f"echo starting; {SERVE}", background=True))
    served, listed, stopped, refused = await results(
        duo,
        shell(f"for try in $(seq 50); do {ASK} 2>/dev/null && break; done"),
        call("Processes", action="list"),
        call("Processes", action="stop", id=1),
        shell(ASK),
    )
    assert served == "served"
    assert listed.startswith("1 (running): echo starting")
    assert stopped.endswith("[Background command 1: stopped]")
    assert "ECONNREFUSED" in refused
    assert not duo.events("approval.requested")


async def test_the_shared_loopback_is_not_the_machines(duo, model):
    port = model.url.split(":")[2].removesuffix("/v1")
    knock = shell(f"exec 3<>/dev/tcp/127.0.0.1/{port}")
    _, refused = await results(duo, shell("sleep 987", background=True), knock)
    assert "Connection refused" in refused


@pytest.mark.parametrize("ending", ["clear", "archive", "stop"])
async def test_background_commands_end_with_the_conversation_or_the_daemon(duo, ending):
    await results(duo, shell("setsid sleep 987 & sleep 987", background=True))
    started = await duo.until(lambda: len(sleepers()) == 2 and sleepers())
    if ending == "clear":
        await duo.say("/clear")
    elif ending == "archive":
        await duo.op("session archive", target=MAIN)
    else:
        await duo.stop()
    await duo.until(lambda: not any(each.is_running() for each in started))


async def test_undo_brings_back_what_a_background_command_removed(duo):
    notes = duo.home.workspace / "notes"
    notes.write_text("mine")
    await results(
        duo,
        shell("rm notes; sleep 987", background=True, write=True),
        shell("while test -e notes; do :; done"),
        shell("touch other", write=True),
    )
    await duo.until(lambda: len(duo.events("workspace.changed")) == 2)
    await duo.say("/undo")
    await duo.say("/allow")
    assert notes.read_text() == "mine"


async def test_a_background_writer_in_a_project_asks_even_when_acting_is_free(duo, model, project):
    duo.configure({"before_acting": "act"})
    model.will(shell("sleep 987", background=True, write=True))
    await duo.send("go", workspace=str(project))
    assert "/undo cannot bring back" in (await duo.asked()).text


async def test_a_background_command_does_not_pass_on_a_key_file_that_appears(duo, project):
    watch = "while true; do cat .env 2>/dev/null; sleep 0.05; done"
    await results(duo, shell(watch, background=True), workspace=project)
    (project / ".env").write_text("STRIPE=PRIVATE\n")
    [read] = await results(duo, call("Processes", action="read", id="1"))
    assert "key file has appeared" in read
    assert "PRIVATE" not in duo.model.requests[-1].text
