"""Settings resolve key by key: session, instance, kind, global. Their files are read afresh."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from duoduo.home import Home, kind_of
from duoduo.refusal import Failure, Refusal
from duoduo.store import descriptors, files, keys
from duoduo.store.descriptors import Descriptor
from duoduo.store.kernel_repository import KernelRepository
from duoduo.store.keys import Key

T = TypeVar("T")


class Settings(Struct, frozen=True):
    layers: tuple[tuple[str, Descriptor], ...]  # The most specific first.
    warnings: tuple[str, ...] = ()

    def __getitem__(self, key: Key[T]) -> T:
        return self.resolve(key)[0]

    def resolve(self, key: Key[T]) -> tuple[T, str]:
        """A value and the layer that it comes from. A bad value is refused, never passed over."""
        for layer, descriptor in self.layers:
            if key.name not in descriptor.values:
                continue
            try:
                return key.read(descriptor.values[key.name]), layer
            except Refusal as refusal:
                code = "runtime_unavailable" if key.name == keys.RUNTIME.name else refusal.code
                where = descriptor.where(key.name)
                raise Refusal(code, f"{where}: {key.name}: {refusal.message}") from None
        return key.default, "default"

    def names(self) -> set[str]:
        """The keys that some layer sets."""
        return {name for _, descriptor in self.layers for name in descriptor.values}

    def names_under(self, group: str) -> list[str]:
        """The names that the owner has given within a group, such as those of MCP servers."""
        prefix = f"{group}."
        return sorted(name.removeprefix(prefix) for name in self.names() if name.startswith(prefix))

    def mcp_servers(self) -> dict[str, keys.McpServer]:
        return {name: self[keys.mcp_server(name)] for name in self.names_under("mcp")}

    def prompts(self) -> list[str]:
        return [descriptor.body for _, descriptor in reversed(self.layers) if descriptor.body]

    def under(self, layer: str, path: Path, values: Mapping[str, object]) -> "Settings":
        """These settings with one more layer on top."""
        descriptor = Descriptor(path, dict(values))
        return Settings(((layer, descriptor), *self.layers), self.warnings)

    def under_choice(self, layer: str, path: Path, choice: "ModelChoice") -> "Settings":
        """The same for a job or a partition, whose model and effort apply to its runtime."""
        runtime = choice.runtime or self[keys.RUNTIME]
        chosen = {
            keys.RUNTIME.name: choice.runtime,
            keys.model(runtime).name: choice.model,
            keys.effort(runtime).name: choice.effort,
        }
        return self.under(layer, path, {name: value for name, value in chosen.items() if value})


class ModelChoice(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """The settings with which a job's or a partition's own file chooses its model."""

    runtime: keys.Runtime | None = None
    model: str | None = None
    effort: keys.Effort | None = None


class Config:
    def __init__(self, home: Home, git: KernelRepository) -> None:
        self._home = home
        self._git = git
        self._good: dict[Path, Descriptor] = {}

    def global_path(self) -> Path:
        return self.kind_path("global")

    def kind_path(self, kind: str) -> Path:
        return _kind_path(self._home.kernel, kind)

    def instance_path(self, session: str) -> Path:
        return self._home.instance(session) / "descriptor.md"

    def host(self, kind: str = "") -> Settings:
        kinds = [("kind", self.kind_path(kind))] if kind else []
        return self._stack([*kinds, ("global", self.global_path())])

    def session(self, key: str, overrides: dict[str, str]) -> Settings:
        paths = [
            ("instance", self.instance_path(key)),
            ("kind", self.kind_path(kind_of(key))),
            ("global", self.global_path()),
        ]
        return self._stack(paths).under(
            "session", self._home.session(key) / "state.json", overrides
        )

    def change(self, path: Path, changes: dict[str, Any]) -> None:
        """Set or remove keys on the owner's word, and commit that."""
        if self._git.obstacle() and descriptors.edited(path, changes) == files.read(path):
            return  # A channel sets again at each start what is set already.
        self._git.require_ready()
        descriptors.update(path, changes)
        message = f"Change {', '.join(changes)} in {path.relative_to(self._home.kernel)}"
        with suppress(Failure):  # The setting holds either way, and the next tick commits it.
            self._git.commit(message, "owner", {path})

    def problems(self) -> list[str]:
        """Everything wrong in any descriptor, with file and line."""
        return [problem for path in self.paths() for problem in _problems_in(path)]

    def paths(self) -> list[Path]:
        kernel = self._home.kernel
        return sorted([*kernel.glob("config/*.md"), *kernel.glob("channels/*/*/descriptor.md")])

    def _stack(self, paths: Sequence[tuple[str, Path]]) -> Settings:
        layers = []
        warnings = []
        for layer, path in paths:
            try:
                self._good[path] = descriptors.load(path)
            except Refusal as refusal:
                if path not in self._good:
                    self._good[path] = self._committed(path, refusal)
                meanwhile = "Its last readable version applies until you fix it."
                warnings.append(f"{refusal.message} {meanwhile}")
            layers.append((layer, self._good[path]))
        return Settings(tuple(layers), tuple(warnings))

    def _committed(self, path: Path, refusal: Refusal) -> Descriptor:
        from duoduo.store.git_log import GitLog

        for content in GitLog(self._home.kernel).versions(path):
            try:
                return descriptors.parse(files.decode(content, path), path)
            except Refusal:
                continue
        raise refusal


@functools.lru_cache(maxsize=64)
def _kind_path(kernel: Path, kind: str) -> Path:
    return kernel / "config" / f"{kind}.md"


def _problems_in(path: Path) -> Iterator[str]:
    try:
        descriptor = descriptors.load(path)
    except Refusal as refusal:
        yield refusal.message
        return
    for name, value in descriptor.values.items():
        try:
            keys.find(name).read(value)
        except Refusal as refusal:
            yield f"{descriptor.where(name)}: {refusal.message}"
