"""The second loop: lints find what is stale, and partitions turn history into the board."""
