"""The local page's port. Its templates are loaded at the first signed-in request, so an idle daemon stays small."""

import functools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.types import ASGIApp

from duoduo.core import Core
from duoduo.daemon.sockets import configuration, serving
from duoduo.gateways.supervisor import Supervisor
from duoduo.operations import dispatch, registry
from duoduo.operations.registry import Caller, Context
from duoduo.refusal import Refusal
from duoduo.web.guard import Guard

DEFAULT_PORT = 20233


@asynccontextmanager
async def page(core: Core, supervisor: Supervisor, api: ASGIApp) -> AsyncIterator[None]:
    """Serve the page if its port is free. The daemon runs either way."""
    store, caller = core.store, Caller("owner", "")

    async def operate(name: str, arguments: dict[str, Any]) -> Any:
        context = Context(store.home, caller, lambda kind, value: None, core, supervisor)
        return store.door.mask()(await dispatch.perform(context, registry.find(name), arguments))

    @functools.cache
    def application() -> ASGIApp:
        from duoduo.web import views

        return views.application(operate, api)

    address = problem = ""
    async with AsyncExitStack() as stack:
        try:
            port = int(store.environment.number("ALADUO_PORT", DEFAULT_PORT))
            config = configuration(Guard(store.home, application))
            address = f"http://127.0.0.1:{await stack.enter_async_context(serving(config, {'caller': caller}, port))}"
        except (OSError, OverflowError) as error:
            problem = (
                f"The page is off, because port {port} is taken or not allowed ({error}). Set ALADUO_PORT and restart."
            )
        except Refusal as refusal:
            problem = f"The page is off. {refusal.message}"
        core.reports["page"] = lambda: {"address": address or None, "problem": problem or None}
        core.monitors.append(lambda: [problem] if problem else [])
        yield
