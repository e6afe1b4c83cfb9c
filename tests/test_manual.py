"""The docs and the skills against the real command line."""

import re
import shlex
from pathlib import Path

import click
import pytest

from duoduo import tasks
from duoduo.cli.commands import root
from duoduo.operations import registry
from duoduo.store import descriptors, keys

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("skills/*/SKILL.md")]
OPERATIONS = [name for group in registry.groups() for name in registry.load(group)]


def commands_in(page):
    text = page.read_text()
    fenced = "\n".join(
        re.findall(r"^ *```(?:sh|console)?\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    )
    inline = re.findall(
        r"`([^`]+)`", re.sub(r"^ *```.*?^ *```", "", text, flags=re.MULTILINE | re.DOTALL)
    )
    for line in [*fenced.split("\n"), *(" ".join(span.split()) for span in inline)]:
        yield from re.findall(
            r"(?:^|&& |\$\(|\.venv/bin/)duoduo ((?:(?! && | [<>#] |\)\"$).)+)", line.strip()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_option_setting_and_link_exists(page):
    for text in commands_in(page):
        words = [
            {"KIND": "feishu"}.get(word, word.strip("[]"))
            for word in shlex.split(text.replace("…", "X"))
        ]
        command = root()
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, f"no such command: duoduo {text}"
        flags = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        given = words[: words.index("--")] if "--" in words else words
        assert {word for word in given if re.match(r"--?[a-z]", word)} <= flags, (
            f"no such option: duoduo {text}"
        )
        for word in words if command.name == "config" else ():
            if re.match(r"[a-z_.]+=", word):
                keys.find(word.partition("=")[0])
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), f"dead link to {target}"
        if anchor:
            headings = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], anchor


def test_the_reference_names_every_command():
    text = (ROOT / "docs/commands.md").read_text()
    rows = {row.split("`")[1].split()[0]: row for row in text.split("\n") if row.startswith("| `")}
    for first, *rest in (name.split() for name in OPERATIONS if not name.startswith("channel ")):
        assert all(re.search(rf"\b{word}\b", rows[first]) for word in rest), (first, rest)
        assert first in rows


def test_every_operation_is_an_invoke_task():
    assert set(tasks.collection().task_names) == {name.replace(" ", ".") for name in OPERATIONS}


def test_the_skills_are_well_formed_and_can_be_shared(cli):
    cli("skills", "install", "claude")
    copies = sorted((cli.folder.parent / "user/.claude/skills").glob("*/SKILL.md"))
    assert [descriptors.load(copy).values["name"] for copy in copies] == sorted(
        p.name for p in ROOT.glob("skills/*")
    )
    copies[0].write_text("edited")
    assert "skill_exists" in cli("skills", "install", "claude", status=2).stderr


def test_shell_completion(cli):
    assert "_DUODUO_COMPLETE" in cli("completion", "bash").stdout
    cli.variables |= {
        "_DUODUO_COMPLETE": "bash_complete",
        "COMP_WORDS": "duoduo memory ch",
        "COMP_CWORD": "2",
    }
    assert cli().stdout == "plain,check\n"
