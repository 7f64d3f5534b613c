"""Interrupts a block of code when what it relies on is gone."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


@asynccontextmanager
async def watched(watch: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Runs `watch` beside the block. If it raises, the block is cancelled and ends with that exception.

    A timeout does the cancelling, since it tells its own cancellation from anyone else's.
    """
    failures: list[Exception] = []

    async def run(scope: asyncio.Timeout) -> None:
        try:
            await watch()
        except Exception as error:
            failures.append(error)
            scope.reschedule(0)

    watching = None
    try:
        async with asyncio.timeout(None) as scope:
            watching = asyncio.create_task(run(scope))
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError as interruption:
        if not failures:
            raise
        raise failures[0] from interruption.__cause__  # The cause shows where the block had got to.
    finally:
        if watching:
            await asyncio.wait([watching])
    if failures:
        raise failures[0]
