"""Ambient: a room that listens, and speaks only when it is addressed. See docs/ambient.md."""

from duoduo.channel import Channel, Command, Setting
from duoduo_channels.ambient import commands
from duoduo_channels.ambient.room import Sending

channel = Channel(
    "A room that listens and speaks",
    serve="duoduo_channels.ambient.serve:serve",
    modules=("av", "onnx", "onnxruntime", "opencc", "piper", "soxr", "websockets"),
    origins=("guest", "task"),
    operations=("channel history", "channel model", "channel ask"),
    variables=commands.VARIABLES,
    secret_files=("secret",),
    after_install="For a room, run `duoduo channel ambient room add NAME`, and then `start`.",
    settings={
        "name": Setting("text", "duoduo"),
        "language": Setting("text", "en"),
        "voice": Setting("text"),
        "pause_ms": Setting("count", 700),
        "recent_minutes": Setting("amount", 10),
        "recent_chars": Setting("count", 6000),
        "judge_seconds": Setting("amount", 4),
        "ask_model": Setting("flag", True),
        "send_overheard": Setting(tuple(each.value for each in Sending)),
        "share_overheard": Setting("flag"),  # As release 0.1.0 stored `send_overheard`.
    },
    commands={
        "room add": Command(commands.add_room),
        "room list": Command(commands.list_rooms, commands.show_rooms),
        "room remove": Command(commands.remove_room),
        "replay": Command(commands.replay, commands.show_verdict),
        "judge": Command(commands.judge, commands.show_verdict),
    },
    install=commands.install,
    started=lambda host: commands.show_rooms(commands.list_rooms(host)),
    doctor=commands.doctor,
)
