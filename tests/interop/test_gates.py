"""What waits for an agent's evals: changes to its tools, and its return from being disabled."""

import json

import pytest

import fake_provider
from fake_provider import ErrorReply, write_suite
from support import CONFIG_FILE, PROGRAM, ROOT, Bus, wait_until, write_file


@pytest.fixture
def provider(bus):
    with fake_provider.serve(bus.home) as provider:
        yield provider


@pytest.fixture
def suite(tmp_path):
    """A suite for `ana`, which passes while the provider echoes its input."""
    return write_suite(tmp_path / "ana.yml", {"hi": "hi"}, agent_id="ana")


def define(bus, folder, name, *flags, **fields):
    path = write_file(folder / "agent.json", json.dumps({"agent_id": name, "runtime": "own", **fields}))
    return bus.chief.ok("agent", "apply", path, *flags)["agents"][0]


def publish(bus, folder, tool_id, version):
    tool = {"tool_id": tool_id, "version": version, "description": "Does it.", "input_schema": {}, "output_schema": {}}
    path = write_file(folder / "tool.json", json.dumps(tool | {"pattern": "runtime_native", "runtime": "own"}))
    return bus.chief.ok("tool", "publish", path)


def call(agent, tool):
    """The version that a call to the tool gets, or the code of its refusal."""
    reply = json.loads(agent.run("tool", "call", tool).stdout)
    return reply["tool"] if reply["ok"] else reply["error"]["code"]


def show(bus, name):
    return bus.chief.ok("agent", "show", name)["agent"]


def test_a_new_version_of_a_tool_waits_for_the_evals_of_each_agent_that_has_any(bus, provider, suite, tmp_path):
    publish(bus, tmp_path, "sum", 1)
    define(bus, tmp_path, "ana", tool_set=["sum"], eval_suite="ana.yml")
    define(bus, tmp_path, "bo", tool_set=["sum"])
    ana = bus.agent("ana")
    bo = bus.agent("bo")
    bus.chief.ok("eval", "run", suite)
    wait_until(lambda: call(ana, "sum") == "sum@1")

    assert publish(bus, tmp_path, "sum", 2)["staged_for"] == ["ana"]
    assert [call(ana, "sum"), call(ana, "sum@2"), call(bo, "sum")] == ["sum@1", "forbidden", "sum@2"]
    assert [entry["tool"]["version"] for entry in ana.ok("tool", "list")["tools"]] == ["1"]
    wait_until(lambda: show(bus, "ana").get("staged_tools") == ["sum@2"])

    # Neither a failed run, nor the agent's own run, nor another revision, nor a crash lets the version through.
    provider.answer = lambda _: "No."
    bus.chief.refused("eval", "run", suite)
    provider.answer = fake_provider.echo
    ana.ok("eval", "run", suite)
    define(bus, tmp_path, "ana", tool_set=["sum"], eval_suite="ana.yml", title="New")
    bus.crash_and_restart()
    assert call(ana, "sum") == "sum@1"

    bus.chief.ok("eval", "run", suite)
    wait_until(lambda: call(ana, "sum") == "sum@2")
    assert "staged_tools" not in show(bus, "ana")


def test_an_agent_that_an_earlier_release_defined_keeps_its_version_of_a_tool_too(isolated_environment, tmp_path):
    bus = Bus(tmp_path / "home")
    bus.chief.ok("restore", ROOT / "tests/samples/ledgers/8bedb38/archived.jsonl")
    with bus:
        wait_until(lambda: bus.events("agent_tool_versions_held"))
        publish(bus, tmp_path, "add", 3)

        wait_until(lambda: show(bus, "ana")["staged_tools"] == ["sum", "add@3"])
        assert bus.agent("ana").ok("tool", "show", "add")["tool"]["version"] == "2"


def test_a_removal_waits_for_the_evals_unless_the_chief_revokes_the_tool(bus, provider, suite, tmp_path):
    for tool_id in ["kept", "old", "risky", "new"]:
        publish(bus, tmp_path, tool_id, 1)
    define(bus, tmp_path, "ana", tool_set=["kept", "old", "risky"])
    ana = bus.agent("ana")

    assert define(bus, tmp_path, "ana", tool_set=["kept", "risky"], eval_suite="ana.yml")["staged_removals"] == ["old"]
    assert call(ana, "old") == "old@1"
    bus.chief.ok("eval", "run", suite)
    wait_until(lambda: call(ana, "old") == "forbidden")

    fields = {"tool_set": ["kept", "new"], "eval_suite": "ana.yml"}
    define(bus, tmp_path, "ana", **fields)
    assert ana.refused("agent", "apply", tmp_path / "agent.json", "--revoke-now")["code"] == "forbidden"
    assert call(ana, "risky") == "risky@1"

    assert "staged_removals" not in define(bus, tmp_path, "ana", "--revoke-now", **fields)
    wait_until(lambda: call(ana, "risky") == "forbidden")
    assert [call(ana, "kept"), call(ana, "new")] == ["kept@1", "forbidden"]

    define(bus, tmp_path, "ana", "--revoke-now", eval_suite="ana.yml")
    wait_until(lambda: call(ana, "kept") == "forbidden")


def test_an_agent_that_failed_calls_have_disabled_resumes_only_after_its_evals_pass(bus, provider, suite, tmp_path):
    chief = bus.chief
    chief.ok("agent", "thresholds", "min_samples=1")
    define(bus, tmp_path, "ana", eval_suite="ana.yml")
    ana = bus.agent("ana")
    # A pass from before it was disabled is no evidence.
    chief.ok("eval", "run", suite)

    provider.answer = lambda _: ErrorReply(400, "context_length_exceeded")
    for _ in range(4):
        ana.refused("ask", "fake", "hi")
    [alarm] = wait_until(bus.escalations)
    assert show(bus, "ana")["liveness"] == "disabled"

    [problem] = json.loads(chief.run("decide", alarm["escalation_id"], "enable").stdout)["problems"]
    assert "until its evals pass" in problem
    provider.answer = lambda _: "No."
    assert chief.refused("agent", "enable", "ana")["code"] == "gate_failed"
    suite.rename(tmp_path / "moved.yml")
    assert "ana.yml was not found" in chief.refused("agent", "enable", "ana")["message"]
    assert show(bus, "ana")["liveness"] == "disabled"

    (tmp_path / "moved.yml").rename(suite)
    provider.answer = fake_provider.echo
    assert chief.ok("agent", "enable", "ana")["agent"]["liveness"] == "active"
    wait_until(lambda: ana.run("ask", "fake", "hi").returncode == 0)


def test_agent_show_names_the_model_that_the_projects_settings_give_its_worker(bus, repo, tmp_path):
    define(bus, tmp_path, "ana", model="sonnet")
    repo.commit({CONFIG_FILE: '[workers.ana]\nwith = "claude-code"\nmodel = "haiku"\n'})

    shown = bus.chief.at(repo.path).spawn(PROGRAM, "agent", "show", "ana")
    assert shown.wait() == 0
    assert "haiku (from [workers.ana]; its definition says sonnet)" in shown.stdout
