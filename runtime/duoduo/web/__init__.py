"""The local page: its files, and who may load them. All that it shows comes from operations."""
