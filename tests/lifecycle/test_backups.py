import asyncio
import io
import os
import plistlib
import random
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from tests.harness import MAIN, PROGRAM, Duo, require

from duoduo.lifecycle import restoring
from duoduo.lifecycle.service import Service
from duoduo.refusal import Refusal
from duoduo.testing.script import Say, call
from duoduo_base import atomic

SECRET = "a-stored-dummy-secret"


async def test_a_backup_taken_under_load_opens_whole_under_another_path(duo, model, tmp_path):
    (project := duo.home.workspace / "project").mkdir()
    (project / "link").symlink_to("/usr/bin/env")
    duo.environment.set("ALADUO_SEARCH_API_KEY", SECRET)
    for name in ("page-token.json", "channels/ambient/secret"):
        atomic.write(duo.home.var / name, SECRET)
    await duo.say("Remember that my locker code is 4417.", workspace=str(project))
    model.will(Say("never", hold=threading.Event()))
    cut = await duo.send("in flight")
    await duo.until(lambda: len(model.requests) == 2)
    saving = asyncio.create_task(duo.op("backup", file=str(archive := tmp_path / "b.tar.gz")))
    while not saving.done():
        await duo.say("noise", "stdio:busy")
    with tarfile.open(saving.result()["path"]) as tar:
        assert not any(
            SECRET.encode() in tar.extractfile(each).read() for each in tar if each.isfile()
        )
    assert archive.stat().st_mode & 0o777 == 0o600
    moved = Duo(tmp_path / "elsewhere", model)
    restoring.restore(archive, moved.home)
    await moved.start()
    try:
        assert (await moved.answer(cut)).text == "ok"
        assert moved.board() == duo.board()
        assert (await moved.session(MAIN))["workspace"] == str(moved.home.workspace / "project")
        assert (moved.home.workspace / "project/link").is_symlink()
        assert moved.git("fsck", "--no-dangling") == ""
        assert (await moved.op("daemon status"))["problems"] == []
    finally:
        await moved.stop()
    with pytest.raises(Refusal, match="home_exists"):
        restoring.restore(archive, moved.home)


