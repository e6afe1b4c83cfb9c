"""Whether the settings that matter for safety still are what the owner last accepted."""

import functools
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from duoduo import channel
from duoduo.gateways.status import enabled
from duoduo.refusal import Failure, Refusal
from duoduo.store import descriptors
from duoduo.store.state_files import State, StateFile
from duoduo.store.store import Store

# The sources that are no descriptor.
ENV = ".env"
CHANNELS = "channels"
_WHO = "Who can talk to it"
_MODEL = "Model connection"
_AREAS = {
    r"memory|started .*": _WHO,
    r"before_acting|folders|always|workspace|approval\..*|caps\..*": "Tools and permissions",
    r"computer\..*": "Tools and permissions",
    r"(search|github|mcp)\..*|ALADUO_(SEARCH|GITHUB|MCP)_.*": "Connected services",
    r"runtime|\w+\.(local_)?model|profile\..*|ALADUO_CREDENTIAL_.*": _MODEL,
    r"ALADUO_(JUDGE_)?(BASE_URL|API_KEY|MODEL)": _MODEL,
    r"model|builtin\.fallback|ALADUO_API|ALADUO_\w+_PROGRAM": _MODEL,
}
_PARTITIONS = "subconscious/"
_HIDDEN = "[secret "
_ADDRESS = re.compile(r"(\w+?)_(BASE_URL|API_URL|URL|DOMAIN)")
# By source: a descriptor's path in the kernel, ENV or CHANNELS.
Snapshot = dict[str, dict[str, Any]]


class _Accepted(State):
    settings: Snapshot = {}
    watched: list[str] = []  # The patterns under which `settings` was taken.
    shown: list[str] = []  # The ids in the last listing that held any.


class Difference(Struct, frozen=True):
    area: str
    source: str
    key: str
    accepted: Any
    now: Any
    id: str  # It changes when the setting changes again.

    @property
    def is_secret(self) -> bool:
        return self.source == ENV and _HIDDEN in f"{self.accepted}{self.now}"


