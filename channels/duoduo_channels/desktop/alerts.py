"""Which events raise a notification, and what it says."""

from duoduo.events import Event, Notice, is_a
from duoduo_channels.desktop import SESSION
from duoduo_channels.desktop.activity import Approval
from duoduo_channels.desktop.notifications import Notification

SNOOZES = (("10m", "Snooze 10 minutes"), ("1h", "Snooze 1 hour"))
START = "start"
STOPPED = Notification(
    "stopped",
    "duoduo is not running",
    "It comes back by itself with the daemon.",
    buttons=((START, "Start it"),),
)
HIDDEN = Notification(
    "hidden",
    "duoduo is hidden",
    "`duoduo channel desktop start` shows it again.",
)


def for_event(event: Event) -> Notification | None:
    """A reminder or a routine's result in any private conversation, and any notice in its own."""
    if not is_a(event, Notice):
        return None
    notice = event.body
    if notice.silent or notice.approval or notice.shared:
        return None
    if notice.reminder:
        subject = subject_of_reminder(notice.job)
        return Notification(subject, "duoduo", notice.text, event.id, notice.job, SNOOZES)
    if notice.job or (event.session_key == SESSION and not notice.saved_from):
        return Notification(event.id, "duoduo", notice.text, event.id)
    return None


def for_approval(approval: Approval) -> Notification:
    """It has no button to allow: a notification cuts the text, and other programs can press it."""
    text = f"A step in {approval.session_key} is waiting. Its window shows exactly what it is."
    return Notification(approval.id, "duoduo asks for approval", text)


def subject_of_reminder(name: str) -> str:
    return f"reminder {name}"
