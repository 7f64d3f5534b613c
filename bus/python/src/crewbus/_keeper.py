"""Renews one right, and knows at each moment whether it can be relied on."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from ._calls import Caller
from ._clock import now
from ._error import Error
from ._types import Json
from ._watch import watched

# How often the clock is read. A timer would sleep through a suspend.
GLANCE = 0.05
RENEWALS_PER_TTL = 4


class Keeper:
    def __init__(self, caller: Caller, service: str, renewal: Json, ttl: float, what: str) -> None:
        self._caller, self._service, self._renewal, self._ttl, self._what = caller, service, renewal, ttl, what
        self._renewed_at = 0.0
        self._is_ending = False
        self.has_ended = False
        self.loss: Error | None = None

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """Interrupts the block if the right is lost, or its time runs out with no word from the bus."""
        # There is no knowing how long ago a grant was made if it was waited for, or its reply was repeated.
        while not self._is_confirmed():
            await self._renew(self._caller.patience)
        async with watched(self._keep_renewing), watched(self._keep_checking):
            yield
            if not self.has_ended:
                self.check()  # A block that never awaits cannot have been interrupted.

    def check(self) -> None:
        if self.has_ended:
            raise Error("stale_fence", f"{self._what} has been given up", dict(self._renewal))
        if not self.loss and not self._is_confirmed():
            why = "the bus is away, or the event loop was blocked; someone else may have it now"
            self._lose("unavailable", f"could not be confirmed within {self._ttl:g}s: {why}")
        if self.loss:
            raise self.loss

    @contextmanager
    def ending(self) -> Iterator[None]:
        """Goes round a request that ends the right. A renewal that it overtakes is refused, and that is no loss."""
        self._is_ending = True
        try:
            yield
            self.has_ended = True
        finally:
            self._is_ending = False

    def _is_confirmed(self) -> bool:
        return bool(self._renewed_at) and now() + 2 * GLANCE < self._renewed_at + self._ttl

    def _lose(self, code: str, how: str) -> None:
        self.loss = self.loss or Error(code, f"{self._what} {how}", dict(self._renewal))

    async def _renew(self, patience: float) -> None:
        sent = now()
        await self._caller.call(self._service, "renew", self._renewal, patience=patience, is_remembered=False)
        self._renewed_at = sent

    async def _keep_renewing(self) -> None:
        every = self._ttl / RENEWALS_PER_TTL
        while not (self.has_ended or self.loss):
            if now() >= self._renewed_at + every:
                try:
                    await self._renew(every)
                except Error as error:
                    if not error.outcome_unknown:
                        self._lose(error.code, f"is lost: {error.message}")
            await asyncio.sleep(GLANCE)

    async def _keep_checking(self) -> None:
        while not self.has_ended:
            if not self._is_ending:
                self.check()
            await asyncio.sleep(GLANCE)
