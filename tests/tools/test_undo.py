"""Whatever the agent changes in files comes back with /undo, or was asked about first."""

import os
import random
import shutil

import pytest
from tests.harness import require

from duoduo.testing.script import call
from duoduo.tools import sandbox


@pytest.fixture(autouse=True)
def bubblewrap():
    require(sandbox.available(os.environ["PATH"]), "bubblewrap")


@pytest.fixture
def large(duo):
    path = duo.home.workspace / "film.mov"
    path.touch()
    os.truncate(path, 310_000_000)
    return path


async def shell(duo, command):
    duo.model.will(call("Shell", command=command, write=True))
    await duo.say("go")
    return duo.model.requests[-1].results[-1]


def described(folder):
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            found[path] = os.readlink(path)
        else:
            found[path] = (path.stat().st_mode, path.is_file() and path.read_bytes())
    return found


async def test_one_large_file_leaves_undo_on_for_the_small_ones(duo, large):
    notes = duo.home.workspace / "notes.md"
    notes.write_text("mine")
    await shell(duo, "rm notes.md")
    assert not notes.exists()
    await duo.say("/undo")
    await duo.say("/allow")
    assert notes.read_text() == "mine"


async def test_files_that_were_declined_can_be_asked_for_again(duo):
    notes = duo.home.workspace / "notes.md"
    notes.write_text("mine")
    await shell(duo, "rm notes.md")
    await duo.say("/undo")
    await duo.say("/deny")
    assert "/undo files" in (await duo.say("/undo")).text
    await duo.say("/undo files")
    await duo.say("/allow")
    assert notes.read_text() == "mine"
    assert "No file" in (await duo.say("/undo files")).text


async def test_files_from_before_a_clear_are_not_named_again(duo):
    (duo.home.workspace / "notes.md").write_text("mine")
    await shell(duo, "rm notes.md")
    for command in ("/undo", "/deny", "/clear"):
        await duo.say(command)
    assert "No file" in (await duo.say("/undo files")).text


async def test_what_cannot_be_undone_is_guarded_until_the_owner_allows_it(duo, large):
    assert "Too large to undo" in await shell(duo, "rm -f *")
    assert large.exists()
    duo.model.will(call("Shell", command="rm film.mov", write=True))
    message = await duo.send("go")
    assert "/undo cannot bring back" in (await duo.asked()).text
    await duo.say("/allow")
    await duo.answer(message)
    assert not large.exists()
    assert f"no copy is kept: {large}" in (await duo.say("/undo")).text


async def test_links_modes_folders_and_odd_names_come_back(duo):
    workspace = duo.home.workspace
    for folder in ("empty", "deep/er"):
        (workspace / folder).mkdir(parents=True)
    for name in (os.fsdecode(b"caf\xe9.txt"), "deep/er/file", "script", "becomes-link"):
        (workspace / name).write_text("before")
    for name in ("deleted-link", "moved-link", "becomes-file"):
        (workspace / name).symlink_to("script")
    before = described(workspace)
    await shell(
        duo,
        "rm -r caf* deep empty deleted-link becomes-*; ln -sfn /etc moved-link; chmod 700 script; "
        "ln -s /etc/hostname becomes-link; echo x > becomes-file; mkdir -p new/inner",
    )
    assert described(workspace) != before
    await duo.say("/undo")
    await duo.say("/allow")
    assert described(workspace) == before


async def test_a_long_list_of_files_goes_on_in_a_file_and_all_come_back(duo):
    workspace = duo.home.workspace
    for number in range(300):
        (workspace / f"{number}.txt").write_text("before")
    before = described(workspace)
    await shell(duo, "rm *.txt")
    await duo.say("/undo")
    question = (await duo.asked()).text
    (listing,) = (duo.home.var / "changes").glob("*.txt")
    assert question.endswith(f"and 200 more, 200 of them uncertain. All are listed in {listing}")
    assert len(listing.read_text().splitlines()) == 300
    assert "299.txt" not in str(duo.events("workspace.changed"))
    await duo.restart()
    await duo.say("/allow")
    assert described(workspace) == before


async def test_undo_says_that_a_commit_stays(duo):
    require(shutil.which("git"), "git")
    duo.git("init", "--quiet", duo.home.workspace)
    await shell(duo, "echo a > a; git add a; git -c user.name=a -c user.email=a@b commit -qm a")
    assert "stays; Git can revert it" in (await duo.say("/undo")).text


async def test_an_edit_during_a_command_is_marked_as_uncertain(duo):
    workspace = duo.home.workspace
    (workspace / "diary").write_text("before")
    command = "touch started; until [ -e go ]; do sleep 0.02; done"
    duo.model.will(call("Shell", command=command, write=True))
    message = await duo.send("go")
    await duo.until((workspace / "started").exists)
    (workspace / "diary").write_text("the owner's")
    (workspace / "go").touch()
    await duo.answer(message)
    await duo.say("/undo")
    rows = (await duo.asked()).text.splitlines()
    assert [row.split()[1] for row in rows if "uncertain" in row] == [str(workspace / "diary")]


async def test_appends_to_a_large_file_share_their_copies(duo):
    size = 20_000_000
    path = duo.home.workspace / "data"
    path.write_bytes(random.Random(1).randbytes(size))
    for _ in range(5):
        await shell(duo, "echo more >> data")
    kept = sum(each.stat().st_size for each in (duo.home.var / "checkpoints").iterdir())
    assert kept < size * 1.1
    await duo.say("/undo 5")
    await duo.say("/allow")
    assert path.stat().st_size == size
