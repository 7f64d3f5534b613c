"""One run of an agent, from its `register` to its `deregister`."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from uuid import uuid4

from ._calls import FAREWELL, Caller
from ._clock import now, timestamp
from ._error import Error
from ._types import Json
from ._watch import watched

RUN_HEADER = "Crewbus-Run"


@asynccontextmanager
async def present(
    caller: Caller, heartbeat: float, capabilities: Sequence[str], is_busy: Callable[[], bool]
) -> AsyncIterator[None]:
    """The block is interrupted if the bus refuses a heartbeat, as it does once another process has taken the name."""
    seq = itertools.count()

    def event(kind: str, **fields: object) -> Json:
        stamp = {"agentId": caller.token.name, "eventId": str(uuid4()), "seq": next(seq), "ts": timestamp()}
        return {"aspVersion": "0.1", "type": kind, **stamp, **fields}

    async def beat() -> None:
        while True:
            due, pulse = now() + heartbeat, event("heartbeat", lifecycle="busy" if is_busy() else "idle")
            try:
                await caller.call("status", "report", pulse, patience=heartbeat, is_remembered=False)
            except Error as error:
                if not error.outcome_unknown:
                    raise
            await asyncio.sleep(due - now())

    register = event("register", heartbeatIntervalSec=math.ceil(heartbeat), capabilities=list(capabilities))
    caller.headers[RUN_HEADER] = register["eventId"]
    await caller.call("status", "report", register)
    try:
        async with watched(beat):
            yield
    finally:
        with suppress(Error):
            await caller.call("status", "report", event("deregister"), patience=FAREWELL)
