"""Let duoduo use a browser and your apps."""

from typing import Any

from duoduo.operations import dispatch
from duoduo.operations.registry import Context, as_json, operation
from duoduo.refusal import Refusal
from duoduo.wording import local_minute


def _show(status: dict[str, Any]) -> str:
    rows = ["Computer use is on." if status["on"] else "Computer use is off."]
    if status["browser"]:
        rows.append(f"Browser: {status['browser']}")
    rows += status["missing"]
    latest = status["latest"]
    if latest:
        rows.append(f"At {local_minute(latest['ts'])} in {latest['session']}: {latest['step']}")
    return "\n".join(rows)


@operation("computer status", show=_show)
def status(context: Context) -> dict[str, Any]:
    """Say whether computer use is on, what is missing, and what was last done."""
    return as_json(context.core.computer().status())


@operation("computer on", show=_show)
async def turn_on(context: Context) -> dict[str, Any]:
    """Install what is needed, offer the Browser and Desktop tools, and name what is missing."""
    import asyncio

    from duoduo.computer import requirements
    from duoduo.gateways.installing import install_extra

    if not requirements.has_extra():
        context.progress("Installing the packages for computer use, about 190 MB.")
        await asyncio.to_thread(install_extra, "duoduo", requirements.EXTRA, lambda text: None)
    await context.core.computer().turn_on()
    return status(context)


@operation("computer off", show=_show)
async def turn_off(context: Context) -> dict[str, Any]:
    """Take the tools away and close the browser. Its profile keeps your sign-ins."""
    await context.core.computer().turn_off()
    return status(context)


@operation("computer release", hidden=True)
async def release(context: Context) -> dict[str, Any]:
    """Close the agent's browser, so that its profile is free."""
    await context.core.computer().browser.close()
    return status(context)


@operation("computer sign-in", "caller")
def sign_in(context: Context, url: str) -> dict[str, Any]:
    """Open duoduo's browser profile for you to sign in by hand. Close the window when done."""
    from duoduo.channel import environment_of
    from duoduo.computer import profile, requirements

    address = _web_address(url)
    variables = requirements.variables_for(environment_of(context.home))
    if not requirements.has_display(variables):
        raise Refusal("no_display", "There is no display here. Run this on your desktop.")
    program = dispatch.call(context, "computer release")["browser"]
    if not program:
        raise Refusal("no_browser", requirements.NO_BROWSER)
    context.progress("Sign in, then close the browser.")
    profile.open_by_hand(program, requirements.folder(context.home), address, variables)
    return {"text": "duoduo's browser now has the sign-ins that you made."}


def _web_address(typed: str) -> str:
    from duoduo.tools.fetch import parse
    from duoduo.tools.links import with_scheme

    return str(parse(with_scheme(typed)))
