"""Finding, installing and supervising vendor programs, with small scripts in their place."""

import json
import random
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from tests.backends.runtimes import children, gone

import duoduo
from duoduo.backends.runtimes import VENDORS, adapter
from duoduo.backends.vendors.pool import MAX_CHILDREN
from duoduo.backends.vendors.settings import as_toml

# Enough of Pi's protocol to answer one prompt.
ANSWERS = """
read _; echo '{"type": "response", "success": true, "data": {}}'
read _; echo '{"type": "response", "success": true}'
while [ ! -e "$HOME/go" ]; do /bin/sleep 0.02; done
counts='{"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}'
text='[{"type": "text", "text": "fine"}]'
message='{"role": "assistant", "model": "m", "usage": '$counts', "content": '$text'}'
echo '{"type": "message_end", "message": '$message'}'
echo '{"type": "agent_settled"}'
read _
"""


def script(path, version, body=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo {version} && exit\n{body}\n')
    path.chmod(0o755)


@pytest.fixture
def fake(duo, tmp_path):
    async def install(runtime, body, version=None):
        script(tmp_path / "bin/program", version or adapter(runtime).program.version, body)
        named = {f"ALADUO_{runtime.upper()}_PROGRAM": str(tmp_path / "bin/program")}
        await duo.restart(HOME=str(tmp_path), PATH=str(tmp_path / "bin"), **named)
        duo.configure({"runtime": runtime})

    return install


@pytest.mark.parametrize("runtime", VENDORS)
@pytest.mark.parametrize(
    ("body", "code", "told"),
    [
        ("echo 'out of luck' >&2; exit 3", "runtime_crashed", "out of luck"),
        ("echo 'Welcome!'; /bin/sleep 100", "runtime_garbled", "Welcome!"),
        (r"printf '[1]\n\377\n'; /bin/sleep 100", "runtime_garbled", "[1]"),
        ("/bin/sleep 100", "runtime_stalled", "stopped responding"),
    ],
)
async def test_a_child_that_crashes_hangs_or_prints_garbage_ends_the_turn(
    duo, fake, runtime, body, code, told
):
    await fake(runtime, body)
    message = await duo.send("hello")
    if stalls := code == "runtime_stalled":
        await duo.until(lambda: children(duo.home))
    answer = await duo.answer(message, advance=30 * stalls)
    assert answer.payload["code"] == code
    assert told in answer.text
    assert runtime in answer.text
    assert children(duo.home) == []
    assert not list(duo.home.run.glob("runtimes/*/tmp*"))


async def test_the_message_after_a_fault_works_and_unreported_usage_is_left_out(
    duo, fake, tmp_path
):
    await fake("pi", f"""[ -e "$HOME/go" ] || echo '{{"type": "response"}}'\n{ANSWERS}""")
    assert (await duo.say("hello")).payload["code"] == "runtime_garbled"
    (tmp_path / "go").touch()
    answer = await duo.say("hello")
    assert answer.text == "fine"
    assert "usage" not in answer.payload


async def test_children_are_bounded_and_every_session_is_still_answered(duo, fake, tmp_path):
    await fake("pi", ANSWERS)
    messages = [await duo.send("hello", f"stdio:{number}") for number in range(MAX_CHILDREN + 3)]
    await duo.until(
        lambda: (
            len(children(duo.home)) >= MAX_CHILDREN
            and len(duo.events("agent.input")) == len(messages)
        )
    )
    await duo.say("/cancel", "stdio:0")
    assert len(children(duo.home)) <= MAX_CHILDREN
    (tmp_path / "go").touch()
    assert [(await duo.answer(message)).text for message in messages[1:]] == ["fine"] * (
        MAX_CHILDREN + 2
    )
    assert (await duo.say("hello", "stdio:late")).text == "fine"
    left = children(duo.home)
    await duo.restart()
    assert 0 < len(left) <= MAX_CHILDREN
    assert all(map(gone, left))


async def test_an_old_version_is_refused_and_an_untested_one_serves_only_the_owner(
    duo, fake, model
):
    await fake("pi", ANSWERS, "0.74.2")
    answer = await duo.say("hello")
    assert answer.payload["code"] == "runtime_unavailable"
    assert "0.74.2" in answer.text
    assert "Node 22" in answer.text
    await fake("codex", "exit", "0.999.0")
    assert (await duo.answer(await duo.admit("hello", "room:a", "guest"))).payload[
        "code"
    ] == "runtime_unverified"
    assert (await duo.say("hello", "stdio:mine")).payload["code"] == "runtime_crashed"
    assert not model.requests


@pytest.mark.parametrize(
    ("runtime", "name"), [("codex", ".codex/config.toml"), ("claude", ".claude/settings.json")]
)
async def test_broken_vendor_settings_are_named(duo, fake, tmp_path, runtime, name):
    await fake(runtime, "exit")
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_text("model = [")
    answer = await duo.say("hello")
    assert answer.payload["code"] == "unreadable_file"
    assert name in answer.text


@pytest.mark.usefixtures("initialised")
def test_list_and_install(cli, tmp_path):
    programs = tmp_path / "bin"
    script(programs / "node", "v20.20.2")
    script(programs / "made/pi", "1.11.0")
    copy = (
        f'/bin/mkdir -p "$6/node_modules/.bin"; /bin/cp {programs}/made/pi "$6/node_modules/.bin"'
    )
    script(programs / "npm", "11.0.0", f'echo "$@" > {tmp_path}/asked; {copy}')
    cli.variables |= {
        "PATH": str(programs),
        "ALADUO_CLAUDE_PROGRAM": "nowhere",
        "ALADUO_CODEX_PROGRAM": "nowhere",
    }
    assert [row["name"] for row in cli.json("runtime", "list") if row["ready"]] == ["builtin"]
    assert "node_too_old" in cli("runtime", "install", "pi", status=2).stderr
    assert "install_it_yourself" in cli("runtime", "install", "grok", status=2).stderr
    assert "Did you mean codex" in cli("runtime", "install", "codx", status=2).stderr
    script(programs / "node", "v22.22.3")
    assert "runtime=pi" in cli("runtime", "install", "Pi").stdout
    assert "--ignore-scripts" in (asked := (tmp_path / "asked").read_text())
    assert "@1.11.0" in asked
    assert [row["name"] for row in cli.json("runtime", "list") if row["ready"]] == ["builtin", "pi"]


def test_no_vendor_is_named_in_session_code_or_imported_until_used():
    root = Path(duoduo.__file__).parent
    shared = [
        path
        for folder in ("sessions", "subconscious", "backends/vendors")
        for path in root.glob(f"{folder}/*.py")
    ]
    words = {
        word
        for path in shared
        for word in re.findall(r"\w+", path.read_text().lower().replace("claude.md", ""))
    }
    assert not words & set(VENDORS)
    code = "import json, sys, duoduo.daemon.reactor; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert not [
        name
        for name in loaded
        if re.search(rf"backends\.({'|'.join(VENDORS)}|vendors)|claude_|codex_", name)
    ]


def test_the_pins_are_those_of_the_extras():
    extras = tomllib.loads(Path("pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert all(adapter(name).program.wheel[0] in extras[name] for name in ("claude", "codex"))


def test_settings_survive_being_written_as_toml():
    chance = random.Random(6)

    def text():
        return "".join(chance.choices('a."\\\n\t\0\x7f =[#字😀', k=chance.randrange(6)))

    def value(depth):
        scalars = [
            text(),
            chance.randrange(-9, 10**12),
            chance.random() * 1e-9,
            chance.random() < 0.5,
        ]
        nested = (
            [[value(depth - 1) for _ in range(2)], {text(): value(depth - 1)}, {}] if depth else []
        )
        return chance.choice(scalars + nested)

    for _ in range(200):
        values = {text(): value(2) for _ in range(4)}
        assert tomllib.loads(as_toml(values)) == values
