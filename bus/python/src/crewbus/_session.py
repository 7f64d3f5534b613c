"""Reports one run of an agent to the `status` service: its `register`, its heartbeats and its `deregister`."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from ._clock import now, timestamp
from ._error import Error
from ._json import Json
from ._requester import CLEANUP_TIMEOUT_SECONDS, Requester
from ._watchdog import watchdog

# This header ties a request to a run, whose id is the `eventId` of its `register`.
RUN_HEADER = "Crewbus-Run"


class AgentSession:
    def __init__(self, requester: Requester, heartbeat_interval: float, is_busy: Callable[[], bool]) -> None:
        self._requester = requester
        self._heartbeat_interval = heartbeat_interval
        self._is_busy = is_busy
        self._sequence = itertools.count()

    @asynccontextmanager
    async def run(self, capabilities: Sequence[str], stall_after: float) -> AsyncIterator[None]:
        """Registers the agent, sends heartbeats during the block, and then deregisters it.

        The block is interrupted if the bus refuses a heartbeat, as it does once another process has taken the name.
        """
        interval = math.ceil(self._heartbeat_interval)
        register = self._event("register", heartbeatIntervalSec=interval, capabilities=list(capabilities))
        if stall_after != math.inf:
            register["stallAfterSec"] = math.ceil(stall_after)
        self._requester.headers[RUN_HEADER] = register["eventId"]
        await self._requester.call("status", "report", register)

        try:
            async with watchdog(self._send_heartbeats):
                yield
        finally:
            deregister = self._event("deregister")
            # If this fails, the bus ends the run when it misses the heartbeats.
            with suppress(Error):
                await self._requester.call("status", "report", deregister, timeout=CLEANUP_TIMEOUT_SECONDS)

    async def _send_heartbeats(self) -> None:
        interval = self._heartbeat_interval
        while True:
            next_due = now() + interval
            lifecycle = "busy" if self._is_busy() else "idle"
            heartbeat = self._event("heartbeat", lifecycle=lifecycle, progressSeq=self._requester.progress.steps)
            try:
                await self._requester.call("status", "report", heartbeat, timeout=interval, deduplicate=False)
            except Error as error:
                # If the bus is only unreachable, the next heartbeat may get through.
                if not error.outcome_unknown:
                    raise
            await asyncio.sleep(next_due - now())

    def _event(self, event_type: str, **fields: object) -> Json:
        """An event of ASP, the protocol in which agents report their status."""
        return {
            "aspVersion": "0.1",
            "type": event_type,
            "agentId": self._requester.token.name,
            "eventId": str(uuid4()),
            "seq": next(self._sequence),
            "ts": timestamp(),
            **fields,
        }
