"""Choosing the character and its size."""

from collections.abc import Callable
from enum import StrEnum
from typing import TypeVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QDialog, QGroupBox, QHBoxLayout, QRadioButton, QVBoxLayout

from duoduo_channels.desktop import theme
from duoduo_channels.desktop.preferences import Character, Preferences, Size

Choice = TypeVar("Choice", bound=StrEnum)


class SettingsWindow(QDialog):
    changed = Signal()
    page_wanted = Signal()

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.setWindowTitle("duoduo settings")
        self._preferences = preferences
        buttons = QHBoxLayout()
        buttons.addWidget(theme.button("Models, channels and more", self.page_wanted.emit))
        buttons.addWidget(theme.button("Close", self.hide))
        column = QVBoxLayout(self)
        column.addWidget(_choices("Character", preferences.character, self._set_character))
        column.addWidget(_choices("Size", preferences.size, self._set_size))
        column.addLayout(buttons)

    def _set_character(self, character: Character) -> None:
        self._preferences.character = character
        self.changed.emit()

    def _set_size(self, size: Size) -> None:
        self._preferences.size = size
        self.changed.emit()


def _choices(title: str, current: Choice, choose: Callable[[Choice], None]) -> QGroupBox:
    group = QGroupBox(title)
    row = QHBoxLayout(group)
    for choice in type(current):
        button = QRadioButton(choice.capitalize())
        button.setChecked(choice == current)
        button.clicked.connect(lambda checked, choice=choice: choose(choice))
        row.addWidget(button)
    return group
