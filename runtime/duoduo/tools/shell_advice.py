"""Telling the model which permission would get a command past the guard that it met."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from duoduo.tool import Outcome
from duoduo.tools.checkpoints import shown
from duoduo.tools.shell_plan import Plan

_READ_ONLY = re.compile(r"read-only file ?system|EROFS|Operation not permitted", re.IGNORECASE)
_OFFLINE = re.compile(
    r"could not resolve|name resolution|name or service not known|nodename nor servname|dns error"
    r"|network is unreachable|ENETUNREACH|EAI_AGAIN|ENOTFOUND|no such host|ECONNREFUSED"
    r"|connection refused|(failed|unable|couldn't|could not) (to )?connect",
    re.IGNORECASE,
)
_MISSING = re.compile(r"No such file or directory|ENOENT")
_IN_A_HOME = re.compile(r"~/|\$HOME|/(home|Users|root)/")
_WRITE = "[The sandbox is read-only. Run it again with write=true.]"
_HISTORY = "[.git is writable only for a command that itself runs `git add`, `commit` or the like.]"
_GIT_SETTINGS = "[Git's config and hooks are always read-only. Use `git -c NAME=VALUE`.]"
_ELSEWHERE = "[Only this folder, /tmp and $HOME can be written. For an added folder, set `folder`.]"
_NETWORK = "[The sandbox is offline. With network=true it reaches the internet and this machine.]"
_OUTSIDE = "[Only this conversation's folders are here. The owner adds one: `duoduo folder add`.]"


def with_advice(outcome: Outcome, plan: Plan) -> Outcome:
    advice = list(_advice(outcome, plan))
    if not advice:
        return outcome
    return structs.replace(outcome, text="\n".join([outcome.text, *advice]))


def _advice(outcome: Outcome, plan: Plan) -> Iterator[str]:
    text = outcome.text[-20_000:]
    is_read_only = _READ_ONLY.search(text) is not None
    is_busy = "resource busy" in text.lower()
    if plan.guarded() and (is_read_only or is_busy):
        yield _name_to_ask("Too large to undo, so read-only", plan.guarded())
    elif is_read_only or (is_busy and ".git/config" in text):
        yield _about_writing(text, plan)
    if plan.hidden() and (outcome.error or "Permission denied" in text):
        yield _name_to_ask("These may hold keys, so they are hidden", plan.hidden())
    if not plan.is_online and _OFFLINE.search(text):
        yield _NETWORK
    if outcome.error and _MISSING.search(text) and _names_another_folder(plan):
        yield _OUTSIDE


def _about_writing(text: str, plan: Plan) -> str:
    if not plan.writes:
        return _WRITE
    if ".git/config" in text or ".git/hooks" in text:
        return _GIT_SETTINGS
    if ".git/" in text:
        return _HISTORY
    return _ELSEWHERE


def _names_another_folder(plan: Plan) -> bool:
    return _IN_A_HOME.search(plan.command.replace(str(plan.root), "")) is not None


def _name_to_ask(reason: str, paths: Sequence[Path]) -> str:
    names = ", ".join(shown(path) for path in paths[:5])
    if len(paths) > 5:
        names += f" and {len(paths) - 5} more"
    return f"[{reason}: {names}. If one is needed, name it in the command to ask the owner.]"
