"""Clocks, and times as the bus writes them."""

import time
from datetime import UTC, datetime

_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Seconds on a monotonic clock. Unlike the event loop's clock, it keeps counting while the machine sleeps."""
    return time.clock_gettime(_CLOCK)


def timestamp() -> str:
    """The current time in RFC 3339."""
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
