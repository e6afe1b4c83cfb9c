"""Channels as the daemon sees them: installed, started, watched and stopped."""
