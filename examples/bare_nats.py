"""Leases a port with nothing but a NATS client. Run it with CREWBUS_URL and CREWBUS_TOKEN set."""

import asyncio
import json
import os
import uuid
from typing import Any

import nats
from nats.aio.client import Client

TOKEN = os.environ["CREWBUS_TOKEN"]
_, WORKSPACE, ME, _ = TOKEN.split(".")


async def call(nc: Client, verb: str, **fields: Any) -> Any:
    body = json.dumps({**fields, "request_id": str(uuid.uuid4())}).encode()  # One id makes every repeat safe.
    for _ in range(20):
        try:
            reply = json.loads((await nc.request(f"crew.{WORKSPACE}.cmd.{verb}.{ME}", body, timeout=1)).data)
        except nats.errors.Error:  # No answer: it may or may not have happened.
            reply = {"ok": False, "error": {"code": "unavailable", "message": "the bus did not answer"}}
        if reply["ok"]:
            return reply
        if reply["error"]["code"] not in ("unavailable", "rate_limited"):
            break
        await asyncio.sleep(0.5)
    raise SystemExit(reply["error"]["message"])


async def main() -> None:
    url, inbox = os.environ["CREWBUS_URL"], f"_INBOX.{WORKSPACE}.{ME}"
    async with await nats.connect(url, token=TOKEN, inbox_prefix=inbox, pending_size=0) as nc:  # Buffer nothing.
        lease = (await call(nc, "lease.acquire", resources=["port:8080"], ttl_ms=30_000))["lease"]
        print(f"{ME} holds port:8080 with fence {lease['fence']}")
        await call(nc, "lease.release", resources=["port:8080"], fence=lease["fence"])


asyncio.run(main())
