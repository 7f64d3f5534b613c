"""Leases and claims, from the grant to the release."""

import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ._calls import FAREWELL, Caller
from ._clock import millis
from ._error import Error
from ._keeper import Keeper
from ._types import Json, Task, given

# Of a traceback that is given as the reason for a failure. The bus keeps 12 KiB.
REASON_CHARS = 3000


class Lease:
    """Resources that this agent holds while the `async with` block runs."""

    def __init__(self, resources: list[str], fence: int, keeper: Keeper) -> None:
        self.resources, self.fence, self._keeper = resources, fence, keeper

    def __repr__(self) -> str:
        return f"<crewbus.Lease {self.resources} fence={self.fence}>"

    def check(self) -> None:
        """Raises unless the lease can be relied on now. It is for code that cannot be interrupted, such as a thread."""
        self._keeper.check()


class Claim:
    """One attempt at a task. `task` is the task as it was when the attempt began."""

    def __init__(self, task: Task, fence: int, caller: Caller, keeper: Keeper) -> None:
        self.task, self.id, self.title, self.fence = task, task["id"], task["title"], fence
        self._caller, self._keeper = caller, keeper

    def __repr__(self) -> str:
        return f"<crewbus.Claim {self.id} fence={self.fence}>"

    def check(self) -> None:
        """Raises unless the claim can be relied on now. It is for code that cannot be interrupted, such as a thread."""
        self._keeper.check()

    async def progress(self, note: str) -> None:
        """Says how it is going."""
        await self._caller.call("delegation", "progress", {"id": self.id, "note": note})

    async def submit(self, summary: str | None = None, *, commit: str | None = None, **fields: object) -> Task:
        """Hands the attempt in for someone else to verify. `commit` is a full commit id."""
        return await self._end("submit", given(summary=summary, commit=commit, **fields))

    async def fail(self, reason: str, *, commit: str | None = None) -> Task:
        """Ends the attempt as failed. The next attempt reads the reason."""
        return await self._end("fail", given(reason=reason, commit=commit))

    async def _end(self, verb: str, fields: Json) -> Task:
        with self._keeper.ending():
            reply = await self._caller.call("delegation", verb, {**fields, "id": self.id, "fence": self.fence})
        task: Task = reply["task"]
        return task


@asynccontextmanager
async def leased(caller: Caller, request: Json, ttl: float, wait: float) -> AsyncIterator[Lease]:
    def identify(reply: Json) -> Json:
        return {"resources": reply["lease"]["resources"], "fence": reply["lease"]["fence"]}

    async def release(reply: Json, patience: float = FAREWELL) -> None:
        await caller.call("lease", "release", identify(reply), patience=patience)

    reply = await caller.call("lease", "acquire", {**request, "ttl_ms": millis(ttl)}, wait=wait, undo=release)
    held = identify(reply)
    keeper = Keeper(caller, "lease", held, ttl, f"the lease on {', '.join(held['resources'])}")
    try:
        async with keeper.kept():
            yield Lease(held["resources"], held["fence"], keeper)
    except BaseException:
        with suppress(Error):
            await release(reply)
        raise
    finally:
        keeper.has_ended = True
    try:
        await release(reply, ttl)
    except Error as error:
        if not error.outcome_unknown:  # It was lost since the last renewal, so the block's work is in doubt.
            raise


@asynccontextmanager
async def claimed(caller: Caller, request: Json, ttl: float, wait: float) -> AsyncIterator[Claim]:
    def identify(reply: Json) -> Json:
        return {"id": reply["task"]["id"], "fence": reply["task"]["fence"]}

    async def release(reply: Json) -> None:
        await caller.call("delegation", "release", identify(reply), patience=FAREWELL)

    reply = await caller.call("delegation", "claim", {**request, "ttl_ms": millis(ttl)}, wait=wait, undo=release)
    held = identify(reply)
    keeper = Keeper(caller, "delegation", held, ttl, f"the claim on {held['id']}")
    verb, patience = "release", FAREWELL
    ending = held
    try:
        async with keeper.kept():
            try:
                yield Claim(reply["task"], held["fence"], caller, keeper)
            except Exception as error:
                # A bus that is away is no fault of the work.
                if not (isinstance(error, Error) and error.outcome_unknown):
                    verb, patience, ending = "fail", ttl, {**held, "reason": _reason(error, caller)}
                raise
        patience = ttl
    finally:
        if not keeper.has_ended:
            keeper.has_ended = True
            with suppress(Error):
                await caller.call("delegation", verb, ending, patience=patience)


def _reason(error: Exception, caller: Caller) -> str:
    text = "".join(traceback.format_exception(error)).replace(caller.token.secret, "[secret]")
    return text[-REASON_CHARS:].encode(errors="replace").decode()
