"""The companion: a small character on the owner's desktop."""

from collections.abc import Iterable

from duoduo.channel import Channel, Check, Host, Setting

KIND = "desktop"
SESSION = f"{KIND}:main"


def doctor(host: Host) -> Iterable[Check]:
    from duoduo_channels.desktop import system

    system.check()
    yield Check(True, "There is a display, and Qt has its system libraries.")


channel = Channel(
    "A companion on the desktop, with approvals and reminders",
    window="duoduo_channels.desktop",
    stays_here=True,
    modules=("PySide6", "jeepney"),
    origins=("owner",),
    operations=(
        "approvals list",
        "approvals allow",
        "approvals deny",
        "channel open",
        "job snooze",
        "now",
    ),
    settings={"away_minutes": Setting("amount", 10)},
    doctor=doctor,
)
