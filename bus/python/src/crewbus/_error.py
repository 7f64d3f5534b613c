"""The one exception."""

from ._types import Json


class Error(Exception):
    """A refusal, or an outcome that is unknown. `code` never changes, and `message` names the way out."""

    def __init__(self, code: str, message: str, details: Json | None = None) -> None:
        super().__init__(code, message, details)
        self.code = code
        self.message = message
        self.details: Json = details or {}

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def outcome_unknown(self) -> bool:
        """Whether the request may have taken effect. Any other error is a "no"."""
        return self.code in ("unavailable", "rate_limited")


def invalid(field: str, why: str) -> Error:
    return Error("invalid", f"{field}: {why}", {"field": field})
