"""Telegram hands a bot each picture of an album as an update of its own, and marks no last one."""

from collections.abc import Sequence

from telegram import Update

SETTLE_SECONDS = 1  # An album that has not grown for so long is whole.
MAX_BYTES = 50_000_000  # What one message may carry. A larger album becomes several.


def grouped(updates: Sequence[Update]) -> list[list[Update]]:
    """Each album's updates together, and every other update alone."""
    groups: list[list[Update]] = []
    for update in updates:
        if groups and _belongs(update, groups[-1]):
            groups[-1].append(update)
        else:
            groups.append([update])
    return groups


def album_of(update: Update) -> str | None:
    return update.message.media_group_id if update.message else None


def _belongs(update: Update, group: list[Update]) -> bool:
    is_same_album = album_of(update) is not None and album_of(update) == album_of(group[0])
    return is_same_album and sum(map(_size, [*group, update])) <= MAX_BYTES


def _size(update: Update) -> int:
    message = update.message
    assert message
    file = message.photo[-1] if message.photo else message.effective_attachment
    return getattr(file, "file_size", None) or 0
