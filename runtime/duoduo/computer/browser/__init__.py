"""The child process that drives a browser."""
