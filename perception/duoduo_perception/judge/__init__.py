"""Deciding whether a line was said to the assistant: by a model on an endpoint, or by a local classifier."""