class Drift:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._file = StateFile(store.home.var / "accepted-settings.json", _Accepted)

    def start(self) -> None:
        """What a setting is when it is first watched counts as accepted."""
        with suppress(Failure, OSError):  # `problems` names what cannot be read.
            self._accepted()

    def problems(self) -> list[str]:
        self.differences()
        return []

    def changed_areas(self) -> list[str]:
        try:
            return sorted({each.area for each in self.differences()})
        except Failure:  # `problems` gives the cause.
            return []

    def differences(self) -> list[Difference]:
        accepted = self._accepted().settings
        now = self._snapshot(accepted)
        found = []
        for source in sorted(accepted | now):
            before = accepted.get(source, {})
            after = now.get(source, {})
            for key in sorted(before | after):
                if before.get(key) != after.get(key):
                    found.append(_difference(source, key, before.get(key), after.get(key)))
        return found

    def show(self) -> list[Difference]:
        """The differences, noted as seen by the owner."""
        found = self.differences()
        state = self._accepted()
        ids = [each.id for each in found]
        if ids != state.shown:
            state.shown = ids
            self._file.save(state)
        return found

    def chosen(self, ids: Sequence[str]) -> list[Difference]:
        """What a decision is about: the named changes, or else those that were last shown.

        An address and its key are one decision, if both have changed.
        """
        found = {each.id: each for each in self.differences()}
        for name in ids:
            if name not in found:
                advice = "It may have changed again. See `duoduo settings changes`."
                raise Refusal("unknown_change", f"There is no change {name[:40]!r}. {advice}")
        named = [found[name] for name in ids or self._accepted().shown or found if name in found]
        return [each for each in found.values() if any(_go_together(each, one) for one in named)]

    def accept(self, chosen: list[Difference]) -> None:
        state = self._accepted()
        for each in chosen:
            values = state.settings.setdefault(each.source, {})
            values.pop(each.key, None)
            if each.now is not None:
                values[each.key] = each.now
        self._file.save(state)

    def decided(self) -> None:
        """Forget the last listing, unless something unseen is left that it must hold back."""
        state = self._accepted()
        if not self.differences() and state.shown:
            state.shown = []
            self._file.save(state)

    def revert(self, chosen: list[Difference]) -> list[Difference]:
        """Put settings back. Returns those that the owner must put back themselves."""
        exported = [each for each in chosen if self._is_exported(each)]
        stuck = [each for each in chosen if any(_go_together(each, one) for one in exported)]
        left = list(stuck)
        # A key goes before its address, so that it is never sent to the old one.
        for each in sorted(chosen, key=lambda each: not each.is_secret):
            if each not in stuck and not self._revert(each, chosen):
                left.append(each)
        return left

    def _is_exported(self, difference: Difference) -> bool:
        return difference.source == ENV and difference.key in self._store.environment.process

    def _revert(self, difference: Difference, chosen: list[Difference]) -> bool:
        """A secret's old value was never kept. A new one is set aside in `.env`, not deleted."""
        environment = self._store.environment
        is_lost = _HIDDEN in json.dumps(difference.accepted)
        if difference.is_secret:
            address_returns = any(_is_key_for(difference, each) for each in chosen)
            if address_returns or not is_lost:
                environment.set_aside(difference.key)
        if is_lost:
            return False
        if difference.source != ENV:
            path = self._store.home.kernel / difference.source
            self._store.config.change(path, {difference.key: difference.accepted})
        elif difference.accepted is None:
            environment.set_aside(difference.key)
        else:
            environment.set(difference.key, difference.accepted)
        return True

    def _accepted(self) -> _Accepted:
        state = self._file.load()
        watched = [*_areas(), _PARTITIONS]
        if state.watched != watched:
            self._adopt_newly_watched(state)
            state.watched = watched
            self._file.save(state)
        return state

    def _adopt_newly_watched(self, state: _Accepted) -> None:
        """A new release or a new channel watches more. That is no change of the owner's."""
        known = state.watched or _patterns_in_use(state.settings)
        for source, values in self._snapshot(state.settings).items():
            is_new_source = source.startswith(_PARTITIONS) and _PARTITIONS not in known
            for key, value in values.items():
                if is_new_source or not any(re.fullmatch(pattern, key) for pattern in known):
                    state.settings.setdefault(source, {}).setdefault(key, value)

    def _snapshot(self, accepted: Snapshot) -> Snapshot:
        """A file that cannot be read is named elsewhere, and does not count as emptied."""
        home = self._store.home
        found: Snapshot = {CHANNELS: {f"started {kind}": True for kind in enabled(home)}}
        paths = [*self._store.config.paths(), *home.kernel.glob(f"{_PARTITIONS}*/CLAUDE.md")]
        for source in [ENV, *(str(path.relative_to(home.kernel)) for path in paths)]:
            try:
                found[source] = self._watched_values(source)
            except Refusal:
                found[source] = accepted.get(source, {})
        return found

    def _watched_values(self, source: str) -> dict[str, Any]:
        environment = self._store.environment
        if source == ENV:
            values: dict[str, Any] = environment.stored() | environment.process
        else:
            values = descriptors.load(self._store.home.kernel / source).values
        watched = {key: value for key, value in values.items() if value != "" and _area(key)}
        return {key: self._concealed(key, value) for key, value in watched.items()}

    def _concealed(self, key: str, value: Any) -> Any:
        environment = self._store.environment
        text = json.dumps(value, default=str)
        holds_one = any(len(secret) >= 8 and secret in text for secret in environment.secrets())
        if holds_one or (key.isupper() and environment.names_a_secret(key)):
            return f"{_HIDDEN}{hashlib.sha256(text.encode()).hexdigest()[:4]}]"
        return json.loads(text)


@functools.cache
def _areas() -> dict[str, str]:
    declared = {f"{re.escape(prefix)}.*": _WHO for prefix in channel.declared_variables().prefixes}
    return _AREAS | declared


@functools.lru_cache(maxsize=1024)
def _area(key: str) -> str:
    for pattern, area in _areas().items():
        if re.fullmatch(pattern, key):
            return area
    return ""


def _patterns_in_use(settings: Snapshot) -> list[str]:
    """For a file that does not say what was watched: all but what only a later release watches."""
    return list(_AREAS)[:-1] if settings else []


def _difference(source: str, key: str, accepted: Any, now: Any) -> Difference:
    digest = hashlib.sha256(ascii((source, key, accepted, now)).encode()).hexdigest()
    return Difference(_area(key) or _WHO, source, key, accepted, now, f"s{digest[:8]}")


def _go_together(one: Difference, other: Difference) -> bool:
    if one.source == other.source and all(each.key.startswith("search.") for each in (one, other)):
        return True
    return one == other or _is_key_for(one, other) or _is_key_for(other, one)


def _is_key_for(secret: Difference, address: Difference) -> bool:
    """Whether a changed secret is sent to a changed address."""
    if not secret.is_secret or address.is_secret:
        return False
    if f"${{{secret.key}}}" in f"{address.accepted}{address.now}":
        return True
    service, dot, _ = address.key.partition(".")
    if dot:
        return service in ("search", "github") and secret.key.startswith(
            f"ALADUO_{service.upper()}_"
        )
    match = _ADDRESS.fullmatch(address.key)
    if match and match[1] == "ALADUO":
        return secret.key == "ALADUO_API_KEY"
    return match is not None and secret.key.startswith(f"{match[1]}_")
