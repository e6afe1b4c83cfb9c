"""The one way in which perception says no. It has a name that scripts can match."""


class Fault(Exception):
    """The message gives the cause and the next step."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message
