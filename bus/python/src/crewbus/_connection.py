"""A connection to the broker that reconnects by itself.

Each reconnection makes a new nats-py client. The library's own reconnection would send what it had buffered, and a
stale command is worse than a failed one.
"""

import asyncio
import random
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeAlias

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from ._error import Error
from ._settings import BusAddress, Server, Token

# The broker also rejects a token if the `access` service does not answer in time. This timeout is shorter than that
# one, so a rejection that arrives always means a bad token.
CONNECT_TIMEOUT_SECONDS = 1.5
RECONNECT_INTERVAL_SECONDS = 0.1
PING_INTERVAL_SECONDS = 1
# A server that misses this many pings in a row is given up, and another is tried.
MAX_MISSED_PINGS = 3

MessageHandler: TypeAlias = Callable[[Msg], Awaitable[None]]

_DISCONNECTED = Error("unavailable", "the connection to the broker is down")


class Connection:
    def __init__(self, address: BusAddress, token: Token) -> None:
        self._address = address
        self._token = token
        self._client = Client()
        # What to raise while the client is not connected.
        self._error = _DISCONNECTED
        # True for the whole of the `open` block, even while it is reconnecting.
        self.is_open = False

    @asynccontextmanager
    async def open(self, subject: str, on_message: MessageHandler) -> AsyncIterator[None]:
        """Stays connected, and subscribed to `subject`, during the block. It raises if it cannot connect at first."""
        if not await self._connect_to_any_server(subject, on_message):
            raise self._error

        reconnect_task = asyncio.create_task(self._stay_connected(subject, on_message))
        self.is_open = True
        try:
            yield
        finally:
            self.is_open = False
            reconnect_task.cancel()
            await asyncio.wait([reconnect_task])
            await _close(self._client)

    async def send(self, subject: str, body: bytes, reply_to: str, headers: dict[str, str]) -> None:
        """Sends the message now, or raises. Nothing is kept to be sent later."""
        if not self._client.is_connected:
            raise Error(self._error.code, self._error.message)
        try:
            await self._client.publish(subject, body, reply_to, headers or None)
        except errors.MaxPayloadError:
            raise Error("too_large", f"{len(body)} bytes do not fit in one request; send less") from None
        except (errors.Error, OSError) as error:
            raise Error("unavailable", f"the request could not be sent ({error})") from None

    async def _stay_connected(self, subject: str, on_message: MessageHandler) -> None:
        while self.is_open:
            if not self._client.is_connected:
                await _close(self._client)
                await self._connect_to_any_server(subject, on_message)
            await asyncio.sleep(RECONNECT_INTERVAL_SECONDS)

    async def _connect_to_any_server(self, subject: str, on_message: MessageHandler) -> bool:
        """Tries each server once, in a random order, and returns whether one of them accepted."""
        servers = self._address.servers
        for server in random.sample(servers, len(servers)):
            client = Client()
            try:
                await self._connect(client, server)
                await client.subscribe(subject, cb=on_message)
            except (errors.Error, OSError) as error:
                self._error = _explain_failure(server, error)
            else:
                self._client = client
                self._error = _DISCONNECTED
                return True
            finally:
                # This also closes a client whose attempt was cancelled.
                if self._client is not client:
                    await _close(client)
        return False

    async def _connect(self, client: Client, server: Server) -> None:
        # A broker on this machine may or may not ask for TLS. As an option, the context is used only if it does. As an
        # argument of `connect`, it makes TLS compulsory.
        client.options["tls"] = self._address.tls
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            await client.connect(
                server.url,
                token=self._token.reveal,
                tls=self._address.tls if server.needs_tls else None,
                error_cb=_ignore_error,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                pending_size=0,
                ping_interval=PING_INTERVAL_SECONDS,
                max_outstanding_pings=MAX_MISSED_PINGS,
            )


def _explain_failure(server: Server, error: Exception) -> Error:
    if "authorization violation" in str(error).lower():
        reason = "it was revoked, or belongs to another bus; the Chief makes one with `crewbus token issue NAME`"
        return Error("unauthenticated", f"the bus does not accept this token: {reason}")
    if isinstance(error, ssl.SSLError | errors.SecureConnWantedError):
        advice = "any address but loopback needs TLS, and CREWBUS_CA names the certificate to trust"
        return Error("unavailable", f"no safe connection can be made to {server.url} ({error}); {advice}")
    return Error("unavailable", f"no bus answers at {server.url}; start one with `crewbus up`")


async def _ignore_error(_: Exception) -> None:
    """By default the library logs every failure. One that matters to a caller is raised to that caller instead."""


async def _close(client: Client) -> None:
    # The client is being discarded, so a failure to close it cleanly changes nothing.
    with suppress(errors.Error, OSError):
        async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
            await client.close()
