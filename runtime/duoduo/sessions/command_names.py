"""The chat commands by name, for /help, completion and a channel's menu."""

from typing import NamedTuple


class ChatCommand(NamedTuple):
    arguments: str
    meaning: str
    urgent: bool = False  # It skips the queue.
    for_guests: bool = False


COMMANDS = {
    "model": ChatCommand(
        "[ID | list WORD | reset]", "List the models, or change this conversation's"
    ),
    "effort": ChatCommand(
        "[low | medium | high | xhigh | max | reset]", "Show or change how hard it thinks"
    ),
    "compact": ChatCommand("", "Summarise older history"),
    "undo": ChatCommand("[N|files]", "Take back the last N exchanges, or their files"),
    "clear": ChatCommand("", "Start afresh; also /new and /reset"),
    "cancel": ChatCommand("", "Stop the running turn", urgent=True),
    "remember": ChatCommand("TEXT", "Put a line on the board, word for word"),
    "forget": ChatCommand("TEXT", "Forget a fact, wherever it was repeated"),
    "why": ChatCommand("TEXT", "Show the evidence for a line of memory"),
    "allow": ChatCommand("[ID] [always]", "Approve a waiting step", urgent=True),
    "deny": ChatCommand("[ID] [REASON]", "Decline a waiting step", urgent=True),
    "snooze": ChatCommand(
        "[NAME] [WHEN]", "Put a reminder off, by default for 10 minutes", urgent=True
    ),
    "drop": ChatCommand("NAME", "Delete a reminder or a routine", urgent=True),
    "keep": ChatCommand("NAME", "Let a routine run until you stop it", urgent=True),
    "status": ChatCommand("", "Show what this conversation is doing", urgent=True, for_guests=True),
    "help": ChatCommand("", "Show this list", urgent=True, for_guests=True),
}
ALIASES = {"new": "clear", "reset": "clear"}
