"""Why a function cannot be converted."""


class SourceUnavailable(Exception):
    """No text can be trusted to be the function's source."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class TooDeep(Exception):
    """The function nests deeper than conversion allows."""

    def __init__(self, message: str, filename: str, line: int) -> None:
        super().__init__(message, filename, line)
        self.message, self.filename, self.line = message, filename, line

    def __str__(self) -> str:
        return self.message
