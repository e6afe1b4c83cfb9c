"""The developer console's settings, checked from outside.

What the app may not read is not called a failure.
"""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from msgspec import Struct, ValidationError

from duoduo.channel import Check, Host
from duoduo.refusal import Refusal
from duoduo_channels.feishu.api import UNREACHABLE, Api, Rejected
from duoduo_channels.feishu.people import NO_OWNER, People

T = TypeVar("T")
_SCOPE = "The app needs the scope application:application:self_manage for this."
# Each scope that is needed, with those that serve in its place.
_SCOPES = {
    "im:message": ("im:message:readonly",),
    "im:message:send_as_bot": ("im:message",),
    "im:message.p2p_msg:readonly": ("im:message.p2p_msg",),
    "im:message.group_at_msg:readonly": ("im:message.group_at_msg", "im:message.group_msg"),
    "im:message.group_msg": (),
    "im:resource": ("im:resource:upload",),
}
_CARDS = "cardkit:card:write"
_NOT_SAID = Check(None, "Feishu's answer does not say.")


class Callbacks(Struct):
    callback_type: str | None = None
    subscribed_callbacks: list[str] | None = None


class Encryption(Struct):
    encryption_key: str | None = None


class App(Struct):
    callback_info: Callbacks
    encryption: Encryption | None = None


class AppInfo(Struct):
    app: App


class Subscription(Struct):
    event_type: str


class Grant(Struct):
    scope: str


class Version(Struct):
    version: str | None = None
    status: int | None = None
    publish_time: str | int | None = None
    event_infos: list[Subscription] | None = None
    scopes: list[Grant] | None = None

    @property
    def released_at(self) -> int:
        """Zero for one that is not released."""
        return int(self.publish_time or 0) if self.status == 1 else 0


class Versions(Struct):
    items: list[Version] | None = None


class Connections(Struct):
    online_instance_cnt: int


async def check(host: Host) -> list[Check]:
    async with aclosing(Api(host)) as api:
        credentials = await _credentials(api)
        checks = [_owner(host), credentials]
        if credentials.ok:
            for name, setting in _SETTINGS.items():
                ok, text = await _attempt(setting, api)
                checks.append(Check(ok, f"{name}: {text}"))
    return checks


def _owner(host: Host) -> Check:
    owner = People(host).owner
    if not owner:
        return Check(False, NO_OWNER)
    return Check(True, f"The owner is {owner}.")


async def _credentials(api: Api) -> Check:
    try:
        await api.sign_in()
    except Refusal as refusal:
        return Check(False, f"Credentials: {refusal.message}")
    except UNREACHABLE as error:
        return Check(None, f"Credentials: {api.domain} cannot be reached ({error!r}).")
    return Check(True, "Credentials: accepted.")


async def _attempt(setting: Callable[[Api], Awaitable[Check]], api: Api) -> Check:
    try:
        return await setting(api)
    except Rejected as error:
        return Check(None, f"{error} {_SCOPE}")
    except UNREACHABLE as error:
        return Check(None, repr(error))
    except ValidationError:
        return _NOT_SAID


async def _application(api: Api, path: str, answer: type[T]) -> T:
    url = f"/application/v6/applications/{api.app_id}{path}"
    return await api.call("GET", url, answer, params={"lang": "en_us"})


async def _app(api: Api) -> App:
    info = await _application(api, "", AppInfo)
    return info.app


async def _bot(api: Api) -> Check:
    try:
        return Check(True, f"its id is {await api.bot_id()}.")
    except Rejected as error:
        return Check(False, f"switch on the bot feature. {error}")


async def _callback(api: Api) -> Check:
    callbacks = (await _app(api)).callback_info
    if "card.action.trigger" not in (callbacks.subscribed_callbacks or ()):
        advice = "Add card.action.trigger under Events and Callbacks, and release."
        return Check(False, f"buttons do nothing. {advice}")
    if callbacks.callback_type == "webhook":
        advice = "Choose the long connection for callbacks, and release."
        return Check(False, f"clicks go to a web address. {advice}")
    return Check(True, "card.action.trigger is subscribed.")


async def _latest_release(api: Api) -> Version | None:
    versions = await _application(api, "/app_versions", Versions)
    released = [version for version in versions.items or () if version.released_at]
    return max(released, key=lambda version: version.released_at, default=None)


async def _release(api: Api) -> Check:
    latest = await _latest_release(api)
    if latest is None:
        advice = "Create one and release it."
        return Check(False, f"no version is released, so no setting is in force. {advice}")
    if latest.event_infos is None:
        return _NOT_SAID
    if Subscription("im.message.receive_v1") not in latest.event_infos:
        text = f"version {latest.version} lacks the event im.message.receive_v1. Release again."
        return Check(False, text)
    return Check(True, f"version {latest.version} receives messages.")


async def _scopes(api: Api) -> Check:
    latest = await _latest_release(api)
    if latest is None or latest.scopes is None:
        return _NOT_SAID
    granted = {grant.scope for grant in latest.scopes}
    lacking = [name for name, others in _SCOPES.items() if granted.isdisjoint([name, *others])]
    if lacking:
        return Check(False, f"grant {', '.join(lacking)}, and release again.")
    allowed = "messages, quotations in groups and files are allowed."
    if _CARDS not in granted:
        return Check(True, f"{allowed} Process cards would also need {_CARDS}.")
    return Check(True, allowed)


async def _encryption(api: Api) -> Check:
    app = await _app(api)
    if app.callback_info.callback_type == "websocket":
        return Check(True, "callbacks use the long connection, which needs no Encrypt Key.")
    if app.callback_info.callback_type is None or app.encryption is None:
        return _NOT_SAID
    if app.encryption.encryption_key:
        text = "callbacks are encrypted for a web address. Choose the long connection."
        return Check(False, text)
    return Check(True, "no Encrypt Key is set.")


async def _rivals(api: Api) -> Check:
    connections = await api.call("GET", "/event/v1/connection", Connections)
    count = connections.online_instance_cnt
    if count:
        text = f"{count} connected with this app's credentials, and taking a share of its messages."
        return Check(False, text)
    return Check(True, "none.")


_SETTINGS = {
    "Bot": _bot,
    "Callback subscription": _callback,
    "Release": _release,
    "Scopes": _scopes,
    "Encryption": _encryption,
    "Other connections": _rivals,
}
