"""The icon in the tray, which stays when the character is hidden or the daemon is down."""

import html

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QSystemTrayIcon

from duoduo_channels.desktop import art
from duoduo_channels.desktop.activity import Look, Mood


class Tray(QSystemTrayIcon):
    start_wanted = Signal()
    show_wanted = Signal()
    hide_wanted = Signal()
    page_wanted = Signal()
    settings_wanted = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._look: Look | None = None
        self._menu = QMenu()
        self._menu.setWindowTitle("duoduo menu")
        self._state = self._menu.addAction("")
        self._state.setEnabled(False)
        self._start = self._menu.addAction("S&tart duoduo", self.start_wanted.emit)
        self._menu.addSeparator()
        self._menu.addAction("&Show", self.show_wanted.emit)
        self._menu.addAction("&Hide", self.hide_wanted.emit)
        self._menu.addAction("&Open duoduo", self.page_wanted.emit)
        self._menu.addAction("S&ettings", self.settings_wanted.emit)
        self.setContextMenu(self._menu)
        self.activated.connect(self._on_click)

    def show_state(self, look: Look, *, is_up: bool) -> None:
        if look == self._look:
            return
        self._look = look
        words = " ".join(look.label.split())[:100]
        self.setIcon(art.icon(look.mood if is_up else Mood.IDLE, is_awake=is_up))
        self.setToolTip(html.escape(f"duoduo: {words}", quote=False))  # It may be read as HTML.
        self._state.setText(words.replace("&", "&&"))
        self._start.setVisible(not is_up)
        self.show()

    def _on_click(self, reason: QSystemTrayIcon.ActivationReason) -> None:
        if reason == QSystemTrayIcon.ActivationReason.Trigger:
            self.show_wanted.emit()
