"""Sends requests to the bus, and resends each until it is answered.

Every copy of a request has the same id. The bus remembers the id, and answers a second copy without acting again.
"""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from nats.aio.msg import Msg

from ._clock import now, to_milliseconds
from ._connection import Connection
from ._error import Error
from ._json import Json
from ._progress import Progress
from ._settings import Token

# How soon an unanswered request is sent again. When a service's leader dies, a standby takes over after 1.5 s, and this
# gets the request to it within 2 s.
RESEND_INTERVAL_SECONDS = 0.4
# The same for a request that asks the bus to wait, where silence is normal.
WAITING_RESEND_INTERVAL_SECONDS = 1.0
# The pause before a resend that follows an error.
ERROR_PAUSE_SECONDS = 0.1
# The longest wait that one copy asks for. Each resend extends it, so the bus soon stops waiting for a dead caller.
WAIT_SLICE_SECONDS = 4.0
# The bus remembers an id for 10 minutes, or for 1,000 further requests to that service. These are half of each.
MAX_TIMEOUT_SECONDS = 300.0
MAX_REQUESTS_SINCE_FIRST_COPY = 500
# The timeout for a release or a deregistration. It is short because the bus's own expiry does the same job in the end.
CLEANUP_TIMEOUT_SECONDS = 2.0

# The refusals that a longer wait might have avoided.
_WAITABLE_CODES = {"lease_held", "nothing_ready", "task_blocked", "task_claimed", "undecided", "agent_paused"}
# These verbs have subjects of their own. Their bodies have their own id fields, and take no `request_id` or `wait_ms`.
_CUSTOM_SUBJECTS = {("mail", "send"): "send", ("status", "report"): "asp", ("escalation", "raise"): "escalate"}
# The client sends these on timers, so they say nothing about the program's progress.
_TIMED_REQUESTS = {("status", "report"), ("lease", "renew"), ("delegation", "renew")}


@dataclass
class _Request:
    service: str
    verb: str
    body: Json
    deduplicate: bool
    id: str = field(default_factory=lambda: secrets.token_urlsafe(12))
    # How many deduplicated requests its service had been sent when the first copy went out. None until then.
    sequence: int | None = None

    @property
    def was_sent(self) -> bool:
        return self.sequence is not None


