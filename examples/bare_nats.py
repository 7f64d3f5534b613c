"""Leases a port with nothing but a NATS client. Run it with CREWBUS_URL and CREWBUS_TOKEN set."""

import asyncio
import json
import os
import uuid
from typing import Any

import nats
from nats.aio.client import Client

# A token reads `crewbus.<workspace>.<name>.<secret>`.
TOKEN = os.environ["CREWBUS_TOKEN"]
_, WORKSPACE, NAME, _ = TOKEN.split(".")
MAX_TRIES = 20


async def call(client: Client, verb: str, **fields: Any) -> Any:
    subject = f"crew.{WORKSPACE}.cmd.{verb}.{NAME}"
    # Every try has the same request id, so the request takes effect only once.
    body = json.dumps({**fields, "request_id": str(uuid.uuid4())}).encode()
    for _ in range(MAX_TRIES):
        try:
            response = await client.request(subject, body, timeout=1)
            reply = json.loads(response.data)
        except nats.errors.Error:  # There was no answer, so it may or may not have taken effect.
            reply = {"ok": False, "error": {"code": "unavailable", "message": "the bus did not answer"}}
        if reply["ok"]:
            return reply
        if reply["error"]["code"] not in ("unavailable", "rate_limited"):
            break  # Any other refusal is final.
        await asyncio.sleep(0.5)
    raise SystemExit(reply["error"]["message"])


async def main() -> None:
    client = await nats.connect(
        os.environ["CREWBUS_URL"],
        token=TOKEN,
        inbox_prefix=f"_INBOX.{WORKSPACE}.{NAME}",  # The bus replies under no other prefix.
        pending_size=0,  # Do not buffer while disconnected, or a command could be sent long after it was given up.
    )
    async with client:
        reply = await call(client, "lease.acquire", resources=["port:8080"], ttl_ms=30_000)
        fence = reply["lease"]["fence"]
        print(f"{NAME} holds port:8080 with fence {fence}")
        await call(client, "lease.release", resources=["port:8080"], fence=fence)


asyncio.run(main())
