"""A channel's questions about the main model, and to it. These are no commands."""

from typing import TYPE_CHECKING

from duoduo.operations.channel_host import own_channel
from duoduo.operations.registry import Context, operation
from duoduo.refusal import Refusal

if TYPE_CHECKING:
    from duoduo.store.settings import Settings


@operation("channel model", hidden=True)
async def model(context: Context, kind: str, session: str = "") -> dict[str, bool]:
    """Whether a session's model is on the owner's network, and whether `channel ask` may use it."""
    from duoduo.sessions import asking
    from duoduo.store import keys

    settings = _settings(context, kind, session)
    runner = context.core.runner
    described = await runner.runtimes[settings[keys.RUNTIME]].describe(settings)
    return {"local": described.local, "can_be_asked": asking.can_be_asked(runner, settings)}


@operation("channel ask", hidden=True)
async def ask(
    context: Context, kind: str, session: str, instructions: str, text: str, seconds: float
) -> str:
    """One answer from a capable model on this machine, with no tools, memory or history."""
    from duoduo.sessions import asking

    settings = _settings(context, kind, session)
    runner = context.core.runner
    if not asking.can_be_asked(runner, settings):
        raise Refusal("not_on_this_machine", "The model is not a capable one on this machine.")
    return await asking.ask(runner, settings, instructions, text, seconds)


def _settings(context: Context, kind: str, session: str) -> "Settings":
    own_channel(context, kind, session)
    store = context.core.store
    return store.settings(session) if session else store.config.host(kind)
