"""A session's model and effort, shown and changed in one way from chat and from the command line."""

from typing import Any

from duoduo.home import kind_of
from duoduo.refusal import Refusal
from duoduo.sessions.turn import Runner
from duoduo.store import keys


async def turn(runner: Runner, session: str, knob: str, value: str) -> dict[str, Any]:
    """Set the knob if a value is given, and report what now applies and the layer that it comes from."""
    store = runner.store
    if kind_of(session) in ("job", "partition"):
        raise Refusal("not_a_channel_session", f"The {knob} of {session} comes from its own file. Edit that instead.")
    runtime = store.settings(session)["runtime"]
    name, previous = f"{runtime}.{knob}", store.roster.open(session).overrides
    overrides = dict(previous)
    if value.lower() == "reset":
        overrides.pop(name, None)
    elif value:
        if len(value.split()) > 1:
            raise Refusal("bad_value", f"The {knob} is one word.")
        overrides[name] = keys.find(name).read(value)
    settings = store.config.session(session, overrides)
    current, layer = settings.resolve(name)
    model = None
    try:
        model = await runner.runtimes[runtime].describe(settings)
    except Refusal as refusal:  # A session that is stuck on a bad model must still be able to leave it.
        if refusal.code == "unknown_model" and knob == "model" and layer == "session" and value:
            raise
    store.roster.update(session, overrides=overrides)
    if knob == "model" and not current and model and model.name:
        current, layer = model.name, "environment" if model.name == store.environment.get("ALADUO_MODEL") else "default"
    text = f"{knob.capitalize()}: {current or 'left to the runtime'} (from the {layer} layer)."
    if knob == "effort" and current and model and keys.EFFORTS.index(current) > keys.EFFORTS.index(model.max_effort):
        text += f" {model.name or runtime} has no {current} level, so {current} runs as high."
    return {"session_key": session, "runtime": runtime, knob: current, "layer": layer, "text": text}
