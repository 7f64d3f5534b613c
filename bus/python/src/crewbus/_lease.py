"""A lease on resources, from its grant to its release."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ._clock import to_milliseconds
from ._error import Error
from ._json import Json
from ._renewer import Renewer
from ._requester import CLEANUP_TIMEOUT_SECONDS, Requester


class Lease:
    """Resources that this agent holds while the `async with` block runs."""

    def __init__(self, resources: list[str], fence: int, renewer: Renewer) -> None:
        self.resources = resources
        self.fence = fence
        self._renewer = renewer

    def __repr__(self) -> str:
        return f"<crewbus.Lease {self.resources} fence={self.fence}>"

    def check(self) -> None:
        """Raises unless the lease can be relied on now. It is for code that cannot be interrupted, such as a thread."""
        self._renewer.check()


@asynccontextmanager
async def hold_lease(requester: Requester, request: Json, ttl: float, wait: float) -> AsyncIterator[Lease]:
    """Acquires a lease, renews it during the block, and then releases it."""

    async def release(reply: Json, timeout: float = CLEANUP_TIMEOUT_SECONDS) -> None:
        await requester.call("lease", "release", _grant_fields(reply), timeout=timeout)

    request = {**request, "ttl_ms": to_milliseconds(ttl)}
    reply = await requester.call("lease", "acquire", request, wait=wait, undo=release)
    grant = _grant_fields(reply)
    renewer = Renewer(requester, "lease", grant, ttl, f"the lease on {', '.join(grant['resources'])}")

    try:
        async with renewer.renewing():
            yield Lease(grant["resources"], grant["fence"], renewer)
    except BaseException:
        # The block's own exception matters more, and a lease that is not released expires.
        with suppress(Error):
            await release(reply)
        raise
    finally:
        renewer.has_ended = True

    try:
        await release(reply, timeout=ttl)
    except Error as error:
        # A refusal means that the lease was lost after its last renewal, so the block's work is in doubt.
        if not error.outcome_unknown:
            raise


def _grant_fields(reply: Json) -> Json:
    """The fields by which a renewal or a release names the lease in this reply."""
    lease = reply["lease"]
    return {"resources": lease["resources"], "fence": lease["fence"]}
