"""Computer use. The daemon holds the rules; a child process drives the browser or the desktop."""
