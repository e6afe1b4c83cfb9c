"""Hearing and speech for a room."""
