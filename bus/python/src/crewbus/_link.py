"""A connection to the broker that mends itself.

Each connection is a new nats-py client. The library's own reconnection would send what it had buffered, and a stale
command is worse than a failed one.
"""

import asyncio
import random
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from ._error import Error
from ._settings import Server, Token

# Shorter than the broker's wait for the access service. So a refusal means a bad token, and not a service that is down.
CONNECT_TIMEOUT = 1.5
RECONNECT = 0.1
# A node that has missed this many pings, a second apart, is left for another.
MISSED_PINGS = 3

_DOWN = Error("unavailable", "the connection to the broker is down")


class Link:
    def __init__(self, servers: list[Server], tls: ssl.SSLContext, token: Token) -> None:
        self._servers, self._tls, self._token = servers, tls, token
        self._nats = Client()
        self._problem = _DOWN
        self.is_open = False

    @asynccontextmanager
    async def opened(self, subject: str, receive: Callable[[Msg], Awaitable[None]]) -> AsyncIterator[None]:
        if not await self._connect(subject, receive):
            raise self._problem
        mending = asyncio.create_task(self._mend(subject, receive))
        self.is_open = True
        try:
            yield
        finally:
            self.is_open = False
            mending.cancel()
            await asyncio.wait([mending])
            await _close(self._nats)

    async def send(self, subject: str, body: bytes, reply_to: str, headers: dict[str, str]) -> None:
        """Sends now, or raises and never sends."""
        if not self._nats.is_connected:
            raise Error(self._problem.code, self._problem.message)
        try:
            await self._nats.publish(subject, body, reply_to, headers or None)
        except errors.MaxPayloadError:
            raise Error("too_large", f"{len(body)} bytes do not fit in one request; send less") from None
        except (errors.Error, OSError) as error:
            raise Error("unavailable", f"the request could not be sent ({error})") from None

    async def _mend(self, subject: str, receive: Callable[[Msg], Awaitable[None]]) -> None:
        while self.is_open:
            if not self._nats.is_connected:
                await _close(self._nats)
                await self._connect(subject, receive)
            await asyncio.sleep(RECONNECT)

    async def _connect(self, subject: str, receive: Callable[[Msg], Awaitable[None]]) -> bool:
        for server in random.sample(self._servers, len(self._servers)):
            nats = Client()
            try:
                await self._dial(nats, server)
                await nats.subscribe(subject, cb=receive)
            except (errors.Error, OSError) as error:
                self._problem = _explain(server, error)
            else:
                self._nats, self._problem = nats, _DOWN
                return True
            finally:
                if self._nats is not nats:
                    await _close(nats)
        return False

    async def _dial(self, nats: Client, server: Server) -> None:
        # For a broker on this machine that asks for TLS. Passed to `connect`, it would insist on TLS.
        nats.options["tls"] = self._tls
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await nats.connect(
                server.url,
                token=self._token.reveal,
                tls=self._tls if server.needs_tls else None,
                error_cb=_ignore,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                pending_size=0,
                ping_interval=1,
                max_outstanding_pings=MISSED_PINGS,
            )


def _explain(server: Server, error: Exception) -> Error:
    if "authorization violation" in str(error).lower():
        why = "it was revoked, or is another bus's; the Chief makes one with `crewbus token issue NAME`"
        return Error("unauthenticated", f"the bus does not accept this token: {why}")
    if isinstance(error, ssl.SSLError | errors.SecureConnWantedError):
        cure = "off loopback it needs TLS, and CREWBUS_CA names the certificate to trust"
        return Error("unavailable", f"no safe connection can be made to {server.url} ({error}); {cure}")
    return Error("unavailable", f"no bus answers at {server.url}; start one with `crewbus up`")


async def _ignore(_: Exception) -> None:
    """The library would log each failure. Callers hear of those that matter to them."""


async def _close(nats: Client) -> None:
    with suppress(errors.Error, OSError):
        async with asyncio.timeout(CONNECT_TIMEOUT):
            await nats.close()
