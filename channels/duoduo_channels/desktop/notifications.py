"""Native notifications, through the desktop's server on D-Bus."""

import asyncio
import html
import logging
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from jeepney import DBusAddress, DBusErrorResponse, HeaderFields, MatchRule, new_method_call
from jeepney.bus_messages import message_bus
from jeepney.io.asyncio import DBusRouter, open_dbus_router
from jeepney.wrappers import unwrap_msg
from PySide6.QtCore import QObject, Signal

log = logging.getLogger(__name__)
OPEN = "default"  # The action of a click on the notification itself.
BODY_CHARACTERS = 400
ANSWER_SECONDS = 5
_NAME = "org.freedesktop.Notifications"
_SERVER = DBusAddress("/org/freedesktop/Notifications", bus_name=_NAME, interface=_NAME)
_DISMISSED = 2  # Among the reasons for closing: the user did it.
_UNTIL_DISMISSED = 0
_SERVERS_OWN_TIME = -1


class Notification(NamedTuple):
    subject: str  # A later one about the same subject takes its place.
    title: str
    text: str
    event: str = ""  # The id of the notice that it is about.
    reminder: str = ""
    buttons: tuple[tuple[str, str], ...] = ()  # Each is an action and its words.


class Notifications(QObject):
    """Its coroutines run in the connection's thread."""

    acted_on = Signal(object, str)  # A notification, and the action.
    dismissed = Signal(object)
    not_shown = Signal(object)

    def __init__(self, icon: str) -> None:
        super().__init__()
        self._icon = icon
        self._router: DBusRouter | None = None
        self._opened = asyncio.Event()
        self._showing: dict[int, Notification] = {}

    async def listen(self) -> None:
        rule = MatchRule(type="signal", interface=_NAME, path=_SERVER.object_path)
        async with AsyncExitStack() as stack:
            try:
                self._router = await stack.enter_async_context(open_dbus_router())
                await self._router.send_and_get_reply(message_bus.AddMatch(rule))
            except (KeyError, OSError, RuntimeError, ValueError) as error:
                log.warning("There is no session bus for notifications: %r", error)
                return
            finally:
                self._opened.set()
            signals = stack.enter_context(self._router.filter(rule, bufsize=0))
            while True:
                message = await signals.get()
                self._on_signal(message.header.fields[HeaderFields.member], *message.body)

    async def show(self, notification: Notification) -> None:
        await self._opened.wait()
        try:
            number = await self._notify(notification)
        except (DBusErrorResponse, OSError):
            self.not_shown.emit(notification)
        else:
            self._showing[number] = notification

    async def withdraw(self, subject: str) -> None:
        number = self._number_of(subject)
        if self._showing.pop(number, None):
            try:
                await self._call("CloseNotification", "u", (number,))
            except (DBusErrorResponse, OSError) as error:
                log.warning("A notification could not be closed: %s", error)

    async def _notify(self, notification: Notification) -> int:
        (capabilities,) = await self._call("GetCapabilities")
        body = notification.text.replace("\0", "")
        if len(body) > BODY_CHARACTERS:
            body = body[:BODY_CHARACTERS] + "… Open duoduo for the rest."
        if "body-markup" in capabilities:
            body = html.escape(body, quote=False)
        actions = [word for button in (*notification.buttons, (OPEN, "Open")) for word in button]
        lifetime = _UNTIL_DISMISSED if notification.reminder else _SERVERS_OWN_TIME
        replaces = self._number_of(notification.subject)
        fields: tuple[Any, ...] = ("duoduo", replaces, self._icon, notification.title, body)
        (number,) = await self._call("Notify", "susssasa{sv}i", (*fields, actions, {}, lifetime))
        return int(number)

    async def _call(self, method: str, signature: str = "", body: tuple[Any, ...] = ()) -> Any:
        if self._router is None:
            raise ConnectionError("there is no session bus")
        message = new_method_call(_SERVER, method, signature or None, body)
        async with asyncio.timeout(ANSWER_SECONDS):
            return unwrap_msg(await self._router.send_and_get_reply(message))

    def _number_of(self, subject: str) -> int:
        for number, notification in self._showing.items():
            if notification.subject == subject:
                return number
        return 0

    def _on_signal(self, name: str, number: int, detail: str | int) -> None:
        notification = self._showing.get(number)
        if notification is None:  # It is another program's.
            return
        if name == "ActionInvoked":
            self.acted_on.emit(notification, str(detail))
        elif name == "NotificationClosed":
            del self._showing[number]
            if detail == _DISMISSED:
                self.dismissed.emit(notification)
