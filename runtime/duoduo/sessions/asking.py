"""One question to a model on this machine, outside any conversation. Neither side is stored."""

from duoduo.backends.backend import Setup
from duoduo.backends.builtin import servers
from duoduo.backends.history import History
from duoduo.session_kinds import KERNEL
from duoduo.sessions.turn import Runner, Turn
from duoduo.store import keys
from duoduo.store.settings import Settings
from duoduo.tool import Permissions
from duoduo_base.addresses import is_loopback

SESSION = KERNEL.key("asking")


def can_be_asked(runner: Runner, settings: Settings) -> bool:
    if settings[keys.RUNTIME] != "builtin":
        return False
    server = servers.select(runner.store, settings)
    is_here = not server.url or is_loopback(server.url)
    return is_here and server.model.local and server.model.capable


async def ask(
    runner: Runner, settings: Settings, instructions: str, text: str, seconds: float
) -> str:
    store = runner.store
    settings = settings.under("asking", store.config.global_path(), {keys.FALLBACK.name: []})
    model = servers.select(store, settings).model
    permissions = Permissions(SESSION, (), False, store.home.workspace, False)
    turn = Turn(runner, Setup(settings, permissions, model, instructions), History())
    turn.retries = 0
    turn.show_unstored(text)
    reply = await turn.run(seconds)
    return reply.text
