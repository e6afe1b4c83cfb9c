"""The chat commands by name, for /help, completion and a channel's menu."""

COMMANDS = {
    "model": "[ID | reset]  Show or change this conversation's model",
    "effort": "[low | medium | high | xhigh | max | reset]  Show or change how hard it thinks",
    "compact": " Summarise older history",
    "undo": "[N]  Take back the last N exchanges",
    "clear": " Start afresh; also /new and /reset",
    "cancel": " Stop the running turn",
    "remember": "TEXT  Put a line on the board, word for word",
    "why": "TEXT  Show the evidence for a line of memory",
    "allow": "[ID] [always]  Approve a waiting step",
    "deny": "[ID]  Decline a waiting step",
    "status": " Show what this conversation is doing",
    "help": " Show this list",
}
ALIASES = {"new": "clear", "reset": "clear"}
FOR_GUESTS = ("help", "status")
URGENT = ("cancel", "status", "help", "allow", "deny")  # These skip the queue.
