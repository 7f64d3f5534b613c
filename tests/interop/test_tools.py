"""A real HTTP tool, called from the command line, the Python client and MCP."""

import http.server
import json
import subprocess
import threading
import time

import pytest

import crewbus
from support import PROGRAM, until
from test_mcp import connect

pytestmark = pytest.mark.anyio
KEY = "correct-horse-battery"
SCHEMAS = {
    "input_schema": {"type": "object", "required": ["id"]},
    "output_schema": {"type": "object", "required": ["name"]},
}


class Leads(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((lead := self.path.rpartition("/")[2], body))
        time.sleep(body.get("takes", 0))
        is_admitted = self.headers["Authorization"] == f"Bearer {KEY}"
        status = {"missing": 404, "moved": 307}.get(lead, 200) if is_admitted else 401
        text = json.dumps({} if lead == "odd" else {"name": lead, "echo": self.headers["Authorization"], **body})
        self.send_response(status)
        self.send_header("Location", "/leads/elsewhere")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def publish(bus, path, **tool):
    path.write_text(json.dumps({"version": 1, "description": "Does it.", **tool}))
    bus.chief.ok("tool", "publish", path)


def define(bus, path, name, **definition):
    path.write_text(json.dumps({"agent_id": name, **definition}))
    bus.chief.ok("agent", "apply", path)


@pytest.fixture
def leads(bus, tmp_path):
    """The requests that the tool's server has had."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Leads) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"url": f"http://127.0.0.1:{server.server_port}/leads/{{id}}", "method": "post", "auth": "CRM"}
        errors = [{"code": "no_lead", "status": 404}]
        publish(bus, tmp_path / "t.json", tool_id="lead", pattern="api", error_contract=errors, **address, **SCHEMAS)
        command = [PROGRAM, "--chief", "credential", "set", "CRM"]
        subprocess.run(command, input=f"{KEY}\r\n", text=True, check=True, capture_output=True)
        yield server.seen
        server.shutdown()


async def test_one_tool_serves_three_runtimes_and_the_audit_shows_it(bus, project, leads, tmp_path):
    for name, runtime in ("ana", "claude-code"), ("bo", "python"), ("cy", "shell"):
        define(bus, tmp_path / "a.json", name, runtime=runtime, tool_set=["lead"])
    assert bus.agent("cy").ok("tool", "call", "lead", '{"id": 1}')["output"]["name"] == "1"
    assert not bus.chief.ok("audit")["audits"][1]["passed"]
    async with crewbus.connect(token=bus.issue("bo")) as bo:
        assert [tool["tool_id"] for tool in await bo.tools()] == ["lead"]
        assert (await bo.call_tool("lead", {"id": 2}))["name"] == "2"
    async with connect("http", bus, project.path) as (call, _):
        assert (await call("tool_call"))["tools"][0]["input"] == SCHEMAS["input_schema"]
        assert (await call("tool_call", tool="lead", input={"id": 3}))["output"]["name"] == "3"
    audit = bus.chief.ok("audit")["audits"][1]
    assert audit["passed"] and audit["evidence"]["tools"][0]["runtimes"] == ["claude-code", "python", "shell"]
    assert [(row["agent_id"], row["calls"]) for row in bus.chief.ok("tool", "stats")["rows"]] == [
        ("ana", 1),
        ("bo", 1),
        ("cy", 1),
    ]


async def test_no_client_reaches_a_tool_outside_its_tool_set(bus, project, leads):
    assert bus.agent("cy").refused("tool", "call", "lead", '{"id": 1}')["code"] == "forbidden"
    async with crewbus.connect(token=bus.issue("bo")) as bo:
        with pytest.raises(crewbus.Error, match="forbidden"):
            await bo.call_tool("lead", {"id": 1})
    async with connect("stdio", bus, project.path) as (call, _):
        assert (await call("tool_call", tool="lead", input={"id": 1}))["error"]["code"] == "forbidden"
        assert (await call("tool_call"))["tools"] == []
    assert (leads, len(bus.events("tool_refused"))) == ([], 3)


def test_schemas_errors_and_the_address_hold_and_no_secret_is_stored(bus, leads, tmp_path):
    define(bus, tmp_path / "a.json", "ana", tool_set=["lead"])
    ana = bus.agent("ana")
    for arguments, code in [
        ({}, "invalid_input"),
        ({"id": ".."}, "invalid_input"),
        ({"id": "missing"}, "no_lead"),
        ({"id": "moved"}, "undeclared"),
        ({"id": "odd"}, "invalid_output"),
    ]:
        assert ana.refused("tool", "call", "lead", json.dumps(arguments))["error_code"] == code
    # It outlasts several of the client's repeats.
    output = ana.ok("tool", "call", "lead", json.dumps({"id": "slow", "takes": 2.5, "password": "swordfish"}))["output"]
    assert (output["password"], output["echo"]) == ("swordfish", "Bearer [secret]")
    assert [lead for lead, _ in leads] == ["missing", "moved", "odd", "slow"]
    calls = [event["call"] for event in bus.events("tool_called")]
    assert len(calls) == 6 and calls[-1]["input"]["password"] == "[secret]" and calls[-1]["latency_ms"] >= 2500
    assert bus.chief.ok("tool", "stats", "--worst")["rows"][0]["errors"] == 5
    stored = [path for path in bus.home.rglob("*") if path.is_file() and "credentials" not in path.parts]
    assert not [path for path in stored if any(word in path.read_bytes() for word in (KEY.encode(), b"swordfish"))]


async def test_library_and_native_tools_run_in_the_agent_and_are_checked_and_recorded(bus, tmp_path):
    schemas = {"input_schema": {"type": "object"}, "output_schema": {"type": "string"}}
    library = {"import_path": "textwrap:shorten", "signature": "(text, width)", "language": "python"}
    publish(bus, tmp_path / "t.json", tool_id="shorten", pattern="library", **library, **schemas)
    native = {"runtime": "python", "error_contract": [{"code": "busy", "retryable": True}]}
    publish(bus, tmp_path / "t.json", tool_id="ask", pattern="runtime-native", **native, **schemas)
    define(bus, tmp_path / "a.json", "ana", runtime="python", tool_set=["shorten", "ask"])
    assert bus.agent("ana").refused("tool", "call", "shorten")["runtime"] == "python"

    def busy():
        raise crewbus.ToolError("busy")

    async with crewbus.connect(token=bus.issue("ana")) as ana:
        assert await ana.call_tool("shorten", {"text": "one two three", "width": 10}) == "one [...]"
        for function, code, retryable in (busy, "busy", True), (lambda: 7, "invalid_output", False):
            with pytest.raises(crewbus.Error) as caught:
                await ana.call_tool("ask", native=function)
            assert (caught.value.details["error_code"], caught.value.details["retryable"]) == (code, retryable)
    assert len(bus.events("tool_called")) == 3


async def test_decisions_and_observations_come_from_python_and_mcp(bus, project):
    async with connect("stdio", bus, project.path) as (call, name):
        id = (await call("record_decision", kind="triage", model="small", tokens_in=7))["id"]
        bus.chief.ok("decisions", "mark", id, "accepted")
        await call("memory", about="src/a", text="It is slow.", kind="triage")
        async with crewbus.connect(token=bus.issue("bo")) as bo:
            await bo.record_decision("triage", usage={"tokens_in": 3}, model="small", prompt_version="2")
            await bo.remember("src/b", "It is quick.")
            assert [(one["agent_id"], one["confidence"], one["samples"]) for one in await bo.recall("src/")] == [
                (name, 1.0, 1),
                ("bo", None, 0),
            ]
        assert [one["standing"] for one in (await call("memory", about="src"))["observations"]] == [
            "authoritative",
            "advisory",
        ]
    until(lambda: [row["tokens_in"] for row in bus.chief.ok("cost", "--by", "model")["rows"]] == [10])
