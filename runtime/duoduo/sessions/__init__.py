"""Conversations: taking messages from an inbox, running turns, chat commands and what it all costs."""
