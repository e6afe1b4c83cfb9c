"""The wiring: the daemon's events move the windows, and the owner's clicks go to the daemon."""

import sys
from pathlib import Path

from PySide6.QtCore import QObject, QPoint, QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QMenu

from duoduo.channel import Host
from duoduo.events import Event, Notice, is_a
from duoduo.refusal import Failure
from duoduo_channels.desktop import SESSION, alerts, art, preferences
from duoduo_channels.desktop.activity import Activity, Approval, Look, Mood, Turn
from duoduo_channels.desktop.approval_window import ApprovalWindow
from duoduo_channels.desktop.bubble import Bubble
from duoduo_channels.desktop.connection import Connection
from duoduo_channels.desktop.figure import Figure, area_of
from duoduo_channels.desktop.notifications import OPEN, Notification, Notifications
from duoduo_channels.desktop.preferences import Place
from duoduo_channels.desktop.presence import Presence
from duoduo_channels.desktop.settings_window import SettingsWindow
from duoduo_channels.desktop.tray import Tray

_REFRESH_MS = 30  # A streaming reply is drawn no more often than this.
_RESTART_MS = 15_000  # A daemon that is back within this time was only restarting.


class Companion(QObject):
    """`remote` names the machine whose daemon is in use, if it is not this one."""

    def __init__(self, host: Host, remote: str) -> None:
        super().__init__()
        self._remote = remote
        self._preferences_path = host.folder / "preferences.json"
        self._preferences = preferences.load(self._preferences_path)
        self._activity = Activity()
        self._is_up = False
        self._waiting = 0
        self._connection = Connection(host, remote)
        self._notifications = Notifications(_saved_icon(host.folder))
        self._presence = Presence()
        self._figure = Figure(self._preferences)
        self._bubble = Bubble()
        self._approval_window = ApprovalWindow(remote)
        self._settings = SettingsWindow(self._preferences)
        self._tray = Tray()
        self._menu = self._make_menu()
        self._refresh_soon = QTimer(self, singleShot=True, interval=_REFRESH_MS)
        self._refresh_soon.timeout.connect(self._refresh)
        self._down_for_long = QTimer(self, singleShot=True, interval=_RESTART_MS)
        self._down_for_long.timeout.connect(self._on_down_for_long)
        self._wire_daemon()
        self._wire_windows()
        self._wire_desktop()
        self._connection.start()
        self._connection.later(self._notifications.listen())
        self._presence.noticed()
        self._refresh()

    def come_forward(self) -> None:
        self._set_hidden(False)
        self._approval_window.bring_back()
        self._open_bubble()

    def _wire_daemon(self) -> None:
        connection = self._connection
        connection.connected.connect(self._on_connected)
        connection.lost.connect(self._on_lost)
        connection.heard.connect(self._on_event)
        connection.approvals_listed.connect(self._on_approvals)
        connection.picture_fetched.connect(self._approval_window.add_picture)
        connection.waiting_counted.connect(self._on_waiting)
        connection.reported.connect(self._say)

    def _wire_windows(self) -> None:
        self._figure.clicked.connect(self._on_click)
        self._figure.double_clicked.connect(self._open_page)
        self._figure.menu_wanted.connect(self._show_menu)
        self._figure.files_dropped.connect(self._on_files)
        self._figure.placed.connect(self._on_placed)
        self._bubble.submitted.connect(self._send)
        self._bubble.stop_wanted.connect(lambda: self._connection.send("/cancel"))
        self._bubble.snooze_wanted.connect(lambda: self._snooze(self._activity.reminder, "10m"))
        self._bubble.menu_wanted.connect(self._show_menu)
        self._bubble.closed.connect(self._on_bubble_closed)
        self._approval_window.answered.connect(self._decide)
        self._approval_window.pictures_wanted.connect(self._fetch_pictures)
        self._settings.changed.connect(self._on_preferences)
        self._settings.page_wanted.connect(lambda: self._web("--view", "settings"))

    def _wire_desktop(self) -> None:
        self._tray.start_wanted.connect(self._start_daemon)
        self._tray.show_wanted.connect(self.come_forward)
        self._tray.hide_wanted.connect(self._hide)
        self._tray.page_wanted.connect(self._open_page)
        self._tray.settings_wanted.connect(self._show_settings)
        self._tray.messageClicked.connect(self.come_forward)
        self._notifications.acted_on.connect(self._on_notification)
        self._notifications.dismissed.connect(self._on_dismissed)
        self._notifications.not_shown.connect(self._on_not_shown)
        self._presence.changed.connect(self._on_presence)
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.setWindowIcon(art.icon(Mood.IDLE))
        application.screenAdded.connect(self._on_screens)
        application.screenRemoved.connect(self._on_screens)
        for screen in application.screens():
            screen.availableGeometryChanged.connect(self._on_screens)

    def _make_menu(self) -> QMenu:
        menu = QMenu()
        menu.setWindowTitle("duoduo menu")
        menu.addAction("&Hide", self._hide)
        menu.addAction("&Mark as read", self._mark_as_read)
        menu.addAction("&Open duoduo", self._open_page)
        menu.addAction("&Settings", self._show_settings)
        return menu

    def _refresh(self) -> None:
        look = self._look()
        self._tray.show_state(look, is_up=self._is_up)
        self._figure.set_look(look)
        # What is typed while a link is down waits for it, so the character stays for that.
        is_wanted = (self._is_up or bool(self._remote)) and not self._preferences.hidden
        if is_wanted and not self._figure.isVisible():
            self._figure.appear()
        elif not is_wanted:
            self._figure.disappear()
        if self._bubble.isVisible():
            self._bubble.show_activity(self._activity, self._waiting)
            if self._is_up and self._presence.is_present:
                self._connection.acknowledge(self._activity.take_unread())

    def _look(self) -> Look:
        if self._is_up:
            return self._activity.look()
        if not self._remote:
            return Look(Mood.BLOCKED, "Not running")
        return Look(Mood.BLOCKED, f"Reconnecting to {self._remote}")

    def _on_connected(self, turns: list[Turn], away_minutes: float) -> None:
        self._is_up = True
        self._down_for_long.stop()
        self._withdraw(alerts.STOPPED.subject)
        self._presence.away_minutes = away_minutes
        self._activity.begin_with(turns)
        self._refresh()

    def _on_lost(self) -> None:
        self._is_up = False
        self._down_for_long.start()
        self._approval_window.show_waiting([])
        self._refresh()

    def _on_down_for_long(self) -> None:
        if not self._remote and not Tray.isSystemTrayAvailable():
            self._notify(alerts.STOPPED)

    def _on_event(self, event: Event) -> None:
        if not self._activity.hear(event):
            return
        notification = alerts.for_event(event)
        if notification:
            self._notify(notification)
            if is_a(event, Notice) and event.session_key != SESSION:
                self._activity.add_notice(event.body)
        if not self._refresh_soon.isActive():
            self._refresh_soon.start()

    def _on_approvals(self, approvals: list[Approval]) -> None:
        for approval in self._activity.approvals:
            if approval not in approvals:
                self._withdraw(approval.id)
        for approval in approvals:
            if approval not in self._activity.approvals:
                self._notify(alerts.for_approval(approval))
                self._approval_window.bring_back()
        self._activity.approvals = approvals
        self._approval_window.show_waiting(approvals)
        self._refresh()

    def _on_waiting(self, count: int) -> None:
        self._waiting = count
        self._refresh()

    def _on_presence(self, is_present: bool) -> None:
        self._connection.set_present(is_present)
        self._refresh()

    def _say(self, text: str) -> None:
        self._activity.add_aside(text)
        self._open_bubble(with_focus=False)

    def _on_click(self) -> None:
        if self._bubble.isActiveWindow():
            self._bubble.hide()
        else:
            self.come_forward()

    def _open_bubble(self, *, with_focus: bool = True) -> None:
        if with_focus:
            self._presence.noticed()
        self._figure.take_place()
        figure = self._figure.geometry()
        screen = QGuiApplication.screenAt(figure.center()) or QGuiApplication.primaryScreen()
        self._bubble.show_activity(self._activity, self._waiting)
        self._bubble.open_beside(figure, area_of(screen), with_focus=with_focus)
        self._refresh()

    def _on_bubble_closed(self) -> None:
        self._activity.rest(even_if_open=False)
        self._refresh_soon.start()

    def _on_files(self, paths: list[Path]) -> None:
        self._bubble.attach(paths)
        self._open_bubble()

    def _send(self, text: str, files: list[Path]) -> None:
        self._presence.noticed()
        try:
            self._connection.send(text, files)
        except Failure as failure:
            self._say(f"That was not sent. {failure.message}")
        else:
            self._bubble.clear_entry()

    def _decide(self, approval: str, allow: bool, always: bool) -> None:
        self._connection.decide(approval, allow=allow, always=always)

    def _fetch_pictures(self, approval: Approval) -> None:
        self._connection.fetch_pictures(approval)

    def _snooze(self, reminder: str, length: str) -> None:
        self._connection.snooze(reminder, length)
        self._withdraw(alerts.subject_of_reminder(reminder))
        self._activity.reminder = ""
        self._activity.rest(even_if_open=False)

    def _mark_as_read(self) -> None:
        if self._is_up:
            self._connection.acknowledge(self._activity.take_unread())
        self._activity.rest(even_if_open=True)
        self._refresh()

    def _notify(self, notification: Notification) -> None:
        self._connection.later(self._notifications.show(notification))

    def _withdraw(self, subject: str) -> None:
        self._connection.later(self._notifications.withdraw(subject))

    def _on_notification(self, notification: Notification, action: str) -> None:
        if action == alerts.START:
            self._start_daemon()
        elif action == OPEN:
            self.come_forward()
        elif notification.reminder:
            self._on_dismissed(notification)
            self._snooze(notification.reminder, action)

    def _on_dismissed(self, notification: Notification) -> None:
        """A reminder that the owner has put away must not follow them elsewhere."""
        if self._is_up and notification.reminder and notification.event in self._activity.unread:
            self._activity.unread.remove(notification.event)
            self._connection.acknowledge([notification.event])
        if not self._activity.unread:
            self._activity.rest(even_if_open=False)
            self._refresh()

    def _on_not_shown(self, notification: Notification) -> None:
        if sys.platform == "darwin":
            self._tray.showMessage(notification.title, notification.text)
        elif notification.event:
            self._open_bubble(with_focus=False)

    def _show_menu(self, where: QPoint) -> None:
        self._menu.popup(where)

    def _show_settings(self) -> None:
        self._settings.show()
        self._settings.activateWindow()

    def _open_page(self) -> None:
        self._bubble.hide()
        self._web("--session", SESSION)

    def _web(self, *options: str) -> None:
        self._connection.run_command("web", *options)

    def _start_daemon(self) -> None:
        self._connection.run_command("daemon", "start")

    def _hide(self) -> None:
        self._bubble.hide()
        self._set_hidden(True)
        if not Tray.isSystemTrayAvailable():
            self._notify(alerts.HIDDEN)

    def _set_hidden(self, hidden: bool) -> None:
        if hidden != self._preferences.hidden:
            self._preferences.hidden = hidden
            self._on_preferences()

    def _on_placed(self, place: Place) -> None:
        self._preferences.place = place
        self._on_preferences()

    def _on_preferences(self) -> None:
        preferences.save(self._preferences_path, self._preferences)
        self._refresh()
        self._on_screens()

    def _on_screens(self) -> None:
        if self._figure.isVisible():
            self._figure.appear()
        if self._bubble.isVisible():
            self._open_bubble(with_focus=False)


def _saved_icon(folder: Path) -> str:
    """A notification server takes its icon from a file."""
    path = folder / "icon.png"
    art.icon(Mood.IDLE).pixmap(64, 64).save(str(path))
    return path.as_uri()
