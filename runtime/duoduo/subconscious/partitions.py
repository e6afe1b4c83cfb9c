"""Partitions and the playlist, read from the kernel on every tick."""

import re
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec import Struct

from duoduo.decoding import Amount, Count, decode_settings
from duoduo.home import Home, defaults
from duoduo.refusal import Refusal
from duoduo.session_kinds import PARTITION
from duoduo.store import descriptors, files
from duoduo.store.settings import ModelChoice, Settings
from duoduo.store.store import Store

_LISTED = re.compile(r"^\s*(?:[-*+]|\d+[.)])\s+(?:\[.\]\s*)?`?([\w.-]+)", re.MULTILINE)


class Role(StrEnum):
    DISTILLER = "distiller"
    WEAVER = "weaver"
    TRACKER = "tracker"
    COMMITTER = "committer"
    CUSTOM = "custom"


class PartitionSettings(ModelChoice, frozen=True):
    enabled: bool = True
    cooldown_seconds: Amount = 0
    budget_seconds: Count = msgspec.field(default=300, name="budget.seconds")
    budget_tokens: Count = msgspec.field(default=80_000, name="budget.tokens")
    description: str = ""
    contract_version: Count = msgspec.field(default=1, name="contract.version")
    role: Role = msgspec.field(default=Role.CUSTOM, name="contract.role")
    consumes: list[str] = msgspec.field(default=[], name="contract.consumes")
    owns: list[str] = msgspec.field(default=[], name="contract.owns")


class Partition(Struct, frozen=True):
    name: str
    folder: Path
    prompt: str
    settings: PartitionSettings

    @property
    def role(self) -> Role:
        return self.settings.role

    @property
    def session(self) -> str:
        return PARTITION.key(self.name)


def playlist(home: Home) -> tuple[list[Partition], list[str]]:
    """The readable partitions in playlist order, unlisted ones last, and what is wrong."""
    root = home.kernel / "subconscious"
    found = {}
    problems: list[str] = []
    for path in sorted(root.glob("*/CLAUDE.md")):
        try:
            found[path.parent.name.lower()] = _load(path)
        except Refusal as refusal:
            problems.append(f"{refusal.message} This partition does not run until that is fixed.")
    order = dict.fromkeys([*_listed(root, problems), *found])
    return [found[name] for name in order if name in found], problems


def _listed(root: Path, problems: list[str]) -> list[str]:
    path = root / "playlist.md"
    try:
        names = _LISTED.findall(files.read(path))
    except Refusal as refusal:
        problems.append(refusal.message)
        return []
    folders = {folder.name.lower() for folder in root.glob("*/")}
    for name in names:
        if name.lower() not in folders:
            problems.append(f"{path} lists {name}, which has no folder.")
    return [name.lower() for name in names]


def _load(path: Path) -> Partition:
    descriptor = descriptors.load(path)
    name = path.parent.name
    if not re.fullmatch(r"[\w.-]{1,60}", name):
        raise Refusal(
            "bad_descriptor",
            f"{path.parent}: a partition's name takes letters, digits, dots and hyphens.",
        )
    given = dict(descriptor.values)
    # A shipped partition's contract is the release's, and no other partition can claim its role.
    given.pop("contract.role", None)
    given.pop("contract.owns", None)
    shipped = descriptors.load(defaults() / "kernel" / "subconscious" / name / "CLAUDE.md")
    given |= {key: value for key, value in shipped.values.items() if key.startswith("contract.")}
    settings = decode_settings(given, PartitionSettings, descriptor.where)
    return Partition(name, path.parent, descriptor.body, settings)


def settings_of(store: Store, partition: Partition) -> Settings:
    path = partition.folder / "CLAUDE.md"
    return store.config.host().under_choice("partition", path, partition.settings)
