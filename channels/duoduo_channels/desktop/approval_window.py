"""The window that asks for an approval. Input that was meant for something else cannot answer.

It never takes the focus and has no default button. Its buttons stay off until it has been left
alone for a moment, so a click or a key that was already on its way only restarts that wait.
"""

from collections.abc import Sequence

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import (
    QColor,
    QFontDatabase,
    QKeyEvent,
    QPixmap,
    QSyntaxHighlighter,
    QTextOption,
)
from PySide6.QtWidgets import QHBoxLayout, QLabel, QPlainTextEdit, QVBoxLayout, QWidget

from duoduo_channels.desktop import theme
from duoduo_channels.desktop.activity import Approval

QUIET_MS = 1000
_WIDTH = 620
_PICTURE_HEIGHT = 340
_TEXT_ROWS = (3, 18)  # The fewest and the most that show without scrolling.
_STEERING_KEYS = (Qt.Key.Key_Tab, Qt.Key.Key_Backtab, Qt.Key.Key_Shift, Qt.Key.Key_Escape)
_CLICKS = (QEvent.Type.MouseButtonPress, QEvent.Type.MouseButtonDblClick)


class DiffColours(QSyntaxHighlighter):
    def highlightBlock(self, text: str) -> None:
        colours = theme.colours()
        if text.startswith("+"):
            self.setFormat(0, len(text), QColor(colours.accent))
        elif text.startswith("-"):
            self.setFormat(0, len(text), QColor(colours.removed))


class ApprovalWindow(QWidget):
    answered = Signal(str, bool, bool)  # The approval's id, whether to allow, and whether always.
    pictures_wanted = Signal(object)

    def __init__(self, remote: str) -> None:
        super().__init__(None, Qt.WindowType.Window | Qt.WindowType.WindowStaysOnTopHint)
        self.setAttribute(Qt.WidgetAttribute.WA_ShowWithoutActivating)
        self.setObjectName("card")
        self.setWindowTitle("duoduo asks for approval")
        self.setAccessibleName("duoduo asks for approval")
        self._machine = f" on {remote}" if remote else ""
        self._shown: Approval | None = None
        self._where = theme.label(" ", "muted")
        self._text = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self._text.setAccessibleName("What would be done")
        self._text.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self._text.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self._colours = DiffColours(self._text.document())
        self._picture = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        self._picture.setAccessibleName("A picture that marks the control")
        self._grant = theme.label(style="muted")
        self._always = theme.button("Always allow", lambda: self._answer(allow=True, always=True))
        self._buttons = [
            theme.button("Decline", lambda: self._answer(allow=False)),
            theme.button("Allow once", lambda: self._answer(allow=True), "primary"),
            self._always,
        ]
        self._quiet = QTimer(self, singleShot=True, interval=QUIET_MS)
        self._quiet.timeout.connect(self._arm)
        self._column = QVBoxLayout(self)
        self._lay_out(self._column)
        self.winId()  # Input reaches the native window first, even that for a button that is off.
        self.windowHandle().installEventFilter(self)

    def show_waiting(self, approvals: Sequence[Approval]) -> None:
        """The one that is showing stays until it is decided, whatever arrives meanwhile."""
        if not approvals:
            self._shown = None
            self.hide()
            return
        if self._shown not in approvals:
            self._present(approvals[0])
        assert self._shown
        where = f"Asked in {self._shown.session_key}{self._machine}."
        if len(approvals) > 1:
            where += f" {len(approvals) - 1} more will follow."
        self._where.setText(where)

    def bring_back(self) -> None:
        """The owner closed it without an answer, and now wants it."""
        if self._shown and not self.isVisible():
            self._disarm()
            self.show()

    def add_picture(self, approval_id: str, content: bytes) -> None:
        if self._shown is None or self._shown.id != approval_id:
            return
        picture = QPixmap()
        if picture.loadFromData(content):
            room = picture.size().boundedTo(self._picture.maximumSize())
            keep_shape = Qt.AspectRatioMode.KeepAspectRatio
            smooth = Qt.TransformationMode.SmoothTransformation
            self._picture.setPixmap(picture.scaled(room, keep_shape, smooth))
        self._disarm()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """True swallows the input."""
        if event.type() in _CLICKS and self._quiet.isActive():
            self._disarm()
            return True
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            self._on_key(event)
        return False

    def _on_key(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.hide()
            return
        is_on_button = self.focusWidget() in self._buttons
        is_pressing = is_on_button and event.key() == Qt.Key.Key_Space and not event.isAutoRepeat()
        is_meant = is_pressing or event.key() in _STEERING_KEYS
        if self._quiet.isActive() or not is_meant:
            self._disarm()

    def _present(self, approval: Approval) -> None:
        self._shown = approval
        self.setStyleSheet(theme.style_sheet())
        self._text.setPlainText(approval.summary)
        rows = sum(len(row) // 70 + 1 for row in approval.summary.split("\n"))
        rows = min(max(rows, _TEXT_ROWS[0]), _TEXT_ROWS[1])
        self._text.setMinimumHeight(rows * self._text.fontMetrics().lineSpacing() + 20)
        self._picture.clear()
        self._picture.setVisible(bool(approval.attachments))
        self._grant.setText(f"Always allow would cover: {approval.always}")
        self._grant.setVisible(bool(approval.always))
        self._always.setVisible(bool(approval.always))
        self._disarm()
        self._column.activate()
        self.resize(_WIDTH, self._column.totalMinimumHeightForWidth(_WIDTH))
        self.show()
        self.pictures_wanted.emit(approval)

    def _lay_out(self, column: QVBoxLayout) -> None:
        self._picture.setFixedSize(_WIDTH - 40, _PICTURE_HEIGHT)
        # From one question to the next, no button may take another's place.
        policy = self._always.sizePolicy()
        policy.setRetainSizeWhenHidden(True)
        self._always.setSizePolicy(policy)
        row = QHBoxLayout()
        row.addStretch()
        for button in self._buttons:
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            row.addWidget(button)
        column.setContentsMargins(20, 16, 20, 16)
        column.addWidget(theme.label("May I do this?", "heading"))
        column.addWidget(self._where)
        column.addWidget(self._text, stretch=1)
        column.addWidget(self._picture, alignment=Qt.AlignmentFlag.AlignCenter)
        column.addWidget(self._grant)
        column.addLayout(row)

    def _disarm(self) -> None:
        self._text.setFocus()
        for button in self._buttons:
            button.setEnabled(False)
        self._quiet.start()

    def _arm(self) -> None:
        for button in self._buttons:
            button.setEnabled(True)

    def _answer(self, *, allow: bool, always: bool = False) -> None:
        if self._shown:
            self._disarm()
            self.answered.emit(self._shown.id, allow, always)
