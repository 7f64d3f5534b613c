"""Interrupts a block of code when something that it relies on is lost."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


@asynccontextmanager
async def watchdog(watch: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
    """Runs `watch` in the background during the block. If it raises, the block is cancelled and raises that exception.

    The block is cancelled by making an `asyncio.timeout` expire, because a timeout can tell its own cancellation from
    anyone else's.
    """
    failure: Exception | None = None

    async def run_watch(timeout: asyncio.Timeout) -> None:
        nonlocal failure
        try:
            await watch()
        except Exception as error:
            failure = error
            timeout.reschedule(0)

    watch_task = None
    try:
        async with asyncio.timeout(None) as timeout:
            watch_task = asyncio.create_task(run_watch(timeout))
            try:
                yield
            finally:
                watch_task.cancel()
    except TimeoutError as interruption:
        if failure is None:
            raise  # The block raised this one itself.
        raise failure from interruption.__cause__  # The cause shows how far the block had got.
    finally:
        if watch_task:
            await asyncio.wait([watch_task])

    # The block may have ended before the cancellation reached it.
    if failure is not None:
        raise failure
