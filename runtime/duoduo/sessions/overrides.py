"""A session's own model and effort, shown and changed in one way from chat and the command line.

Each function sets the value if one is given, and reports what then applies.
"""

from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from duoduo.backends import services
from duoduo.backends.backend import Model
from duoduo.refusal import Failure, Refusal
from duoduo.sessions.turn import Runner
from duoduo.store import keys
from duoduo.store.keys import Key
from duoduo.store.session_registry import Session
from duoduo.store.store import Store

MAX_LISTED = 40


class Chosen(Struct, frozen=True):
    runtime: str
    value: str | None
    layer: str
    text: str


async def model(runner: Runner, session: str, given: str) -> Chosen:
    runtime = _runtime(runner.store, session, "model")
    key = keys.model(runtime)
    changed = _changed(runner.store, session, key, given)
    settings = runner.store.config.session(session, changed.overrides)
    value, layer = settings.resolve(key)
    try:
        described = await runner.runtimes[runtime].describe(settings)
    except Refusal as refusal:
        # A session that is stuck on a bad model must still be able to leave it.
        if refusal.code == "unknown_model" and given and layer == "session":
            raise
        described = Model("")
    runner.store.sessions.update(changed)
    if not value and described.name:
        value = described.name
        layer = _source_of(runner.store, value)
    text = _sentence("Model", value, layer)
    if described.account:
        text += f" {runtime} is using a {described.account}."
    return Chosen(runtime, value, layer, text)


async def choices(runner: Runner, session: str, word: str = "") -> str:
    """The models that this session could switch to, or those with a word in their id."""
    settings = runner.store.settings(session)
    runtime = settings[keys.RUNTIME]
    names = settings.names_under("profile")
    if runtime == "builtin":
        names += settings[keys.FALLBACK]
    rows = []
    try:
        names += services.for_chat(await runner.runtimes[runtime].choices(settings))
    except Failure as failure:
        rows.append(f"The list is incomplete. {failure.message}")
    matching = [name for name in dict.fromkeys(names) if word.lower() in name.lower()]
    rows += [f"- {name}" for name in matching[:MAX_LISTED]]
    if len(matching) > MAX_LISTED:
        rows.append(f"\nThere are {len(matching) - MAX_LISTED} more; see `/model list WORD`.")
    return "\n".join(["Change it with `/model ID`.", *rows])


async def effort(runner: Runner, session: str, given: str) -> Chosen:
    runtime = _runtime(runner.store, session, "effort")
    key = keys.effort(runtime)
    changed = _changed(runner.store, session, key, given)
    settings = runner.store.config.session(session, changed.overrides)
    value, layer = settings.resolve(key)
    runner.store.sessions.update(changed)
    text = _sentence("Effort", value, layer)
    with suppress(Refusal):
        described = await runner.runtimes[runtime].describe(settings)
        if described.effort_for(value) != value:
            text += f" {described.name or runtime} has no {value} level, so {value} runs as high."
    return Chosen(runtime, value, layer, text)


def _source_of(store: Store, model_name: str) -> str:
    """Where a model comes from that no setting names."""
    return "environment" if model_name == store.environment.get("ALADUO_MODEL") else "default"


def _runtime(store: Store, session: str, what: str) -> str:
    if store.kinds.of(session).model_from_file:
        raise Refusal(
            "not_a_channel_session",
            f"The {what} of {session} comes from its own file. Edit that instead.",
        )
    return store.settings(session)[keys.RUNTIME]


def _changed(store: Store, session: str, key: Key[Any], given: str) -> Session:
    """The session's state with the change. It is not saved yet."""
    state = store.sessions.open(session)
    overrides = dict(state.overrides)
    if len(given.split()) > 1:
        raise Refusal("bad_value", f"The {key.name.partition('.')[2]} is one word.")
    if given.lower() == "reset":
        overrides.pop(key.name, None)
    elif given:
        overrides[key.name] = key.read(given)
    return structs.replace(state, overrides=overrides)


def _sentence(label: str, value: str | None, layer: str) -> str:
    return f"{label}: {value or 'left to the runtime'} (from the {layer} layer)."