@pytest.mark.usefixtures("initialised")
def test_secrets_on_request_and_a_damaged_archive_restores_nothing(cli):
    cli.home.env_file.parent.mkdir()
    cli.home.env_file.write_text(f"ALADUO_SEARCH_API_KEY={SECRET}\n")
    cli("backup", "all.tar.gz", "--secrets")
    whole = (cli.folder / "all.tar.gz").read_bytes()
    (cli.folder / "cut.tar.gz").write_bytes(whole[: len(whole) // 2])
    with tarfile.open(cli.folder / "escape.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    for name in ("cut.tar.gz", "escape.tar.gz", "missing"):
        assert "bad_backup" in cli("restore", name, "--to", "new/home", status=2).stderr
    assert not list((cli.folder / "new").iterdir())
    cli("uninstall", "--yes")
    cli("restore", "all.tar.gz")
    assert SECRET in cli.home.env_file.read_text()
    assert cli.home.env_file.stat().st_mode & 0o777 == 0o600


@pytest.mark.usefixtures("initialised")
def test_uninstall_lists_asks_and_deletes_only_its_own(cli):
    cli("daemon", "start")
    (cli.home.root / "someone-elses").touch()
    assert str(cli.home.kernel) in cli("uninstall", status=2).stderr
    assert cli.client.is_up()
    cli("uninstall", "--yes")
    assert [path.name for path in cli.home.root.iterdir()] == ["someone-elses"]
    assert not cli.client.is_up()


NAMES = ["work.log", "diary.log.1", "tokens.csv", "renew-token", "secret", ".env", "cache", "run"]
NAMES += ["checkpoints", "a b", "caf\udce9", "ü" * 100, "-rf", "__pycache__", "x.lock", "a\nb"]


def fill(folder, chance, depth=0):
    folder.mkdir(parents=True, exist_ok=True)
    for name in chance.sample(NAMES, 6):
        kind = chance.choice(["file", "file", "link", "folder"])
        if kind == "link":
            (folder / name).symlink_to(chance.choice(["../gone", "/etc/hostname", "."]))
        elif kind == "folder" and depth < 2:
            fill(folder / name, chance, depth + 1)
        else:
            (folder / name).write_bytes(chance.randbytes(chance.choice([0, 10, 5000])))
            (folder / name).chmod(chance.choice([0o600, 0o644, 0o755, 0o400]))


def contents(root):
    found = {}
    for top in ("kernel", "var", "workspace"):
        for folder, folders, files in os.walk(root / top):
            for path in (Path(folder, name) for name in folders + files):
                if path.is_symlink():
                    found[path.relative_to(root)] = os.readlink(path)
                else:
                    content = path.is_file() and path.read_bytes()
                    found[path.relative_to(root)] = (path.stat().st_mode, content)
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("initialised")
def test_any_home_comes_back_byte_for_byte(cli, tmp_path, seed):
    chance = random.Random(seed)
    root = cli.home.root
    for place in ("kernel/skills/mine", "kernel/subconscious/notes", "var/jobs/x", "workspace"):
        fill(root / place, chance)
    for top in ("kernel", "workspace")[:seed]:
        (root / top).rename(tmp_path / f"elsewhere-{top}")
        (root / top).symlink_to(tmp_path / f"elsewhere-{top}")
    cli("backup", "home.tar.gz")
    cli("restore", "home.tar.gz", "--to", tmp_path / "restored")
    saved = contents(root)
    saved.pop(Path("var/daemon.log"), None)
    assert contents(tmp_path / "restored") == saved


async def test_a_workspace_behind_a_link_can_be_read(tmp_path, model):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk" / "notes").write_text("NOTES")
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "workspace").symlink_to(tmp_path / "disk")
    duo = Duo(tmp_path, model)
    await duo.start()
    try:
        model.will(call("Read", path="notes"))
        await duo.say("go")
    finally:
        await duo.stop()
    assert model.requests[-1].results == ["NOTES"]


@pytest.mark.usefixtures("initialised")
def test_removing_a_trial_restore_leaves_the_real_homes_keys(cli, tmp_path):
    cli.home.env_file.parent.mkdir()
    cli.home.env_file.write_text(f"ALADUO_SEARCH_API_KEY={SECRET}\n")
    cli("backup", "all.tar.gz", "--secrets")
    cli("restore", "all.tar.gz", "--to", tmp_path / "trial")
    cli.variables["ALADUO_HOME"] = str(tmp_path / "trial")
    cli("uninstall", "--yes")
    cli.variables["ALADUO_HOME"] = str(cli.home.root)
    assert SECRET in cli.home.env_file.read_text()
    assert not list(cli.home.env_file.parent.glob(".env.restored*"))
    assert not (tmp_path / "trial").exists()


def test_first_commands_may_race(cli):
    commands = [["init"], ["init"], ["memory", "report"], ["daemon", "start"]]
    racing = [
        subprocess.Popen(
            [PROGRAM, *words], env=cli.variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        for words in commands
    ]
    errors = [process.communicate()[1] for process in racing]
    assert [process.returncode for process in racing] == [0] * 4, errors


@pytest.mark.usefixtures("served")
def test_make_finds_the_tasks_through_a_link_to_the_program(cli, tmp_path):
    require(shutil.which("make"), "make")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "duoduo").symlink_to(PROGRAM)
    cli.variables["PATH"] = f"{tmp_path / 'bin'}:{os.defpath}"
    cli("-C", cli.home.kernel, "tick", program=shutil.which("make"))
    inv = str(Path(sys.executable).with_name("inv"))
    cli("chat", "-m", "/remember my locker is 12")
    assert "my locker is 12" in cli("memory.why", "locker", program=inv, cwd=cli.home.kernel).stdout


@pytest.mark.usefixtures("initialised")
def test_the_service(cli, tmp_path):
    (stand_in := tmp_path / "bin" / "systemctl").parent.mkdir()
    stand_in.write_text(
        f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n'
        "[ $2 != start ] || duoduo daemon run >/dev/null 2>&1 &"
    )
    stand_in.chmod(0o755)
    cli.variables["PATH"] = f'{stand_in.parent}:/odd "100%":{cli.variables["PATH"]}'
    unit = tmp_path / cli.json("service", "install")["path"]
    assert f'Environment="ALADUO_HOME={cli.home.root}"' in unit.read_text()
    assert r"/odd \"100%%\"" in unit.read_text()
    assert cli.variables["ALADUO_API_KEY"] not in unit.read_text()
    assert cli.json("daemon", "start")["pid"] == cli.json("daemon", "status")["pid"]
    cli("service", "uninstall")
    verbs = [line.split()[1] for line in (tmp_path / "calls").read_text().splitlines()]
    assert verbs == ["daemon-reload", "enable", "start", "disable"]
    assert not unit.exists()
    agent = plistlib.loads(Service(cli.home, launchd=True).definition())
    assert agent["ProgramArguments"][1:] == ["daemon", "run"]
    assert agent["KeepAlive"] == {"SuccessfulExit": False}
