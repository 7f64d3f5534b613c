"""Calls to the bus, repeated under one request id until they are answered."""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from nats.aio.msg import Msg

from ._clock import millis, now
from ._error import Error
from ._link import Link
from ._settings import Token
from ._types import Json

# A standby takes over after 1.5 s of silence, and this brings it the request within two.
RESEND = 0.4
RESEND_A_WAIT = 1.0
RETRY = 0.1
# A long wait is asked for a slice at a time, so that the bus soon stops waiting for a caller that has died.
WAIT_SLICE = 4.0
# The bus remembers an id for 10 minutes, or 1,000 further requests to that service. These are half of each.
MAX_PATIENCE = 300.0
SAFE_TO_REPEAT = 500
# The patience for a goodbye. If the bus is away, its countdowns do the same job.
FAREWELL = 2.0

_COULD_CHANGE = {"lease_held", "nothing_ready", "task_blocked", "task_claimed", "undecided", "agent_paused"}
# These have subjects of their own, and carry their ids in their bodies.
_DOORS = {("mail", "send"): "send", ("status", "report"): "asp", ("escalation", "raise"): "escalate"}


@dataclass
class _Request:
    service: str
    verb: str
    body: Json
    is_remembered: bool
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    # The service's count of requests when this one first went out.
    ordinal: int | None = None


class Caller:
    def __init__(self, link: Link, token: Token, patience: float) -> None:
        self.token, self.patience = token, patience
        self.headers: dict[str, str] = {}
        self._link = link
        self._inbox = f"_INBOX.{token.workspace}.{token.name}.{secrets.token_urlsafe(12)}"
        self._replies: dict[str, asyncio.Queue[bytes]] = {}
        self._sent: Counter[str] = Counter()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with self._link.opened(f"{self._inbox}.*", self._receive):
            yield

    async def call(
        self,
        service: str,
        verb: str,
        body: Json,
        *,
        wait: float = 0,
        patience: float | None = None,
        is_remembered: bool = True,
        undo: Callable[[Json], Awaitable[object]] | None = None,
    ) -> Json:
        """`undo` is given the reply if the call is cancelled and succeeds all the same."""
        until, patience = now() + wait, min(patience or self.patience, self.patience)
        while True:
            request, began = _Request(service, verb, body, is_remembered), now()
            try:
                return await self._exchange(request, until, patience)
            except Error as error:
                # If our repeats were held up, the bus ended the wait early. That answer is final for its id.
                was_cut_short = began + WAIT_SLICE <= now() < until - RESEND_A_WAIT
                if not (was_cut_short and error.code in _COULD_CHANGE):
                    raise
            except asyncio.CancelledError:
                # A repeat with no wait ends the wait, and says whether something was granted that nobody will use.
                if undo and request.ordinal is not None:
                    with suppress(Error):
                        await undo(await self._exchange(request, now(), FAREWELL))
                raise

    async def _exchange(self, request: _Request, until: float, patience: float) -> Json:
        replies = self._replies[request.id] = asyncio.Queue()
        give_up, waits = now() + patience, until > now()
        problem = silence = Error("unavailable", f"the {request.service} service did not answer")
        try:
            while self._link.is_open and now() < give_up:
                left = max(until - now(), 0)
                try:
                    if waits or not self._may_be_forgotten(request):
                        await self._send(request, left)
                    else:
                        give_up = min(give_up, now() + WAIT_SLICE)  # An earlier copy may still be answered.
                    async with asyncio.timeout(RESEND_A_WAIT if waits else RESEND):
                        return _read(request, await replies.get())
                except TimeoutError:
                    problem = silence
                    if left:  # Silence is what a wait sounds like.
                        give_up = now() + max(patience, RESEND_A_WAIT)
                except Error as error:
                    if error.code == "unauthenticated" and request.ordinal is not None:
                        problem = error  # The token was good when an earlier copy went out.
                        break
                    if not error.outcome_unknown:
                        raise
                    problem = error
                    await asyncio.sleep(RETRY)
                # A reply may have come while the event loop was blocked, or the machine slept.
                if now() >= give_up and not replies.empty():
                    return _read(request, replies.get_nowait())
        finally:
            del self._replies[request.id]
        if not self._link.is_open:
            raise Error("unavailable", "this connection is closed; call the bus inside `async with connect()`")
        doubt = "it was not sent" if request.ordinal is None else "it may or may not have taken effect"
        code = problem.code if problem.outcome_unknown else "unavailable"
        raise Error(code, f"{request.service}.{request.verb}: {doubt}: {problem.message}", problem.details)

    def _may_be_forgotten(self, request: _Request) -> bool:
        if not request.is_remembered or request.ordinal is None:
            return False
        return self._sent[request.service] - request.ordinal > SAFE_TO_REPEAT

    async def _send(self, request: _Request, wait: float) -> None:
        door, body = _DOORS.get((request.service, request.verb)), request.body
        if not door and request.is_remembered:
            body = {"request_id": request.id, **body}
        if not door and wait:
            body = {**body, "wait_ms": millis(min(wait, WAIT_SLICE))}
        subject = f"crew.{self.token.workspace}.{door or f'cmd.{request.service}.{request.verb}'}.{self.token.name}"
        await self._link.send(subject, json.dumps(body).encode(), f"{self._inbox}.{request.id}", self.headers)
        if request.ordinal is None:
            self._sent[request.service] += request.is_remembered
            request.ordinal = self._sent[request.service]

    async def _receive(self, reply: Msg) -> None:
        if replies := self._replies.get(reply.subject.rpartition(".")[2]):
            replies.put_nowait(reply.data)


def _read(request: _Request, data: bytes) -> Json:
    if not data:  # The broker's "no responders".
        raise Error("unavailable", f"no {request.service} service is running")
    try:
        reply: Json = json.loads(data)
        if reply.pop("ok"):
            return reply
        details = reply["error"]
        refusal = Error(details.pop("code"), details.pop("message"), details)
    except (ValueError, LookupError, TypeError, AttributeError):
        refusal = Error("unavailable", "the bus sent a reply that this client cannot read; upgrade it")
    raise refusal
