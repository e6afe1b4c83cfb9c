"""The channels that ship with duoduo. Each runs as a process of its own."""
