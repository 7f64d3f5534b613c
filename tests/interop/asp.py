"""An ASP client that knows only the server's address and a token."""

import http.client
import itertools
import json
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from support import PATIENCE


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Client:
    def __init__(self, bus, name, *roles, ids=()):
        flags = [f"--role={role}" for role in roles] + [f"--agent-id={glob}" for glob in ids]
        self.token, self.name = bus.chief.ok("token", "issue", name, *flags)["token"], name
        self.address, self._seq = urlsplit(bus.http_url).netloc, itertools.count(1)

    def _open(self, path, body, headers):
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"} | (headers or {})
        body = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, body, headers | {"Connection": "close"})
        return connection.getresponse()

    def request(self, path, body=None, headers=None):
        with self._open(path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def event(self, type, **fields):
        common = {"aspVersion": "0.1", "type": type, "agentId": self.name, "eventId": str(uuid.uuid4())}
        return common | {"seq": next(self._seq), "ts": "2026-01-05T09:00:00Z"} | fields

    def post(self, type, expect=202, **fields):
        reply = self.request("/v1/events", self.event(type, **fields))
        assert reply.status == expect, reply.body
        return reply.json

    def register(self, heartbeatIntervalSec=300, **fields):
        self.post("register", heartbeatIntervalSec=heartbeatIntervalSec, **fields)
        return self

    def change(self, dimension, to, **fields):
        return self.post("state_change", dimension=dimension, to=to, **{"from": "x-guess"}, **fields)

    def batch(self, events):
        return self.request("/v1/events:batch", events)

    def show(self, agent=None):
        return self.request(f"/v1/agents/{quote(agent or self.name, safe='')}").json

    def stream(self, query="", last=None):
        return Stream(self._open(f"/v1/stream{query}", None, {} if last is None else {"Last-Event-ID": str(last)}))


class Stream:
    """Iterates over frames: dictionaries of `event`, `data` and perhaps `id`."""

    def __init__(self, response):
        assert (response.status, response.headers["Content-Type"]) == (200, "text/event-stream")
        self.response = response

    def __iter__(self):
        return self

    def __next__(self):
        frame = {}
        while line := self.response.readline().decode():
            field, _, value = line.rstrip("\n").partition(": ")
            if field:
                frame[field] = value if field == "event" else json.loads(value)
            elif "event" in frame:
                return frame
        raise StopIteration

    def until(self, **wanted):
        return next(f for f in self if isinstance(f["data"], dict) and wanted.items() <= f["data"].items())
