"""Settings resolve key by key: session, instance, kind, global. The files are read afresh for each message."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duoduo.home import Home, kind_of
from duoduo.refusal import Failure, Refusal
from duoduo.store import descriptors, files, keys
from duoduo.store.audit import Audit
from duoduo.store.descriptors import Descriptor


@dataclass(frozen=True)
class Settings:
    layers: tuple[tuple[str, Descriptor], ...]  # The most specific first.
    warnings: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.resolve(name)[0]

    def resolve(self, name: str) -> tuple[Any, str]:
        """A value and the layer that it comes from. A bad value is refused, never passed over."""
        key = keys.find(name)
        for layer, descriptor in self.layers:
            if name in descriptor.values:
                try:
                    return key.read(descriptor.values[name]), layer
                except Refusal as refusal:
                    code = "runtime_unavailable" if name == "runtime" else refusal.code
                    raise Refusal(code, f"{descriptor.where(name)}: {name}: {refusal.message}") from None
        return key.default, "default"

    def names(self) -> set[str]:
        """The keys that some layer sets."""
        return {name for _, descriptor in self.layers for name in descriptor.values}

    def table(self, prefix: str) -> dict[str, Any]:
        """Every setting under a prefix, by the rest of its name."""
        names = self.names() | set(keys.KEYS)
        wanted = sorted(name for name in names if name.startswith(prefix + ".") and not name.endswith("*"))
        return {name[len(prefix) + 1 :]: self[name] for name in wanted}

    def prompts(self) -> list[str]:
        return [descriptor.body for _, descriptor in reversed(self.layers) if descriptor.body]

    def under(self, layer: str, path: Path, values: dict[str, Any]) -> "Settings":
        """These settings with one more layer on top. Its `model` and `effort` apply to whichever runtime results."""
        merged = Settings(((layer, Descriptor(path, values)), *self.layers))
        named = {f"{merged['runtime']}.{key}" if key in ("model", "effort") else key: v for key, v in values.items()}
        return Settings(((layer, Descriptor(path, named)), *self.layers), self.warnings)


class Config:
    def __init__(self, home: Home, audit: Audit) -> None:
        self._home = home
        self._audit = audit
        self._good: dict[Path, Descriptor] = {}

    def global_path(self) -> Path:
        return self.kind_path("global")

    def kind_path(self, kind: str) -> Path:
        return self._home.kernel / "config" / f"{kind}.md"

    def instance_path(self, session: str) -> Path:
        return self._home.instance(session) / "descriptor.md"

    def host(self, kind: str = "") -> Settings:
        kinds = [("kind", self.kind_path(kind))] if kind else []
        return self._stack([*kinds, ("global", self.global_path())])

    def session(self, key: str, overrides: dict[str, Any]) -> Settings:
        paths = [
            ("instance", self.instance_path(key)),
            ("kind", self.kind_path(kind_of(key))),
            ("global", self.global_path()),
        ]
        return self._stack(paths).under("session", self._home.session(key) / "state.json", overrides)

    def change(self, path: Path, changes: dict[str, Any]) -> None:
        """Set or remove keys on the owner's word, and commit that."""
        descriptors.update(path, changes)
        with suppress(Failure):  # The setting holds either way, and the next tick commits it.
            self._audit.commit(f"Change {', '.join(changes)} in {path.relative_to(self._home.kernel)}", "owner", {path})

    def problems(self) -> list[str]:
        """Everything wrong in any descriptor, with file and line."""
        found = []
        kernel = self._home.kernel
        for path in sorted([*kernel.glob("config/*.md"), *kernel.glob("channels/*/*/descriptor.md")]):
            try:
                descriptor = descriptors.load(path)
            except Refusal as refusal:
                found.append(refusal.message)
                continue
            for name, value in descriptor.values.items():
                try:
                    keys.find(name).read(value)
                except Refusal as refusal:
                    found.append(f"{descriptor.where(name)}: {refusal.message}")
        return found

    def _stack(self, paths: Sequence[tuple[str, Path]]) -> Settings:
        layers, warnings = [], []
        for layer, path in paths:
            try:
                self._good[path] = descriptors.load(path)
            except Refusal as refusal:
                self._good[path] = self._good.get(path) or self._committed(path, refusal)
                warnings.append(f"{refusal.message} Its last readable version applies until you fix it.")
            layers.append((layer, self._good[path]))
        return Settings(tuple(layers), tuple(warnings))

    def _committed(self, path: Path, refusal: Refusal) -> Descriptor:
        for content in self._audit.versions(path):
            try:
                return descriptors.parse(files.decode(content, path), path)
            except Refusal:
                continue
        raise refusal
