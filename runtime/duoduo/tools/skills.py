"""Skills: `SKILL.md` folders. The prompt lists them, and the model reads the one that it needs."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

from duoduo.events import AcceptSkill
from duoduo.home import Home, defaults
from duoduo.refusal import Failure, Refusal
from duoduo.store import descriptors, files, header_bounds
from duoduo.store.changed_files import is_settled, stamp_of
from duoduo.store.prompts import prompt
from duoduo.store.state_files import State, StateFile
from duoduo.store.store import Store
from duoduo.tools import folders

MAX_SKILLS = 100
MAX_FILES = 200
MAX_FILE_BYTES = 5_000_000


MAX_GUIDE_BYTES = 64_000
_LOCAL_ROOTS = ("skills", ".agents/skills", ".claude/skills")
_GUIDES = ("AGENTS.md", "CLAUDE.md")
_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)


class SkillState(StrEnum):
    LOADED = "loaded"
    WAITING = "waiting"  # For the owner's acceptance.
    BROKEN = "broken"


class _Accepted(State):
    skills: dict[str, str] = {}  # The digest of each skill's folder, by the path of its SKILL.md.


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: Path
    state: SkillState
    digest: str = ""
    is_guide: bool = False  # A workspace's AGENTS.md or CLAUDE.md. Its description is all of it.


class Skills:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.accepted = StateFile(store.home.kernel / "skills" / ".accepted.json", _Accepted)
        self.roots = (store.home.kernel / "skills", defaults() / "skills")

    def find(self, workspace: Path, *, private: bool) -> list[Skill]:
        """The kernel's skills, which only a private conversation sees, and then the workspace's."""
        trusted = _skill_files(self.roots) if private else []
        local = _skill_files([f"{workspace}/{root}" for root in _LOCAL_ROOTS])
        found: dict[str, Skill] = {}
        for place, path in enumerate([*trusted, *local][:MAX_SKILLS]):
            skill = self._read(path, trusted=place < len(trusted))
            found.setdefault(skill.name, skill)
        return [*found.values(), *self._guides(workspace)]

    def _guides(self, workspace: Path) -> list[Skill]:
        """One of the two is often a link to the other, and is then read once."""
        present = [name for name in _GUIDES if os.path.exists(f"{workspace}/{name}")]
        paths = {(workspace / name).resolve() for name in present}
        inside = [path for path in paths if path.parent == workspace and path.name in _GUIDES]
        return [self._guide(path) for path in sorted(inside) if path.is_file()]

    def _guide(self, path: Path) -> Skill:
        try:
            raw = folders.read_bytes(path, MAX_GUIDE_BYTES)
            text = files.decode(raw, path).strip()
            digest = hashlib.sha256(bytes(path) + b"\0" + raw).hexdigest()
            state = self._state(path, digest)
        except (Failure, OSError) as error:
            return Skill(path.name, str(error), path, SkillState.BROKEN)
        return Skill(path.name, text, path, state, digest, is_guide=True)

    def _state(self, path: Path, digest: str) -> SkillState:
        if self.accepted.load().skills.get(str(path)) == digest:
            return SkillState.LOADED
        return SkillState.WAITING

    def accept(self, skill: AcceptSkill) -> str:
        """Accept a skill exactly as it was shown. Any later change to its folder unloads it."""
        accepted = self.accepted.load()
        accepted.skills[skill.path] = skill.digest
        self.accepted.save(accepted)
        return f"Accepted {skill.path}."

    def _read(self, path: Path, trusted: bool) -> Skill:
        try:
            if trusted:
                return _trusted(path)
            name, description = _heading(path, trusted=False)
            digest = _digest(path.parent)
            return Skill(name, description, path, self._state(path, digest), digest)
        except (Failure, OSError) as error:
            return Skill(path.parent.name, str(error), path, SkillState.BROKEN)


def in_prompt(home: Home, loaded: list[Skill]) -> str:
    """The list of skills, and then the workspace's instructions whole."""
    skills = [each for each in loaded if not each.is_guide]
    parts = [prompt(home, "skills", skills="\n".join(_rows(skills)))] if skills else []
    for guide in loaded:
        if guide.is_guide:
            parts.append(prompt(home, "guide", name=guide.name, text=guide.description))
    return "\n\n".join(parts)


def _rows(skills: list[Skill]) -> Iterator[str]:
    """A long path is given once for all the skills under it."""
    last_root = ""
    for skill in skills:
        root, folder = os.path.split(os.path.dirname(skill.path))
        if root != last_root:
            yield f"In {root}/NAME/SKILL.md:"
        last_root = root
        yield f"- {folder}: {skill.description}"


def _trusted(path: Path) -> Skill:
    """Every turn lists these, and they seldom change."""
    stamp = stamp_of(path, follow_links=True)
    return _read_trusted(path, stamp if is_settled(stamp) else object())


@functools.lru_cache(maxsize=2 * MAX_SKILLS)
def _read_trusted(path: Path, version: object) -> Skill:
    name, description = _heading(path, trusted=True)
    return Skill(name, description, path, SkillState.LOADED)


def _heading(path: Path, trusted: bool) -> tuple[str, str]:
    """A skill's name and description."""
    # A workspace's links are not followed: they could lead to a file that the agent may not read.
    raw = folders.read_bytes(path.resolve() if trusted else path, header_bounds.MAX_BYTES)
    values = _header_values(files.decode(raw, path), path)
    description = " ".join(str(values.get("description", "")).split())
    if not description:
        raise Refusal("bad_skill", f"{path} has no description in its frontmatter.")
    name = " ".join(str(values.get("name") or path.parent.name).split())
    return name[:64], description[:1024]


def _skill_files(roots: Iterable[Path | str]) -> list[Path]:
    found: list[str] = []
    for root in filter(os.path.isdir, roots):
        with suppress(PermissionError):
            paths = [f"{root}/{name}/SKILL.md" for name in sorted(os.listdir(root))]
            found += filter(os.path.exists, paths)
    return list(map(_as_path, found))


# Making a `Path` costs more than looking for the file, and every turn lists the same ones.
_as_path = functools.lru_cache(maxsize=2 * MAX_SKILLS)(Path)


def _header_values(text: str, path: Path) -> Mapping[str, object]:
    """Other agents take `key: the rest of the line`, even where that is not valid YAML."""
    try:
        return descriptors.parse(text, path).values
    except Refusal:
        header = _HEADER.match(text)
        if header is None:
            raise
    pairs = re.findall(r"^(\w+):[ \t]*(?:[|>][+-]?$)?(.*(?:\n[ \t]+.*)*)", header[1], re.MULTILINE)
    return {name.lower(): value.strip().strip("\"'") for name, value in pairs}


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for count, path in enumerate(_files_in(folder), 1):
        if count > MAX_FILES:
            raise Refusal("bad_skill", f"{folder} has more than {MAX_FILES} files.")
        content = hashlib.sha256(folders.read_bytes(path, MAX_FILE_BYTES)).digest()
        digest.update(bytes(path.relative_to(folder)) + b"\0" + content)
    return digest.hexdigest()


def _files_in(folder: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(folder):
        children[:] = sorted(child for child in children if child != "__pycache__")
        yield from sorted(Path(parent, name) for name in names)
