"""The standing process: a reactor, and the socket API."""
