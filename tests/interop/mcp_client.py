"""Connects the official MCP client to our MCP server."""

import contextlib
import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass

from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from support import PROGRAM


@dataclass(frozen=True)
class McpAgent:
    client: Client
    name: str
    """The name that the bus knows this agent by."""

    async def call(self, tool, /, **arguments):
        """Calls a tool and returns its JSON reply, which may be a refusal."""
        result = await self.client.call_tool(tool, arguments)
        reply = json.loads(result.content[0].text)
        assert result.is_error != reply["ok"]
        return reply


@contextlib.asynccontextmanager
async def connect_mcp(transport, bus, directory, mode="legacy") -> AsyncIterator[McpAgent]:
    """`transport` is `stdio`, for `crewbus mcp`, or `http`, for the gateway. `mode` goes to the official client."""
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            name = "agent-1"
            server = StdioServerParameters(command=str(PROGRAM), args=["mcp"], cwd=directory, env=dict(os.environ))
        else:
            name = "ana"
            invitation = bus.chief.at(directory).ok("invite", name)
            headers = {"Authorization": f"Bearer {invitation['token']}"}
            http = await stack.enter_async_context(create_mcp_http_client(headers=headers))
            server = streamable_http_client(invitation["mcp_url"], http_client=http)

        client = await stack.enter_async_context(Client(server, mode=mode))
        listed = await client.list_tools()
        assert {"task_claim", "escalate", "brief"} <= {tool.name for tool in listed.tools}
        yield McpAgent(client, name)
