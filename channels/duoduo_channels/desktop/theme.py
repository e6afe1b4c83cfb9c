"""The colours and shapes that the companion's windows share."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QBitmap, QGuiApplication, QPixmap
from PySide6.QtWidgets import QLabel, QPushButton, QWidget

from duoduo_channels.desktop.activity import Mood

FLOATING = (
    Qt.WindowType.Tool
    | Qt.WindowType.FramelessWindowHint
    | Qt.WindowType.WindowStaysOnTopHint
    | Qt.WindowType.NoDropShadowWindowHint
)
OUTLINE = "#22302d"
LABEL_COLOURS = {
    Mood.IDLE: "#f7f6f2",
    Mood.WORKING: "#dff3ec",
    Mood.DONE: "#d3f2dc",
    Mood.BLOCKED: "#fbdcd6",
    Mood.INPUT_NEEDED: "#dcebfb",
    Mood.APPROVAL: "#ffeeb0",
}


class Colours(NamedTuple):
    card: str
    well: str
    rule: str
    ink: str
    muted: str
    accent: str
    on_accent: str
    removed: str


_LIGHT = Colours(
    "#ffffff", "#f3f1eb", "#c9c7bf", "#23282a", "#666e70", "#23725f", "#ffffff", "#a3362a"
)
_DARK = Colours(
    "#1f2325", "#2b3133", "#4a5356", "#e4e6e4", "#99a2a3", "#6cc7ad", "#10231d", "#f0a096"
)
_STYLE = """
QWidget {{ color: {ink}; }}
QWidget#card {{ background: {card}; }}
QLabel#muted {{ color: {muted}; }}
QLabel#heading {{ font-weight: bold; }}
QTextEdit#words {{ background: {card}; border: none; }}
QPlainTextEdit {{ background: {well}; border: 1px solid {rule}; border-radius: 8px; padding: 3px; }}
QPlainTextEdit:focus {{ border-color: {accent}; }}
QPushButton {{
    background: {well}; border: 2px solid transparent; border-radius: 8px; padding: 4px 10px;
}}
QScrollBar:vertical {{ background: transparent; width: 8px; }}
QScrollBar::handle:vertical {{ background: {rule}; border-radius: 4px; min-height: 24px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ height: 0; }}
QScrollBar::add-page, QScrollBar::sub-page {{ background: transparent; }}
QPushButton:hover {{ border-color: {rule}; }}
QPushButton#primary {{ background: {accent}; color: {on_accent}; }}
QPushButton:focus, QPushButton#primary:focus {{ border-color: {ink}; outline: none; }}
QPushButton:disabled, QPushButton#primary:disabled {{ background: {well}; color: {muted}; }}
"""


def colours() -> Colours:
    is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
    return _DARK if is_dark else _LIGHT


def style_sheet() -> str:
    return _STYLE.format(**colours()._asdict())


def make_see_through(window: QWidget) -> None:
    window.setAttribute(Qt.WidgetAttribute.WA_TranslucentBackground)
    window.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
    window.setAttribute(Qt.WidgetAttribute.WA_MacAlwaysShowToolWindow)


def shape_like(window: QWidget, picture: QPixmap) -> None:
    """With no compositor, what is see-through would be black. It would also catch clicks."""
    image = picture.toImage().scaled(window.size())
    window.setMask(QBitmap.fromImage(image.createMaskFromColor(0, Qt.MaskMode.MaskInColor)))


def label(text: str = "", style: str = "") -> QLabel:
    """Left to itself, Qt would take a text that looks like HTML for HTML."""
    made = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    made.setObjectName(style)
    made.setText(text)
    return made


def button(text: str, pressed: Callable[[], object], style: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setObjectName(style)
    made.setAccessibleName(text)
    made.clicked.connect(lambda: pressed())
    return made
