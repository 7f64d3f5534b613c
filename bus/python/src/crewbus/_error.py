"""The exception that the client raises for every failure."""

from ._json import Json


class Error(Exception):
    """A refusal from the bus, or a request whose outcome is unknown.

    `code` is stable, so a program can test it. `message` says what went wrong and what to do about it.
    """

    def __init__(self, code: str, message: str, details: Json | None = None) -> None:
        super().__init__(code, message, details)
        self.code = code
        self.message = message
        self.details: Json = details or {}

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def outcome_unknown(self) -> bool:
        """Whether the request may have taken effect. After any other error, it certainly did not."""
        return self.code in ("unavailable", "rate_limited")


def invalid(field: str, reason: str) -> Error:
    """The error for a bad argument or setting."""
    return Error("invalid", f"{field}: {reason}", {"field": field})
