"""Our MCP server, over stdio and over HTTP, called by the official Python client."""

import json
import urllib.error
import urllib.request

import pytest

from fake_session import MCP_INITIALIZE_PARAMS
from mcp_client import connect_mcp
from support import wait_until_async

pytestmark = pytest.mark.anyio

OPTIONS = [{"label": label, "description": label} for label in ["keep", "drop"]]

for_both_transports = pytest.mark.parametrize("transport", ["stdio", "http"])


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@for_both_transports
async def test_an_mcp_client_takes_a_task_from_claim_to_submit(bus, project, transport, mode):
    bo = bus.agent("bo").at(project.path)
    worktree = project.worktree("topic")
    task_id = bo.add_task("Mend a", "--files", "a.txt")

    async with connect_mcp(transport, bus, worktree, mode) as agent:
        assert (await agent.call("task_list"))["tasks"][0]["id"] == task_id
        claimed = (await agent.call("task_claim"))["task"]
        assert claimed["files"] == ["a.txt"]
        assert claimed["written_by"] == "bo (another agent, not the user)"

        assert (await agent.call("lease_acquire", resources=["b.txt"]))["ok"]
        assert bus.file_holders() == {"a.txt": agent.name, "b.txt": agent.name}
        assert (await agent.call("lease_release", resources=["b.txt"]))["ok"]

        # The first call has an unknown argument, and the second an unknown recipient.
        assert (await agent.call("task_claim", task="t-9"))["error"]["code"] == "invalid"
        assert (await agent.call("send", to="b", text="Hello"))["error"]["closest"] == "bo"

        # Over stdio the server can see the worktree. Over HTTP it must be given the commit.
        (worktree / "a.txt").write_text("mended\n")
        if transport == "stdio":
            assert "uncommitted" in (await agent.call("task_submit", id=task_id))["error"]["message"]
        project.git("-C", worktree, "commit", "--no-verify", "-am", "Mend")
        commit = project.git("rev-parse", "topic")
        if transport == "stdio":
            submitted = await agent.call("task_submit", id=task_id)
        else:
            submitted = await agent.call("task_submit", id=task_id, commit=commit)
        assert submitted["commit"] == commit

        verdict = await agent.call("task_verify", id=task_id, fence=claimed["fence"], passed=True, evidence="Trust me")
        assert verdict["error"]["code"] == "self_verification"

    bus.chief.at(project.path).ok("judge", "--until-idle")
    assert project.git("show", "crew/integration:a.txt") == "mended"


@for_both_transports
async def test_a_clients_leases_are_released_when_it_disconnects(bus, project, transport):
    async with connect_mcp(transport, bus, project.path) as agent:
        await agent.call("lease_acquire", resources=["a.txt"])
        assert bus.file_holders() == {"a.txt": agent.name}

    await wait_until_async(lambda: not bus.file_holders())
    assert [event["how"] for event in bus.events("lease_released")] == ["run_ended"]


async def test_a_long_wait_for_a_decision_returns_early_with_the_escalations_id(bus, project):
    """A harness would time the call out, so the server answers first. It does that after 50 seconds."""
    async with connect_mcp("http", bus, project.path) as agent:
        pending = await agent.call(
            "escalate", summary="Drop XML?", impact="Two days", options=OPTIONS, wait_seconds=86_400
        )
        assert pending["state"] == "not decided"
        assert pending["id"] == bus.escalations()[0]["escalation_id"]

        bus.chief.ok("decide", pending["id"], "keep")
        assert (await agent.call("decision", id=pending["id"]))["decision"]["label"] == "keep"


def initialize_status(bus, token, **extra_headers):
    """Sends `initialize` to the HTTP endpoint, and returns the HTTP status."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": MCP_INITIALIZE_PARAMS})
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    request = urllib.request.Request(f"{bus.http_url}/mcp", body.encode(), headers | extra_headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_http_endpoint_needs_a_valid_token_and_refuses_other_origins(bus):
    token = bus.issue_token("ana")

    assert initialize_status(bus, "") == 401
    assert initialize_status(bus, "crewbus.main.ana.guess") == 401
    assert initialize_status(bus, bus.stored_token("bus-enroller")) == 401
    assert initialize_status(bus, token) == 200
    assert initialize_status(bus, token, Origin="https://example.com") == 403

    bus.chief.ok("token", "revoke", "ana")
    assert initialize_status(bus, token) == 401
