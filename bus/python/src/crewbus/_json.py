"""Requests and replies as plain dictionaries."""

from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]


def without_none(**fields: Any) -> Json:
    """Returns the fields that have a value, so that a request leaves the others out."""
    return {name: value for name, value in fields.items() if value is not None}
