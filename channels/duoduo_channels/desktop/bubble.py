"""The bubble beside the character: the last words, the reply as it streams, and a small input."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QMimeData, QPoint, QRect, QRectF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QDragEnterEvent,
    QDropEvent,
    QHideEvent,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPixmap,
    QResizeEvent,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
)
from PySide6.QtWidgets import (
    QFileDialog,
    QHBoxLayout,
    QPlainTextEdit,
    QTextEdit,
    QVBoxLayout,
    QWidget,
)

from duoduo.wording import plural
from duoduo_channels.desktop import theme
from duoduo_channels.desktop.activity import LINES_SHOWN, Activity, Said, Voice
from duoduo_channels.desktop.figure import files_in
from duoduo_channels.desktop.preferences import Screen

MAX_FILES = 20
MAX_FILE_BYTES = 50_000_000  # In all.
_WIDTH = 360
_GAP = 12
_WORDS_HEIGHT = 300
_EARLIER = Said(Voice.ASIDE, "Open duoduo for what came before.")


class Entry(QPlainTextEdit):
    submitted = Signal()
    files_given = Signal(list)

    def __init__(self) -> None:
        super().__init__(placeholderText="Write to duoduo", tabChangesFocus=True)
        self.setAccessibleName("Message")
        self.setFixedHeight(2 * self.fontMetrics().lineSpacing() + 18)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_enter and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        else:
            super().keyPressEvent(event)

    def insertFromMimeData(self, source: QMimeData) -> None:
        if files_in(source):
            self.files_given.emit(files_in(source))
        else:
            super().insertFromMimeData(source)


class Words(QTextEdit):
    """Text goes in through a cursor only, so none of it is ever read as HTML."""

    def __init__(self) -> None:
        super().__init__(readOnly=True, tabChangesFocus=True)
        self.setObjectName("words")
        self.setAccessibleName("Conversation")
        self.setTextInteractionFlags(
            Qt.TextInteractionFlag.TextSelectableByMouse
            | Qt.TextInteractionFlag.TextSelectableByKeyboard
        )
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setLineWrapMode(QTextEdit.LineWrapMode.FixedPixelWidth)
        self.setLineWrapColumnOrWidth(_WIDTH - 40)  # It leaves room for the scroll bar.
        self._lines: list[Said] = []

    def set_lines(self, lines: list[Said]) -> None:
        if lines == self._lines:
            return
        bar = self.verticalScrollBar()
        position = bar.value()
        was_at_end = position >= bar.maximum() - 4
        if not self._extend_last(lines):
            self._write_all(lines)
        self._lines = lines
        self.document().setTextWidth(self.lineWrapColumnOrWidth())
        self.setFixedHeight(min(_WORDS_HEIGHT, int(self.document().size().height()) + 4))
        bar.setValue(bar.maximum() if was_at_end else position)

    def _extend_last(self, lines: list[Said]) -> bool:
        """A streaming reply only grows, so its cost must not grow with what is there."""
        if not lines or len(lines) != len(self._lines) or lines[:-1] != self._lines[:-1]:
            return False
        before = self._lines[-1]
        if lines[-1].voice != before.voice or not lines[-1].text.startswith(before.text):
            return False
        cursor = QTextCursor(self.document())
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText(_one_paragraph(lines[-1].text.removeprefix(before.text)))
        return True

    def _write_all(self, lines: list[Said]) -> None:
        self.clear()
        colours = theme.colours()
        inks = {Voice.OWNER: colours.accent, Voice.DUODUO: colours.ink, Voice.ASIDE: colours.muted}
        cursor = QTextCursor(self.document())
        for number, said in enumerate(lines):
            block = QTextBlockFormat()
            block.setTopMargin(8 if number else 0)
            if said.voice == Voice.OWNER:
                block.setAlignment(Qt.AlignmentFlag.AlignRight)
                block.setLeftMargin(40)
            ink = QTextCharFormat()
            ink.setForeground(QColor(inks[said.voice]))
            if number:
                cursor.insertBlock()
            cursor.setBlockFormat(block)
            cursor.insertText(_one_paragraph(said.text), ink)


class Bubble(QWidget):
    submitted = Signal(str, list)  # The text and the files. Whoever takes them calls `clear_entry`.
    stop_wanted = Signal()
    snooze_wanted = Signal()
    menu_wanted = Signal(QPoint)
    closed = Signal()

    def __init__(self) -> None:
        super().__init__(None, theme.FLOATING)
        theme.make_see_through(self)
        self.setWindowTitle("duoduo bubble")
        self.setAccessibleName("duoduo bubble")
        self.setAcceptDrops(True)
        self.setFixedWidth(_WIDTH)
        self._files: list[Path] = []
        self._beside = QRect()
        self._screen = Screen("", 0, 0, 0, 0)
        self._words = Words()
        self._note = theme.label(style="muted")
        self._trouble = ""
        self._waiting = 0
        self._entry = Entry()
        self._entry.submitted.connect(self._submit)
        self._entry.files_given.connect(self.attach)
        self._attach = theme.button("Attach", self._choose_files)
        self._remove = theme.button("Remove", self._remove_files)
        self._snooze = theme.button("Snooze", self.snooze_wanted.emit)
        self._stop = theme.button("Stop", self.stop_wanted.emit)
        self._menu = theme.button("Menu", self._show_menu)
        self._lay_out()

    def open_beside(self, figure: QRect, screen: Screen, *, with_focus: bool) -> None:
        self._beside = figure
        self._screen = screen
        self.setStyleSheet(theme.style_sheet())
        self._fit()
        self.show()
        if with_focus:
            self.raise_()
            self.activateWindow()
            self._entry.setFocus()

    def show_activity(self, activity: Activity, waiting: int) -> None:
        lines = list(activity.lines)
        if len(lines) == LINES_SHOWN:
            lines.insert(0, _EARLIER)
        if activity.draft.strip():
            lines.append(Said(Voice.DUODUO, activity.draft.lstrip()))
        self._words.set_lines(lines)
        self._words.setVisible(bool(lines))
        self._stop.setVisible(activity.is_answering())
        self._snooze.setVisible(bool(activity.reminder))
        self._waiting = waiting
        self._fit()

    def attach(self, paths: Sequence[Path]) -> None:
        wanted = list(dict.fromkeys([*self._files, *paths]))
        self._trouble = _why_not(wanted)
        if not self._trouble:
            self._files = wanted
        self._fit()

    def clear_entry(self) -> None:
        self._entry.clear()
        self._remove_files()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.hide()
        else:
            super().keyPressEvent(event)

    def hideEvent(self, event: QHideEvent) -> None:
        self.closed.emit()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if files_in(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        self.attach(files_in(event.mimeData()))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self._draw_card(painter)

    def resizeEvent(self, event: QResizeEvent) -> None:
        picture = QPixmap(self.size())
        picture.fill(Qt.GlobalColor.transparent)
        with QPainter(picture) as painter:
            self._draw_card(painter)
        theme.shape_like(self, picture)

    def _draw_card(self, painter: QPainter) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(theme.OUTLINE), 2))
        painter.setBrush(QColor(theme.colours().card))
        painter.drawRoundedRect(QRectF(self.rect()).adjusted(1, 1, -1, -1), 16, 16)

    def _lay_out(self) -> None:
        buttons = QHBoxLayout()
        for button in (self._menu, self._attach, self._remove, self._snooze):
            buttons.addWidget(button)
        buttons.addStretch()
        buttons.addWidget(self._stop)
        buttons.addWidget(theme.button("Send", self._submit, "primary"))
        column = QVBoxLayout(self)
        column.setContentsMargins(14, 14, 14, 12)
        for widget in (self._words, self._note, self._entry):
            column.addWidget(widget)
        column.addLayout(buttons)
        self._column = column

    def _fit(self) -> None:
        notes = [self._trouble, *(f"Attached: {path.name}" for path in self._files)]
        if self._waiting:
            notes.append(f"{plural(self._waiting, 'message')} waiting to be sent")
        self._note.setText("\n".join(filter(None, notes)))
        self._note.setVisible(any(notes))
        self._remove.setVisible(bool(self._files))
        self._column.activate()
        height = max(self._column.heightForWidth(_WIDTH), self._column.minimumSize().height())
        self.setFixedHeight(height)
        x = self._beside.center().x() - _WIDTH // 2
        y = self._beside.top() - height
        if y < self._screen.y:
            y = self._beside.bottom() + _GAP
        self.move(*self._screen.holding(x, y, _WIDTH + _GAP, height))

    def _submit(self) -> None:
        text = self._entry.toPlainText().strip()
        if text or self._files:
            self.submitted.emit(text, list(self._files))

    def _choose_files(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(self, "Attach to duoduo", str(Path.home()))
        self.attach([Path(name) for name in names])

    def _remove_files(self) -> None:
        self._files = []
        self._trouble = ""
        self._entry.setFocus()
        self._fit()

    def _show_menu(self) -> None:
        self.menu_wanted.emit(self._menu.mapToGlobal(self._menu.rect().bottomLeft()))


def _why_not(paths: Sequence[Path]) -> str:
    for path in paths:
        if not path.is_file():
            return f"{path.name} is not a file, so it is not attached."
    if len(paths) > MAX_FILES or sum(path.stat().st_size for path in paths) > MAX_FILE_BYTES:
        return f"A message takes up to {MAX_FILES} files and {MAX_FILE_BYTES // 10**6} MB."
    return ""


def _one_paragraph(text: str) -> str:
    return text.replace("\r", "").replace("\n", "\N{LINE SEPARATOR}")
