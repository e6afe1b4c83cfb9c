"""The character's own window: frameless, on top, never focused, and shaped like what it shows."""

from pathlib import Path

from PySide6.QtCore import QMimeData, QPoint, QRect, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import (
    QColor,
    QContextMenuEvent,
    QDragEnterEvent,
    QDropEvent,
    QFontMetrics,
    QGuiApplication,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QPixmap,
    QScreen,
)
from PySide6.QtWidgets import QApplication, QWidget

from duoduo_channels.desktop import art, theme
from duoduo_channels.desktop.activity import IDLE, Look, Mood
from duoduo_channels.desktop.preferences import Place, Preferences, Screen, Size, corner

_HEIGHTS = {Size.SMALL: 60, Size.MEDIUM: 92, Size.LARGE: 140}
_LEAST_WIDTH = 240  # For the label.
_LABEL_HEIGHT = 22
_PADDING = 4
_FRAME_MS = 130
_BLINK_EVERY_MS = 7000
_TURNS_ON_A_CHANGE = 3  # It moves to catch the eye, and then keeps still. Work never stops.


class Figure(QWidget):
    clicked = Signal()
    double_clicked = Signal()
    menu_wanted = Signal(QPoint)
    files_dropped = Signal(list)
    placed = Signal(object)  # The owner has dragged it to this Place.

    def __init__(self, preferences: Preferences) -> None:
        super().__init__(None, theme.FLOATING | Qt.WindowType.WindowDoesNotAcceptFocus)
        theme.make_see_through(self)
        self.setAcceptDrops(True)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self._preferences = preferences
        self._look = IDLE
        self._frames_left = 0
        self._picture = QPixmap()
        self._held_at: QPoint | None = None  # Where in the window the button went down.
        self._is_dragged = False
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._next_frame)
        self._name_itself()

    def take_place(self) -> None:
        height = _HEIGHTS[self._preferences.size]
        width = art.width_of(self._preferences.character) * height // art.SIDE + 2 * _PADDING
        self.setFixedSize(max(width, _LEAST_WIDTH), height + _LABEL_HEIGHT + 3 * _PADDING)
        screens = [QGuiApplication.primaryScreen(), *QGuiApplication.screens()]
        areas = [area_of(screen) for screen in screens]
        self.move(*corner(self._preferences.place, areas, self.width(), self.height()))

    def appear(self) -> None:
        """Also takes up a change of size, character or screens."""
        self.take_place()
        self._draw()
        self.show()

    def disappear(self) -> None:
        self._timer.stop()
        self.hide()

    def set_look(self, look: Look) -> None:
        if look == self._look:
            return
        if look.mood != self._look.mood:
            is_still = look.mood in (Mood.IDLE, Mood.BLOCKED)
            self._frames_left = 0 if is_still else _TURNS_ON_A_CHANGE * art.FRAMES
        self._look = look
        self._name_itself()
        if self.isVisible():
            self._draw()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.drawPixmap(0, 0, self._picture)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self._held_at = event.position().toPoint()
            self._is_dragged = False

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._held_at is None:
            return
        distance = (event.position().toPoint() - self._held_at).manhattanLength()
        if not self._is_dragged and distance < QApplication.startDragDistance():
            return
        self._is_dragged = True
        if QGuiApplication.platformName() == "wayland":  # Only the compositor may move it.
            self._held_at = None
            self.windowHandle().startSystemMove()
        else:
            self.move(event.globalPosition().toPoint() - self._held_at)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if self._held_at is None:
            return
        corner_now = event.globalPosition().toPoint() - self._held_at
        self._held_at = None
        if not self._is_dragged:
            self.clicked.emit()
            return
        under_pointer = QGuiApplication.screenAt(event.globalPosition().toPoint())
        screen = area_of(under_pointer or self.screen())
        self.placed.emit(Place(screen.name, corner_now.x() - screen.x, corner_now.y() - screen.y))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self._held_at = None
        if event.button() == Qt.MouseButton.LeftButton:
            self.double_clicked.emit()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        self.menu_wanted.emit(event.globalPos())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if files_in(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        event.setDropAction(Qt.DropAction.CopyAction)  # After a move, its source deletes the file.
        event.accept()
        self.files_dropped.emit(files_in(event.mimeData()))

    def _name_itself(self) -> None:
        label = " ".join(self._look.label.split())
        self.setWindowTitle(f"duoduo: {label[:100]}")
        self.setAccessibleName(f"duoduo: {label}")
        self.setAccessibleDescription("Click to write, double-click for the page.")

    def _next_frame(self) -> None:
        if self._frames_left:
            self._frames_left -= 1
        elif self._look.mood == Mood.IDLE:
            self._frames_left = 1  # A blink.
        if self._look.mood == Mood.WORKING and not self._frames_left:
            self._frames_left = art.FRAMES
        self._draw()

    def _draw(self) -> None:
        ratio = self.devicePixelRatio()
        self._picture = QPixmap(self.size() * ratio)
        self._picture.setDevicePixelRatio(ratio)
        self._picture.fill(Qt.GlobalColor.transparent)
        with QPainter(self._picture) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            self._draw_label(painter)
            self._draw_characters(painter)
        theme.shape_like(self, self._picture)
        self.update()
        if self._frames_left:
            self._timer.start(_FRAME_MS)
        elif self._look.mood == Mood.IDLE:
            self._timer.start(_BLINK_EVERY_MS)

    def _draw_characters(self, painter: QPainter) -> None:
        character = self._preferences.character
        scale = _HEIGHTS[self._preferences.size] / art.SIDE
        painter.translate((self.width() - art.width_of(character) * scale) / 2, _PADDING)
        painter.scale(scale, scale)
        art.draw(painter, character, self._look.mood, self._frames_left % art.FRAMES)

    def _draw_label(self, painter: QPainter) -> None:
        font = self.font()
        font.setPixelSize(12)
        metrics = QFontMetrics(font)
        words = " ".join(self._look.label[:200].split())
        shown = metrics.elidedText(words, Qt.TextElideMode.ElideRight, self.width() - 26)
        width = metrics.horizontalAdvance(shown) + 22
        top = self.height() - _LABEL_HEIGHT - _PADDING
        pill = QRectF((self.width() - width) // 2, top, width, _LABEL_HEIGHT)
        painter.setPen(QPen(QColor(theme.OUTLINE), 1.5))
        painter.setBrush(QColor(theme.LABEL_COLOURS[self._look.mood]))
        painter.drawRoundedRect(pill, _LABEL_HEIGHT / 2, _LABEL_HEIGHT / 2)
        painter.setFont(font)
        painter.drawText(pill, Qt.AlignmentFlag.AlignCenter, shown)


def area_of(screen: QScreen) -> Screen:
    free: QRect = screen.availableGeometry()
    return Screen(screen.name(), free.x(), free.y(), free.width(), free.height())


def files_in(dragged: QMimeData) -> list[Path]:
    return [Path(url.toLocalFile()) for url in dragged.urls() if url.isLocalFile()]