class Requester:
    def __init__(self, connection: Connection, token: Token, timeout: float) -> None:
        self.token = token
        # For how long a request is resent while the bus does not answer. It is the `patience` of `connect`.
        self.timeout = timeout
        # These go with every request.
        self.headers: dict[str, str] = {}
        self.progress = Progress()
        self._connection = connection
        self._inbox = f"_INBOX.{token.workspace}.{token.name}.{secrets.token_urlsafe(12)}"
        self._replies_by_id: dict[str, asyncio.Queue[bytes]] = {}
        self._sent_by_service: Counter[str] = Counter()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        async with self._connection.open(f"{self._inbox}.*", self._on_reply):
            yield

    async def call(
        self,
        service: str,
        verb: str,
        body: Json,
        *,
        wait: float = 0,
        timeout: float | None = None,
        deduplicate: bool = True,
        undo: Callable[[Json], Awaitable[object]] | None = None,
    ) -> Json:
        """Returns the reply to a request, or raises an `Error`.

        `wait` is how long the bus may hold the request until it can succeed. `timeout` shortens the default one.
        `deduplicate=False` is for a request that may safely take effect twice, whose id the bus need not remember.
        `undo` is given the reply if the call is cancelled but the request succeeds all the same.
        """
        wait_deadline = now() + wait
        timeout = min(timeout or self.timeout, self.timeout)
        while True:
            request = _Request(service, verb, body, deduplicate)
            started_at = now()
            try:
                return await self._resend_until_answered(request, wait_deadline, timeout)
            except Error as error:
                # If our resends were delayed for a whole slice, the bus ended the wait too early. That answer is final
                # for its id, so the wait goes on as a new request.
                has_used_a_slice = now() >= started_at + WAIT_SLICE_SECONDS
                has_time_left = now() < wait_deadline - WAITING_RESEND_INTERVAL_SECONDS
                if not (error.code in _WAITABLE_CODES and has_used_a_slice and has_time_left):
                    raise
            except asyncio.CancelledError:
                if undo and request.was_sent:
                    await self._withdraw(request, undo)
                raise

    async def _withdraw(self, request: _Request, undo: Callable[[Json], Awaitable[object]]) -> None:
        """Resends a request with no wait, which ends the wait on the bus and shows whether something was granted."""
        # After a refusal there is nothing to undo. If the bus is unreachable, the grant expires by itself.
        with suppress(Error):
            reply = await self._resend_until_answered(request, now(), CLEANUP_TIMEOUT_SECONDS)
            await undo(reply)

    async def _resend_until_answered(self, request: _Request, wait_deadline: float, timeout: float) -> Json:
        replies: asyncio.Queue[bytes] = asyncio.Queue()
        deadline = now() + timeout
        is_waiting = wait_deadline > now()
        resend_interval = WAITING_RESEND_INTERVAL_SECONDS if is_waiting else RESEND_INTERVAL_SECONDS
        no_answer = Error("unavailable", f"the {request.service} service did not answer")
        last_error = no_answer

        self._replies_by_id[request.id] = replies
        try:
            while self._connection.is_open and now() < deadline:
                wait_left = max(wait_deadline - now(), 0)
                try:
                    if is_waiting or self._is_safe_to_send(request):
                        await self._send(request, wait_left)
                    else:
                        # No more copies go out, but an earlier one may still be answered.
                        deadline = min(deadline, now() + WAIT_SLICE_SECONDS)
                    async with asyncio.timeout(resend_interval):
                        return _parse_reply(request, await replies.get())
                except TimeoutError:
                    last_error = no_answer
                    if wait_left > 0:
                        # The bus says nothing while it waits, so this silence does not count towards the timeout.
                        deadline = now() + max(timeout, WAITING_RESEND_INTERVAL_SECONDS)
                except Error as error:
                    last_error = error
                    if error.code == "unauthenticated" and request.was_sent:
                        break  # The token was still valid when an earlier copy went out, so that may have taken effect.
                    if not error.outcome_unknown:
                        raise
                    await asyncio.sleep(ERROR_PAUSE_SECONDS)

                # A reply may have arrived while the event loop was blocked, or the machine slept.
                if now() >= deadline and not replies.empty():
                    return _parse_reply(request, replies.get_nowait())
        finally:
            del self._replies_by_id[request.id]

        raise self._unanswered_error(request, last_error)

    def _unanswered_error(self, request: _Request, last_error: Error) -> Error:
        if not self._connection.is_open:
            return Error("unavailable", "this connection is closed; call the bus inside `async with connect()`")
        outcome = "it may or may not have taken effect" if request.was_sent else "it was not sent"
        code = last_error.code if last_error.outcome_unknown else "unavailable"
        return Error(code, f"{request.service}.{request.verb}: {outcome}: {last_error.message}", last_error.details)

    def _is_safe_to_send(self, request: _Request) -> bool:
        """False once the bus may have forgotten the request's id, because another copy could then act a second time."""
        if not request.deduplicate or request.sequence is None:
            return True
        return self._sent_by_service[request.service] - request.sequence <= MAX_REQUESTS_SINCE_FIRST_COPY

    async def _send(self, request: _Request, wait: float) -> None:
        # Each copy counts, since a program that is waiting for the bus has not hung.
        if (request.service, request.verb) not in _TIMED_REQUESTS:
            self.progress.record_step()

        body = request.body
        path = _CUSTOM_SUBJECTS.get((request.service, request.verb))
        if path is None:
            path = f"cmd.{request.service}.{request.verb}"
            if request.deduplicate:
                body = {"request_id": request.id, **body}
            if wait > 0:
                body = {**body, "wait_ms": to_milliseconds(min(wait, WAIT_SLICE_SECONDS))}

        subject = f"crew.{self.token.workspace}.{path}.{self.token.name}"
        await self._connection.send(subject, json.dumps(body).encode(), f"{self._inbox}.{request.id}", self.headers)

        if not request.was_sent:
            if request.deduplicate:
                self._sent_by_service[request.service] += 1
            request.sequence = self._sent_by_service[request.service]

    async def _on_reply(self, message: Msg) -> None:
        request_id = message.subject.rpartition(".")[2]
        replies = self._replies_by_id.get(request_id)
        if replies is not None:
            replies.put_nowait(message.data)


def _parse_reply(request: _Request, data: bytes) -> Json:
    """Returns the fields of a successful reply, and raises any other as an `Error`."""
    if not data:  # This is the broker's "no responders" message.
        raise Error("unavailable", f"no {request.service} service is running")
    try:
        reply: Json = json.loads(data)
        if reply.pop("ok"):
            return reply
        details = reply["error"]
        code = details.pop("code")
        message = details.pop("message")
        refusal = Error(code, message, details)
    except (ValueError, LookupError, TypeError, AttributeError):
        refusal = Error("unavailable", "the bus sent a reply that this client cannot read; upgrade the client")
    raise refusal
