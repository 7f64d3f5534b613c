"""A claim on a task, from its grant to the end of the attempt."""

import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ._clock import to_milliseconds
from ._error import Error
from ._generated import Task
from ._json import Json, without_none
from ._renewer import Renewer
from ._requester import CLEANUP_TIMEOUT_SECONDS, Requester

# How much of a traceback's end is sent as the reason for a failure. The bus keeps 12 KiB.
MAX_TRACEBACK_CHARS = 3000


class Claim:
    """One attempt at a task. `task` is the task as it was when the attempt began."""

    def __init__(self, task: Task, fence: int, requester: Requester, renewer: Renewer) -> None:
        self.task = task
        self.id = task["id"]
        self.title = task["title"]
        self.fence = fence
        self._requester = requester
        self._renewer = renewer

    def __repr__(self) -> str:
        return f"<crewbus.Claim {self.id} fence={self.fence}>"

    def check(self) -> None:
        """Raises unless the claim can be relied on now. It is for code that cannot be interrupted, such as a thread."""
        self._renewer.check()

    async def progress(self, note: str) -> None:
        """Reports how the work is going."""
        await self._requester.call("delegation", "progress", {"id": self.id, "note": note})

    async def submit(self, summary: str | None = None, *, commit: str | None = None, **fields: object) -> Task:
        """Submits the attempt for someone else to verify. `commit` is a full commit id."""
        return await self._end_attempt("submit", without_none(summary=summary, commit=commit, **fields))

    async def fail(self, reason: str, *, commit: str | None = None) -> Task:
        """Ends the attempt as failed. The next attempt is shown the reason."""
        return await self._end_attempt("fail", without_none(reason=reason, commit=commit))

    async def _end_attempt(self, verb: str, fields: Json) -> Task:
        with self._renewer.ending():
            reply = await self._requester.call("delegation", verb, {**fields, "id": self.id, "fence": self.fence})
        task: Task = reply["task"]
        return task


@asynccontextmanager
async def hold_claim(requester: Requester, request: Json, ttl: float, wait: float) -> AsyncIterator[Claim]:
    """Claims a task and renews the claim during the block. If the block does not end the attempt, this does."""

    async def release(reply: Json, timeout: float = CLEANUP_TIMEOUT_SECONDS) -> None:
        await requester.call("delegation", "release", _grant_fields(reply), timeout=timeout)

    request = {**request, "ttl_ms": to_milliseconds(ttl)}
    reply = await requester.call("delegation", "claim", request, wait=wait, undo=release)
    grant = _grant_fields(reply)
    renewer = Renewer(requester, "delegation", grant, ttl, f"the claim on {grant['id']}")

    failure_reason = None
    has_returned = False
    try:
        async with renewer.renewing():
            try:
                yield Claim(reply["task"], grant["fence"], requester, renewer)
            except Exception as error:
                # An unreachable bus is not the work's fault, so it does not fail the attempt.
                is_bus_unreachable = isinstance(error, Error) and error.outcome_unknown
                if not is_bus_unreachable:
                    failure_reason = _format_failure(error, requester.token.secret)
                raise
        has_returned = True
    finally:
        if not renewer.has_ended:
            renewer.has_ended = True
            # If this request fails, the claim is already lost or will expire.
            with suppress(Error):
                if failure_reason is not None:
                    await requester.call("delegation", "fail", {**grant, "reason": failure_reason}, timeout=ttl)
                elif has_returned:
                    await release(reply, timeout=ttl)
                else:
                    await release(reply)


def _grant_fields(reply: Json) -> Json:
    """The fields by which a renewal or a release names the claim in this reply."""
    task = reply["task"]
    return {"id": task["id"], "fence": task["fence"]}


def _format_failure(error: Exception, secret: str) -> str:
    """The end of the error's traceback, without the token's secret."""
    text = "".join(traceback.format_exception(error)).replace(secret, "[secret]")
    # This replaces lone surrogates, which are not valid UTF-8.
    return text[-MAX_TRACEBACK_CHARS:].encode(errors="replace").decode()
