"""What an assistant may be granted, in the words that the owner is shown."""

MAIL = "sessions:notify"
SCOPES = {
    "context:read": "Read your board",
    "memory:read": "Read and search your dossiers",
    "events:read": "Read your conversations, without tool output",
    "sessions:read": "See your sessions and other assistants (for mail)",
    MAIL: "Send and receive mail, and see the names of your conversations and other assistants",
    "experience:write": "Record what it did, as its own claim",
}
