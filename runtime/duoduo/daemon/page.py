"""The local page's port. Its routes load at the first visit, so an idle daemon stays small."""

import functools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from starlette.types import ASGIApp

from duoduo.core import Core
from duoduo.daemon.feed import PageFeed
from duoduo.daemon.sockets import configuration, serving
from duoduo.operations.registry import Caller
from duoduo.refusal import Refusal
from duoduo.web.guard import Guard

DEFAULT_PORT = 20233


class PageStatus(NamedTuple):
    address: str | None = None
    problem: str | None = None


@asynccontextmanager
async def page(core: Core, api: ASGIApp) -> AsyncIterator[PageStatus]:
    """Serve the page if its port is free. The daemon runs either way."""
    store = core.store
    caller = Caller("owner", "")

    @functools.cache
    def application() -> ASGIApp:
        from duoduo.web import routes

        return routes.application(store.home, functools.partial(PageFeed, core), api)

    async with AsyncExitStack() as stack:
        try:
            port = int(store.environment.number("ALADUO_PORT", DEFAULT_PORT))
            config = configuration(Guard(store.home, application))
            bound = await stack.enter_async_context(serving(config, {"caller": caller}, port))
            status = PageStatus(address=f"http://127.0.0.1:{bound}")
        except (OSError, OverflowError) as error:
            cause = f"port {port} is taken or not allowed ({error})"
            status = PageStatus(
                problem=f"The page is off, because {cause}. Set ALADUO_PORT and restart."
            )
        except Refusal as refusal:
            status = PageStatus(problem=f"The page is off. {refusal.message}")
        yield status
