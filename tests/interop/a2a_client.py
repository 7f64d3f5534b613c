"""Two ways for a test to call the bus's A2A gateway: the official client, and plain HTTP."""

import contextlib
import uuid

import httpx
import pytest
from a2a import helpers, types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

from support import TIMEOUT_SECONDS

# The official client sends this trace id with each request.
TRACE_ID = "5" * 32

for_each_dialect = pytest.mark.parametrize(
    ("binding", "version"), [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")]
)


@contextlib.asynccontextmanager
async def connect(url, token, binding="JSONRPC", version="1.0", **config):
    """Yields the official client, limited to one binding and one version of the protocol."""
    headers = {"Authorization": f"Bearer {token}", "traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
    async with httpx.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        chosen_interfaces = [
            interface
            for interface in card.supported_interfaces
            if interface.protocol_binding == binding and interface.protocol_version == version
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(chosen_interfaces)

        factory = ClientFactory(ClientConfig(httpx_client=http, supported_protocol_bindings=[binding], **config))
        yield factory.create(card)


def text_request(text, **ids):
    """Builds a request for the official client's `send_message`."""
    return types.SendMessageRequest(message=helpers.new_text_message(text, role=types.Role.ROLE_USER, **ids))


async def read_until_state(stream, state):
    """Returns the stream's items, up to and including the first that has this task state."""
    items = []
    async for item in stream:
        items.append(item)
        if state in (item.task.status.state, item.status_update.status.state):
            return items
    raise AssertionError(f"the stream ended before {types.TaskState.Name(state)}: {items}")


def message_params(text="Count", **fields):
    """Builds the JSON parameters of `SendMessage`. `fields` add to the message's own, or replace them."""
    return {"message": {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **fields}}


def rpc_request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class Guest:
    """An external caller with the role `guest`, which uses plain HTTP."""

    def __init__(self, bus, name):
        self.token = bus.issue_token(name, "guest")
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(base_url=bus.http_url, headers=headers, timeout=TIMEOUT_SECONDS)

    def rpc(self, method, params, path="/a2a", headers=None):
        """Makes a JSON-RPC call, and returns the whole reply."""
        return self.http.post(path, json=rpc_request(method, params), headers=headers).json()

    def send_message(self, path="/a2a", **configuration):
        """Asks for a new task without waiting for its result, and returns the whole reply."""
        params = message_params() | {"configuration": {"returnImmediately": True, **configuration}}
        return self.rpc("SendMessage", params, path)

    def add_task(self, path="/a2a"):
        """Asks for a new task, which must be accepted, and returns its id."""
        reply = self.send_message(path)
        assert "result" in reply, reply
        return reply["result"]["task"]["id"]

    def task_status(self, task_id):
        return self.rpc("GetTask", {"id": task_id})["result"]["status"]
