"""The one way in which perception says no. It has a name that scripts can match."""


class Fault(Exception):
    """The message gives the cause and the next step."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message

    @property
    def failed(self) -> bool:
        """Something broke on the way, as against a request that could never have worked."""
        return self.code.endswith(("_failed", "_crashed", "_down", "_answer"))
