"""Feishu and Lark: the owner's direct messages, groups, and other people's direct messages."""

from collections.abc import Iterable

from duoduo.channel import Channel, Check, Host, Setting


def doctor(host: Host) -> Iterable[Check]:
    import asyncio

    from duoduo_channels.feishu.checks import check

    return asyncio.run(check(host))


channel = Channel(
    "Feishu and Lark chats and groups",
    serve="duoduo_channels.feishu.connection:serve",
    modules=("lark_channel",),
    origins=("owner", "guest"),
    variables=("FEISHU_", "ALADUO_WHISPER_"),
    required=("FEISHU_APP_ID", "FEISHU_APP_SECRET"),
    settings={"process_card": Setting(("off", "replace", "keep"), "off")},
    doctor=doctor,
    doctor_needs_stop=True,
)
