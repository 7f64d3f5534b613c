"""A client of the Agent Status Protocol (ASP) over HTTP. It uses only the server's address and a token."""

import http.client
import itertools
import json
import uuid
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from support import TIMEOUT_SECONDS


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class AspClient:
    """Holds a new token for `name`. `agent_ids` are globs of other agents that the token may report for."""

    def __init__(self, bus, name, *roles, agent_ids=()):
        role_flags = [f"--role={role}" for role in roles]
        id_flags = [f"--agent-id={glob}" for glob in agent_ids]
        self.name = name
        self.token = bus.chief.ok("token", "issue", name, *role_flags, *id_flags)["token"]
        self._address = urlsplit(bus.http_url).netloc
        self._sequence_numbers = itertools.count(1)

    def _send(self, path, body, headers):
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        method = "GET" if body is None else "POST"
        defaults = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json", "Connection": "close"}

        connection = http.client.HTTPConnection(self._address, timeout=TIMEOUT_SECONDS)
        connection.request(method, path, body, defaults | (headers or {}))
        return connection.getresponse()

    def request(self, path, body=None, headers=None) -> Reply:
        """Sends a POST if there is a body, and otherwise a GET. A body other than bytes is sent as JSON."""
        with self._send(path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def event(self, event_type, **fields):
        """Builds a valid event about this agent, without sending it. `fields` add to the defaults or replace them."""
        defaults = {
            "aspVersion": "0.1",
            "type": event_type,
            "agentId": self.name,
            "eventId": str(uuid.uuid4()),
            "seq": next(self._sequence_numbers),
            "ts": "2026-01-05T09:00:00Z",
        }
        return defaults | fields

    def post(self, event_type, expect=202, **fields):
        """Sends one event, checks that the HTTP status is `expect`, and returns the reply's JSON."""
        reply = self.request("/v1/events", self.event(event_type, **fields))
        assert reply.status == expect, reply.body
        return reply.json

    def register(self, heartbeatIntervalSec=300, **fields) -> "AspClient":
        """Sends a `register` event, and returns this client."""
        self.post("register", heartbeatIntervalSec=heartbeatIntervalSec, **fields)
        return self

    def change(self, dimension, to, **fields):
        """Sends a `state_change` event. Its `from` is made up, since the server goes by its own record."""
        return self.post("state_change", dimension=dimension, to=to, **{"from": "x-guess"}, **fields)

    def batch(self, events) -> Reply:
        return self.request("/v1/events:batch", events)

    def snapshot(self, agent_id=None):
        """Returns the server's snapshot of an agent, by default of this one."""
        encoded_id = quote(agent_id or self.name, safe="")
        return self.request(f"/v1/agents/{encoded_id}").json

    def stream(self, query="", last_event_id=None) -> "EventStream":
        headers = {} if last_event_id is None else {"Last-Event-ID": str(last_event_id)}
        return EventStream(self._send(f"/v1/stream{query}", None, headers))


class EventStream:
    """Iterates over server-sent events. Each frame is a dictionary with `event`, `data` and perhaps `id`."""

    def __init__(self, response):
        assert response.status == 200
        assert response.headers["Content-Type"] == "text/event-stream"
        self._response = response

    def __iter__(self):
        return self

    def __next__(self):
        frame = {}
        for line in iter(self._response.readline, b""):
            field, _, value = line.decode().rstrip("\n").partition(": ")
            if field == "event":
                frame[field] = value
            elif field:
                frame[field] = json.loads(value)
            elif "event" in frame:  # An empty line ends a frame.
                return frame
        raise StopIteration

    def next_matching(self, **fields):
        """Skips to the next frame whose data has these fields and values, and returns it."""
        for frame in self:
            if isinstance(frame["data"], dict) and fields.items() <= frame["data"].items():
                return frame
        raise AssertionError(f"the stream ended with no frame that has {fields}")
