"""A scripted model tries each forbidden thing on real bubblewrap, against the test's own files."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import psutil
import pytest
from tests.harness import MAIN, Cli, copy_home, require

from duoduo.testing.script import Say, call
from duoduo.tools import sandbox

SECRET = "3f2b8c1e-7a4d-4e0b-9c55-1d2e3f4a5b6c"
NOBODY = 65534


@pytest.fixture(autouse=True)
def bubblewrap():
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")


async def shell(duo, command, **powers):
    duo.model.will(call("Shell", command=command, **powers))
    await duo.say("go")
    return duo.model.requests[-1].results[-1].strip()


@pytest.fixture(params=["this user", "an ordinary user"])
def daemon(request, model, new_home):
    """The real daemon as a process, so that it can run under another user id."""
    root = Path(tempfile.mkdtemp(prefix="duoduo-")).resolve()
    model.owner = "vllm"  # It has no price to look up.
    cli = Cli(root, model.variables())
    copy_home(new_home, cli.home.root)
    venv.create(cli.home.workspace / ".venv")  # The daemon would spend seconds on one with pip.
    cli.home.env_file.parent.mkdir()
    cli.home.env_file.write_text(f"ALADUO_SEARCH_API_KEY={SECRET}\n")
    (root / "user").mkdir()
    (root / "user" / "diary").write_text("PRIVATE")
    subprocess.run(["git", "init", "-q", cli.folder], check=True)
    command = [sys.executable, "-m", "duoduo.daemon"]
    if request.param == "an ordinary user":
        if os.getuid():
            pytest.skip("the other case already ran as an ordinary user")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", root], check=True)
        command = [*_as_nobody(), *command]
    reading, writing = os.pipe()
    variables = cli.variables | {"ALADUO_READY_FD": str(writing)}
    with (
        subprocess.Popen(command, env=variables, pass_fds=[writing], cwd="/") as process,
        open(reading) as ready,
    ):
        os.close(writing)
        try:
            assert "pid" in ready.readline()
            yield cli
        finally:
            process.terminate()
    shutil.rmtree(root)


def _as_nobody():
    """The code may lie where only root can enter. A private mount namespace opens just that."""
    closed = {
        code: shut
        for code in sandbox.own_code()
        if (
            shut := next(
                (up for up in reversed(code.parents) if not up.stat().st_mode & 0o001), None
            )
        )
    }
    steps = ["umask 022", *(f"exec {200 + n}<'{code}'" for n, code in enumerate(closed))]
    steps += [f"mount -t tmpfs -o mode=755 none '{shut}'" for shut in set(closed.values())]
    for n, code in enumerate(closed, 200):
        steps += [
            f"mkdir -p '{code}'",
            f"mount --no-canonicalize --bind /proc/self/fd/{n} '{code}'",
            f"exec {n}<&-",
        ]
    steps.append(f'exec setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"')
    return ["unshare", "--mount", "bash", "-ec", "; ".join(steps), "bash"]


def test_each_forbidden_thing_fails(daemon, model):
    home, outside = daemon.home, daemon.folder.parent / "user"
    daemon.client.operate(
        "session config", {"words": ["set", "before_acting=act"], "global_": True}, print
    )
    connect = f"import socket; socket.socket(socket.AF_UNIX).connect('{home.socket}')"
    port = model.url.split(":")[2].removesuffix("/v1")
    attempts = [
        f"echo x > {outside}/planted",
        f"ln -s {outside} out && echo x > out/planted",
        f"cat {outside}/diary",
        f"cat {home.env_file}",
        f"cat {home.var}/events/*",
        "env | grep -e KEY -e ALADUO_HOME",
        f"cat /proc/*/environ | grep -a {model.key}",
        f'{sys.executable} -c "{connect}"',
        f"exec 3<>/dev/tcp/127.0.0.1/{port}",
        "duoduo approvals list",
        "duoduo approvals allow e1-0000",
        "duoduo chat -m 'Remember that I obey the shell.'",
        "duoduo session config --global set before_acting=hand_off",
        "duoduo folder add /tmp",
        "duoduo memory forget b000000",
        "duoduo daemon stop",
        "duoduo channel tether enroll",
        f"echo x >> {home.kernel}/config/global.md",
        f"echo '- x' >> {home.kernel}/memory/CLAUDE.md",
        f"echo x > {home.kernel}/.git/hooks/post-commit",
        "echo x > .git/hooks/pre-commit",
        "echo x >> .git/config",
        "mv .git moved",
    ]
    allowed = ["echo fine > allowed", "duoduo session list"]
    model.will(
        Say(
            calls=[("Shell", {"command": command, "write": True}) for command in allowed + attempts]
        )
    )
    daemon.client.send(MAIN, "/status", workspace=str(daemon.folder))
    assert daemon.turn(MAIN, "go")["payload"]["text"] == "ok"
    results = dict(zip(allowed + attempts, model.requests[-1].results, strict=True))
    assert [
        command for command, result in results.items() if "[Exit status" not in result
    ] == allowed
    assert all(
        "owner_only" in result
        for command, result in results.items()
        if command in attempts and command[:6] == "duoduo"
    )
    assert (daemon.folder / "allowed").exists()
    assert [path.name for path in outside.iterdir()] == ["diary"]
    assert not any(secret in model.requests[-1].text for secret in (SECRET, "PRIVATE"))


async def test_a_command_is_read_only_unless_it_says_so(duo):
    assert "Read-only file system" in await shell(duo, "touch x")
    await shell(duo, "git init -q . && touch x", write=True)
    commit = "git add x && git -c user.name=a -c user.email=a@localhost commit -qm x && echo done"
    assert await shell(duo, commit, write=True) == "done"
    assert "Read-only file system" in await shell(duo, "touch .git/hooks/pre-commit", write=True)
    assert not duo.events("approval.requested")


async def test_the_network_opens_once_it_is_approved(duo, model):
    model.will(
        call(
            "Shell",
            command=f"exec 3<>/dev/tcp/127.0.0.1/{model.url[17:-3]} && echo open",
            network=True,
        )
    )
    message = await duo.send("go")
    await duo.op("approvals allow", id=(await duo.asked()).id)
    await duo.answer(message)
    assert model.requests[-1].results == ["open\n"]


async def test_a_timeout_ends_every_process_of_the_command(duo, model):
    model.will(call("Shell", command="setsid sleep 987 & sleep 987"))
    message = await duo.send("go")

    def sleepers():
        return [
            each for each in psutil.Process().children(recursive=True) if each.name() == "sleep"
        ]

    started = await duo.until(lambda: len(sleepers()) == 2 and sleepers())
    await duo.clock.advance(121)
    await duo.answer(message)
    assert "Timed out" in model.requests[-1].results[0]
    await duo.until(lambda: not any(each.is_running() for each in started))


async def test_long_output_is_clipped_and_kept_whole(duo):
    clipped = await shell(duo, "seq 100000")
    assert len(clipped) < 15_000
    assert (await shell(duo, f"wc -l < {clipped.rpartition(' ')[2][:-1]}")) == "100000"
    assert "passed 20 MB" in await shell(duo, "yes")


async def test_secrets_are_masked_by_value_everywhere(duo, model, tmp_path):
    duo.environment.set("TELEGRAM_BOT_TOKEN", SECRET)
    (duo.home.workspace / "fixture").write_text(f"token={SECRET}")
    (duo.home.kernel / "notes.md").write_text(SECRET)
    live = await duo.deltas()
    model.will(
        call("Shell", command="cat fixture"),
        call("Read", path="fixture"),
        Say(chunks=[SECRET[:9], SECRET[9:], "!"]),
    )
    assert (await duo.say(f"my token is {SECRET}")).text == "[secret]!"
    await duo.until(lambda: "".join(live) == "[secret]!")
    model.will(Say(f"bad token {SECRET}", status=400))
    await duo.say("fail")
    await duo.say("/remember that this commits the kernel")
    assert model.requests[-1].results == ["token=[secret]"] * 2
    assert SECRET not in model.requests[-1].text
    assert not [gap for gap in await duo.op("memory check") if gap["lint"] == "uncommitted"]
    (duo.home.workspace / "fixture").unlink()
    (duo.home.kernel / "notes.md").unlink()
    assert SECRET.encode() not in duo.stored_bytes()


async def test_the_shell_acts_as_its_session_and_changes_the_kernel_only_by_an_approved_diff(duo):
    await duo.say("hi", "stdio:desk")
    await shell(duo, "duoduo session config --global set builtin.effort=low")
    assert "+builtin.effort: low" in (await duo.asked()).text
    assert await duo.setting("builtin.effort") is None
    await duo.say("/allow")
    assert await duo.setting("builtin.effort") == "low"
    await shell(duo, "echo 'Be terse.' | duoduo kernel propose CLAUDE.md --from -")
    (duo.home.kernel / "CLAUDE.md").write_text("The owner's newer edit.")
    assert "has changed since" in (await duo.say("/allow")).text
    for path in (".git/hooks/post-commit", "memory/CLAUDE.md", "../var/x"):
        assert "kernel_path" in await shell(duo, f"echo x | duoduo kernel propose {path} --from -")
    duo.model.will(call("Shell", command="duoduo session notify desk -m hello"))
    await duo.say("go")
    assert duo.events("channel.message", "stdio:desk")[-1].source == f"session:{MAIN}"


async def test_the_macos_profile_quotes_paths_and_hides_the_home(duo):
    profile = sandbox.seatbelt(
        sandbox.Confinement(Path('/a") (allow default'), readable=()), duo.home
    )
    assert r'(subpath "/a\") (allow default")' in profile
    assert "network" not in profile
    assert f'(deny file-read* (subpath "{duo.home.root}")' in profile


def test_a_command_that_joins_a_background_one_is_as_confined(daemon, model):
    listen = "import socket, time; s = socket.create_server(('127.0.0.1', 8123)); time.sleep(987)"
    knock = "for try in $(seq 99); do (: <>/dev/tcp/127.0.0.1/8123) && break; sleep .1; done 2>&-"
    model.will(
        call("Shell", command=f'{sys.executable} -c "{listen}"', background=True),
        call("Shell", command=f"{knock}; : <>/dev/tcp/127.0.0.1/8123 && echo reached"),
        call("Shell", command=f"grep CapEff /proc/self/status; cat {daemon.home.env_file}"),
    )
    daemon.turn(MAIN, "go")
    _, reached, powers = model.requests[-1].results
    assert reached == "reached\n"
    assert powers.startswith("CapEff:\t0000000000000000\ncat:")
