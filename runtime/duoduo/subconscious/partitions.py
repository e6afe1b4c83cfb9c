"""Partitions and the playlist, read from the kernel on every tick."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duoduo.home import Home, defaults
from duoduo.refusal import Refusal, unknown
from duoduo.store import descriptors, files, keys

_KEYS = {
    "enabled": keys.Key(keys.flag, True),
    "cooldown_seconds": keys.Key(keys.amount, 0),
    "budget.seconds": keys.Key(keys.count, 300),
    "budget.tokens": keys.Key(keys.count, 80_000),
    "runtime": keys.Key(keys.choice(*keys.RUNTIMES)),
    "model": keys.Key(keys.text),
    "effort": keys.Key(keys.choice(*keys.EFFORTS)),
    "description": keys.Key(keys.text),
    "contract.version": keys.Key(keys.count, 1),
    "contract.role": keys.Key(keys.text, "custom"),
    "contract.consumes": keys.Key(keys.texts, []),
    "contract.owns": keys.Key(keys.texts, []),
}


@dataclass(frozen=True)
class Partition:
    name: str
    folder: Path
    prompt: str
    values: dict[str, Any]

    @property
    def role(self) -> str:
        return str(self.values["contract.role"])

    @property
    def session(self) -> str:
        return f"partition:{self.name}"

    @property
    def overrides(self) -> dict[str, Any]:
        return {name: self.values[name] for name in ("runtime", "model", "effort") if self.values[name]}


def playlist(home: Home) -> tuple[list[Partition], list[str]]:
    """Every readable partition in playlist order, with unlisted ones last, and what is wrong with any other."""
    root, found, problems = home.kernel / "subconscious", {}, []
    for path in sorted(root.glob("*/CLAUDE.md")):
        try:
            found[path.parent.name.lower()] = _load(path)
        except Refusal as refusal:
            problems.append(f"{refusal.message} This partition does not run until that is fixed.")
    try:
        listed = re.findall(r"^\s*(?:[-*+]|\d+[.)])\s+(?:\[.\]\s*)?`?([\w.-]+)", files.read(root / "playlist.md"), re.M)
    except Refusal as refusal:
        listed = []
        problems.append(refusal.message)
    folders = {path.name.lower() for path in root.glob("*/")}
    problems += [
        f"{root / 'playlist.md'} lists {name}, which has no folder." for name in listed if name.lower() not in folders
    ]
    return [found[name] for name in dict.fromkeys([*map(str.lower, listed), *found]) if name in found], problems


def _load(path: Path) -> Partition:
    descriptor, name = descriptors.load(path), path.parent.name
    if not re.fullmatch(r"[\w.-]{1,60}", name):
        raise Refusal("bad_descriptor", f"{path.parent}: a partition's name takes letters, digits, dots and hyphens.")
    given = dict(descriptor.values)
    # The contract of a shipped partition is the release's, whatever this copy says. No other can claim its role.
    given.pop("contract.role", None)
    given.pop("contract.owns", None)
    shipped = descriptors.load(defaults() / "kernel" / "subconscious" / name / "CLAUDE.md")
    given |= {key: value for key, value in shipped.values.items() if key.startswith("contract.")}
    values = {key: known.default for key, known in _KEYS.items()}
    for key, value in given.items():
        try:
            if key not in _KEYS:
                raise unknown("unknown_key", "setting", key, _KEYS)
            values[key] = _KEYS[key].read(value)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"{descriptor.where(key)}: {refusal.message}") from None
    return Partition(name, path.parent, descriptor.body, values)
