"""Renews a grant, which is a lease or a claim, and knows at each moment whether it can be relied on."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from ._clock import now
from ._error import Error
from ._json import Json
from ._requester import Requester
from ._watchdog import watchdog

# How often the clock is read. One long timer would be simpler, but it would not count time that the machine sleeps.
POLL_INTERVAL_SECONDS = 0.05
# A grant stops being relied on this long before it expires, so that polling never notices too late.
EXPIRY_MARGIN_SECONDS = 2 * POLL_INTERVAL_SECONDS
RENEWALS_PER_TTL = 4


class Renewer:
    def __init__(self, requester: Requester, service: str, grant: Json, ttl: float, description: str) -> None:
        """`grant` has the fields that name it to the service. `description` names it in errors."""
        self._requester = requester
        self._service = service
        self._grant = grant
        self._ttl = ttl
        self._description = description
        # When the latest renewal that the bus confirmed was sent, or 0 before the first.
        self._renewed_at = 0.0
        # Why the grant was lost, once it is.
        self._loss: Error | None = None
        # The holder is giving the grant up, or has done so.
        self._is_ending = False
        self.has_ended = False

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Renews the grant during the block, and interrupts the block if it is lost or a TTL passes unconfirmed."""
        # The grant's age is unknown if it was waited for, or if the reply answered a resent request. So renew it first.
        while not self._is_confirmed():
            await self._renew(self._requester.timeout)

        async with watchdog(self._keep_renewing), watchdog(self._keep_checking):
            yield
            if not self.has_ended:
                self.check()  # A block that never awaits cannot have been interrupted.

    def check(self) -> None:
        """Raises unless the grant can be relied on now."""
        if self.has_ended:
            raise Error("stale_fence", f"{self._description} has been given up", dict(self._grant))
        if not self._loss and not self._is_confirmed():
            reason = "the bus is unreachable, or the event loop was blocked; someone else may have it now"
            self._record_loss("unavailable", f"could not be confirmed within {self._ttl:g}s: {reason}")
        if self._loss:
            raise self._loss

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Wraps a request that gives the grant up.

        A renewal that arrives just after that request is refused, and this keeps the refusal from counting as a loss.
        """
        self._is_ending = True
        try:
            yield
            self.has_ended = True
        finally:
            self._is_ending = False

    def _is_confirmed(self) -> bool:
        return self._renewed_at > 0 and now() + EXPIRY_MARGIN_SECONDS < self._renewed_at + self._ttl

    def _record_loss(self, code: str, what_happened: str) -> None:
        if self._loss is None:
            self._loss = Error(code, f"{self._description} {what_happened}", dict(self._grant))

    async def _renew(self, timeout: float) -> None:
        sent_at = now()
        await self._requester.call(self._service, "renew", self._grant, timeout=timeout, deduplicate=False)
        self._renewed_at = sent_at

    async def _keep_renewing(self) -> None:
        interval = self._ttl / RENEWALS_PER_TTL
        while not (self.has_ended or self._loss):
            if now() >= self._renewed_at + interval:
                try:
                    await self._renew(interval)
                except Error as error:
                    # After an unknown outcome it tries again, until `check` finds that the TTL has passed.
                    if not error.outcome_unknown:
                        self._record_loss(error.code, f"is lost: {error.message}")
            await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _keep_checking(self) -> None:
        while not self.has_ended:
            if not self._is_ending:
                self.check()
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
