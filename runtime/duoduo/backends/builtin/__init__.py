"""The builtin runtime: our own loop, on any OpenAI-compatible endpoint or on the embedded model."""
