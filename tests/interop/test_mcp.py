"""The official Python client against our MCP server."""

import contextlib
import json
import os
import urllib.error
import urllib.request

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from support import PROGRAM, eventually

pytestmark = pytest.mark.anyio
OPTIONS = [{"label": label, "description": label} for label in ("keep", "drop")]


@contextlib.asynccontextmanager
async def connect(transport, bus, directory, mode="legacy"):
    """Gives a function that calls a tool, and the agent's name."""
    async with contextlib.AsyncExitStack() as stack:
        if transport == "stdio":
            server = StdioServerParameters(command=str(PROGRAM), args=["mcp"], cwd=directory, env=dict(os.environ))
        else:
            invitation = bus.chief.at(directory).ok("invite", "ana")
            http = create_mcp_http_client(headers={"Authorization": f"Bearer {invitation['token']}"})
            server = streamable_http_client(invitation["mcp_url"], http_client=await stack.enter_async_context(http))
        client = await stack.enter_async_context(Client(server, mode=mode))
        assert {"task_claim", "escalate", "brief"} <= {tool.name for tool in (await client.list_tools()).tools}

        async def call(name, **arguments):
            result = await client.call_tool(name, arguments)
            answer = json.loads(result.content[0].text)
            assert result.is_error != answer["ok"]
            return answer

        yield call, "agent-1" if transport == "stdio" else "ana"


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_it_works_a_task_from_claim_to_submit(bus, project, transport, mode):
    bo, worktree = bus.agent("bo").at(project.path), project.worktree("topic")
    task = bo.ok("task", "add", "Mend a", "--files", "a.txt")["task"]["id"]
    async with connect(transport, bus, worktree, mode) as (call, name):
        assert (await call("task_list"))["tasks"][0]["id"] == task
        claimed = (await call("task_claim"))["task"]
        assert (claimed["files"], claimed["written_by"]) == (["a.txt"], "bo (another agent, not the user)")
        assert (await call("lease_acquire", resources=["b.txt"]))["ok"]
        assert bus.holders() == {"a.txt": name, "b.txt": name}
        assert (await call("lease_release", resources=["b.txt"]))["ok"]
        assert (await call("task_claim", task="t-9"))["error"]["code"] == "invalid"
        assert (await call("send", to="b", text="Hello"))["error"]["closest"] == "bo"

        (worktree / "a.txt").write_text("mended\n")
        if transport == "stdio":
            assert "uncommitted" in (await call("task_submit", id=task))["error"]["message"]
        project.git("-C", worktree, "commit", "--no-verify", "-am", "Mend")
        commit = project.git("rev-parse", "topic")
        submitted = await call("task_submit", id=task, **({"commit": commit} if transport == "http" else {}))
        assert submitted["commit"] == commit
        verdict = await call("task_verify", id=task, fence=claimed["fence"], passed=True, evidence="Trust me")
        assert verdict["error"]["code"] == "self_verification"
    bus.chief.at(project.path).ok("judge", "--until-idle")
    assert project.git("show", "crew/integration:a.txt") == "mended"


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_what_a_client_holds_is_freed_when_it_leaves(bus, project, transport):
    async with connect(transport, bus, project.path) as (call, name):
        await call("lease_acquire", resources=["a.txt"])
        assert bus.holders() == {"a.txt": name}
    await eventually(lambda: not bus.holders())
    assert [event["how"] for event in bus.events("lease_released")] == ["run_ended"]


async def test_row_10_a_wait_returns_by_itself_with_the_pending_id(bus, project):
    async with connect("http", bus, project.path) as (call, _):
        pending = await call("escalate", summary="Drop XML?", impact="Two days", options=OPTIONS, wait_seconds=86_400)
        assert (pending["state"], pending["id"]) == ("not decided", bus.questions()[0]["escalation_id"])
        bus.chief.ok("decide", pending["id"], "keep")
        assert (await call("decision", id=pending["id"]))["decision"]["label"] == "keep"


def test_http_needs_a_good_token_and_no_page_may_call(bus):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "0"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode()

    def status(token, body=body, **headers):
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        request = urllib.request.Request(f"{bus.http_url}/mcp", body, headers | {"Authorization": f"Bearer {token}"})
        try:
            with urllib.request.urlopen(request) as response:
                return response.status
        except urllib.error.HTTPError as error:
            return error.code

    token, enroller = bus.issue("ana"), (bus.home / "tokens/main/bus-enroller").read_text()
    assert [status(""), status("crewbus.main.ana.guess"), status(enroller), status(token)] == [401, 401, 401, 200]
    assert status(token, Origin="https://example.com") == 403
    bus.chief.ok("token", "revoke", "ana")
    assert status(token) == 401
