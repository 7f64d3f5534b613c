"""Published tools and the crew's memory, used from the command line, the Python client and MCP."""

import json
import subprocess
import time

import pytest

import crewbus
from http_servers import Handler, LoopbackServer
from mcp_client import connect_mcp
from support import PROGRAM, wait_until, write_file

pytestmark = pytest.mark.anyio

API_KEY = "correct-horse-battery"
LEAD_SCHEMAS = {
    "input_schema": {"type": "object", "required": ["id"]},
    "output_schema": {"type": "object", "required": ["name"]},
}


class LeadServer(LoopbackServer):
    """The HTTP API behind the tool `lead`. It fails for the leads `missing`, `moved` and `odd`, each in its own way."""

    def __init__(self):
        super().__init__(LeadHandler)
        self.requested_leads = []


class LeadHandler(Handler):
    server: LeadServer

    def do_POST(self):
        body = self.read_json()
        lead = self.path.rpartition("/")[2]
        self.server.requested_leads.append(lead)
        time.sleep(body.get("takes", 0))

        status = {"missing": 404, "moved": 307}.get(lead, 200)
        if self.headers["Authorization"] != f"Bearer {API_KEY}":
            status = 401
        output = {} if lead == "odd" else {"name": lead, "echo": self.headers["Authorization"], **body}
        self.reply(status, json.dumps(output).encode(), {"Location": "/leads/elsewhere"})


def publish_tool(bus, folder, **definition):
    path = write_file(folder / "t.json", json.dumps({"version": 1, "description": "Does it.", **definition}))
    bus.chief.ok("tool", "publish", path)


def apply_agent(bus, folder, name, **definition):
    path = write_file(folder / "a.json", json.dumps({"agent_id": name, **definition}))
    bus.chief.ok("agent", "apply", path)


@pytest.fixture
def lead_server(bus, tmp_path):
    """Runs the server, publishes the tool `lead` for it, and stores its key as a credential."""
    with LeadServer() as server:
        publish_tool(
            bus,
            tmp_path,
            tool_id="lead",
            pattern="api",
            url=server.url + "/leads/{id}",
            method="post",
            auth="CRM",
            error_contract=[{"code": "no_lead", "status": 404}],
            **LEAD_SCHEMAS,
        )
        set_credential = [PROGRAM, "--chief", "credential", "set", "CRM"]
        subprocess.run(set_credential, input=f"{API_KEY}\r\n", text=True, check=True, capture_output=True)
        yield server


async def test_one_tool_serves_three_runtimes_and_the_audit_shows_it(bus, project, lead_server, tmp_path):
    def tools_audit():
        return bus.chief.ok("audit")["audits"][1]

    for name, runtime in {"ana": "claude-code", "bo": "python", "cy": "shell"}.items():
        apply_agent(bus, tmp_path, name, runtime=runtime, tool_set=["lead"])

    assert bus.agent("cy").ok("tool", "call", "lead", '{"id": 1}')["output"]["name"] == "1"
    assert not tools_audit()["passed"]

    async with crewbus.connect(token=bus.issue_token("bo")) as bo:
        assert [tool["tool_id"] for tool in await bo.tools()] == ["lead"]
        assert (await bo.call_tool("lead", {"id": 2}))["name"] == "2"

    async with connect_mcp("http", bus, project.path) as ana:
        assert (await ana.call("tool_call"))["tools"][0]["input"] == LEAD_SCHEMAS["input_schema"]
        assert (await ana.call("tool_call", tool="lead", input={"id": 3}))["output"]["name"] == "3"

    audit = tools_audit()
    assert audit["passed"]
    assert audit["evidence"]["tools"][0]["runtimes"] == ["claude-code", "python", "shell"]
    rows = bus.chief.ok("tool", "stats")["rows"]
    assert [row["agent_id"] for row in rows] == ["ana", "bo", "cy"]
    assert [row["calls"] for row in rows] == [1, 1, 1]


async def test_no_client_reaches_a_tool_outside_its_tool_set(bus, project, lead_server):
    assert bus.agent("cy").refused("tool", "call", "lead", '{"id": 1}')["code"] == "forbidden"

    async with crewbus.connect(token=bus.issue_token("bo")) as bo:
        with pytest.raises(crewbus.Error, match="forbidden"):
            await bo.call_tool("lead", {"id": 1})

    async with connect_mcp("stdio", bus, project.path) as agent:
        assert (await agent.call("tool_call", tool="lead", input={"id": 1}))["error"]["code"] == "forbidden"
        assert (await agent.call("tool_call"))["tools"] == []

    assert lead_server.requested_leads == []
    assert len(bus.events("tool_refused")) == 3


