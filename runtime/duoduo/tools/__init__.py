"""Hands: files, a shell in a sandbox, connections and skills, with approvals and checkpoints."""
