"""A daemon on another machine, reached through the system's ssh."""