def test_a_call_is_held_to_the_tools_schemas_errors_and_url_and_stores_no_secret(bus, lead_server, tmp_path):
    apply_agent(bus, tmp_path, "ana", tool_set=["lead"])
    ana = bus.agent("ana")

    def error_code(arguments):
        return ana.refused("tool", "call", "lead", json.dumps(arguments))["error_code"]

    assert error_code({}) == "invalid_input"
    assert error_code({"id": ".."}) == "invalid_input"
    assert error_code({"id": "missing"}) == "no_lead"
    assert error_code({"id": "moved"}) == "undeclared"
    assert error_code({"id": "odd"}) == "invalid_output"

    # The client repeats its request several times while this call runs. The server must still get it only once.
    output = ana.ok("tool", "call", "lead", json.dumps({"id": "slow", "takes": 2.5, "password": "swordfish"}))["output"]
    assert output["password"] == "swordfish"
    assert output["echo"] == "Bearer [secret]"
    assert lead_server.requested_leads == ["missing", "moved", "odd", "slow"]

    calls = [event["call"] for event in bus.events("tool_called")]
    assert len(calls) == 6
    assert calls[-1]["input"]["password"] == "[secret]"
    assert calls[-1]["latency_ms"] >= 2500
    assert bus.chief.ok("tool", "stats", "--worst")["rows"][0]["errors"] == 5

    stored_files = [path for path in bus.home.rglob("*") if path.is_file() and "credentials" not in path.parts]
    for secret in [API_KEY.encode(), b"swordfish"]:
        assert [path for path in stored_files if secret in path.read_bytes()] == []


async def test_library_and_native_tools_run_in_the_agent_and_are_checked_and_recorded(bus, tmp_path):
    schemas = {"input_schema": {"type": "object"}, "output_schema": {"type": "string"}}
    library = {"import_path": "textwrap:shorten", "signature": "(text, width)", "language": "python"}
    publish_tool(bus, tmp_path, tool_id="shorten", pattern="library", **library, **schemas)
    native = {"runtime": "python", "error_contract": [{"code": "busy", "retryable": True}]}
    publish_tool(bus, tmp_path, tool_id="ask", pattern="runtime-native", **native, **schemas)
    apply_agent(bus, tmp_path, "ana", runtime="python", tool_set=["shorten", "ask"])

    def raise_busy():
        raise crewbus.ToolError("busy")

    assert bus.agent("ana").refused("tool", "call", "shorten")["runtime"] == "python"
    async with crewbus.connect(token=bus.issue_token("ana")) as ana:
        assert await ana.call_tool("shorten", {"text": "one two three", "width": 10}) == "one [...]"

        with pytest.raises(crewbus.Error) as declared:
            await ana.call_tool("ask", native=raise_busy)
        assert declared.value.details["error_code"] == "busy"
        assert declared.value.details["retryable"] is True

        with pytest.raises(crewbus.Error) as wrong_type:
            await ana.call_tool("ask", native=lambda: 7)
        assert wrong_type.value.details["error_code"] == "invalid_output"
        assert wrong_type.value.details["retryable"] is False

    assert len(bus.events("tool_called")) == 3


async def test_decisions_and_observations_can_be_recorded_from_python_and_mcp(bus, project):
    async with connect_mcp("stdio", bus, project.path) as agent:
        decision = await agent.call("record_decision", kind="triage", model="small", tokens_in=7)
        bus.chief.ok("decisions", "mark", decision["id"], "accepted")
        await agent.call("memory", about="src/a", text="It is slow.", kind="triage")

        async with crewbus.connect(token=bus.issue_token("bo")) as bo:
            await bo.record_decision("triage", usage={"tokens_in": 3}, model="small", prompt_version="2")
            await bo.remember("src/b", "It is quick.")
            recalled = await bo.recall("src/")
        assert [observation["agent_id"] for observation in recalled] == [agent.name, "bo"]
        assert [observation["confidence"] for observation in recalled] == [1.0, None]
        assert [observation["samples"] for observation in recalled] == [1, 0]

        memory = await agent.call("memory", about="src")
        assert [observation["standing"] for observation in memory["observations"]] == ["authoritative", "advisory"]

    wait_until(lambda: [row["tokens_in"] for row in bus.chief.ok("cost", "--by", "model")["rows"]] == [10])
