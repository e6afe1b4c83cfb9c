"""Open the local page."""

from typing import Annotated, Any
from urllib.parse import urlencode

from duoduo.operations import dispatch
from duoduo.operations.registry import Context, Option, operation
from duoduo.refusal import Failure, Refusal, unknown
from duoduo_base import atomic

VIEWS = ("chat", "now", "memory", "subconscious", "spine", "routines", "usage", "settings")


@operation("web", "caller")
def web(
    context: Context,
    *,
    session: Annotated[str, Option("Open at the conversation with this key.")] = "",
    view: Annotated[str, Option(f"Open at one of: {', '.join(VIEWS)}.")] = "",
    print_url: Annotated[
        bool, Option("Print the address with its sign-in token, and open nothing.")
    ] = False,
    new_token: Annotated[bool, Option("Sign every browser out first.")] = False,
) -> dict[str, Any]:
    """Open the local page in your browser, starting the daemon if need be."""
    import html
    import webbrowser

    place = _place(session, view.strip().lower())
    url = _signed_in_address(context, new_token) + place
    if not print_url:
        # Any user can read a browser's command line, so the token goes by way of a private file.
        opener = context.home.run / "open.html"
        atomic.write(opener, f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
        webbrowser.open(opener.as_uri())
    return {"url": url, "text": url if print_url else f"If no browser opened, go to {url}"}


def _signed_in_address(context: Context, new_token: bool) -> str:
    from duoduo.remote import link
    from duoduo.store import sign_in

    remote = link.in_use(context.home)
    if remote:
        options = ["--new-token"] if new_token else []
        return remote.forward_page(remote.ask("web", "--print-url", *options)["url"])
    dispatch.ensure_daemon(context.home)
    page = dispatch.call(context, "daemon status")["page"]
    if not page["address"]:
        raise Failure("port_taken", page["problem"])
    return f"{page['address']}/?token={sign_in.token(context.home, new=new_token)}"


def _place(session: str, view: str) -> str:
    """The end of the address, which tells the page what to show."""
    if view and view not in VIEWS:
        raise unknown("bad_value", "view", view, VIEWS)
    if session and view not in ("", "chat"):
        raise Refusal("bad_arguments", f"A conversation opens in chat, not in {view}. Give one.")
    if session:
        return f"#chat?{urlencode({'session': session})}"
    return f"#{view}" if view else ""
