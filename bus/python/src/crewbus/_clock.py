"""Time."""

import time
from datetime import UTC, datetime

_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """A clock that runs on while the machine sleeps, which the event loop's does not."""
    return time.clock_gettime(_CLOCK)


def timestamp() -> str:
    return datetime.now(UTC).isoformat().replace("+00:00", "Z")


def millis(seconds: float) -> int:
    return round(seconds * 1000)
