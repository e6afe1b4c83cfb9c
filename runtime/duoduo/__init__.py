"""duoduo, a standing personal agent."""

__version__ = "0.1.0"
