"""Which model a call goes to, what it is charged, and what a failed one counts for."""

import json
import os
import threading

import pytest

import crewbus
import fake_provider
from fake_provider import ErrorReply, write_suite
from mcp_client import connect_mcp
from support import PROGRAM, ROOT, TIMEOUT_SECONDS, Bus, wait_until, write_file

# What the fake provider says that each call has used.
TOKENS_IN_PER_CALL = 10
# A runner has this many eval cases under way at a time.
CONCURRENT_CASES = 4


@pytest.fixture
def provider(bus):
    with fake_provider.serve(bus.home) as provider:
        yield provider


def define(bus, folder, **definition):
    bus.chief.ok("agent", "apply", write_file(folder / "agent.json", json.dumps(definition)))


def add_settings(bus, text):
    path = bus.home / "providers.toml"
    path.write_text(f"{path.read_text()}\n{text}\n")


def total_cost(bus):
    return bus.chief.ok("cost")["total"]


def decision_counts(bus):
    """The number of decisions and of errors, by kind."""
    return {row["kind"]: (row["decisions"], row["errors"]) for row in bus.chief.ok("decisions", "stats")["rows"]}


def hold_answers(provider):
    """Makes the provider keep each answer back until the returned event is set."""
    may_answer = threading.Event()

    def answer(messages):
        assert may_answer.wait(TIMEOUT_SECONDS)
        return messages[-1]["content"]

    provider.answer = answer
    return may_answer


def test_a_manifests_provider_and_model_route_its_calls_and_null_means_the_default(bus, provider, tmp_path):
    add_settings(bus, f'[other]\nbase_url = "{provider.url}"\nmodel = "others-own"')
    define(bus, tmp_path, agent_id="ana", provider="fake", model="anas")
    define(bus, tmp_path, agent_id="bo", model="bos")
    ana = bus.agent("ana")
    bo = bus.agent("bo")
    # The definition is read back from a manifest.
    manifest = bus.chief.ok("agent", "export", "ana")["yaml"]
    assert "aiProviderId: fake" in manifest
    bus.chief.ok("agent", "apply", write_file(tmp_path / "agent.yml", manifest))

    assert ana.ok("ask", "hi")["model"] == "anas"
    assert ana.ok("ask", "fake", "hi")["model"] == "anas"
    assert ana.ok("ask", "fake:named", "hi")["model"] == "named"
    assert ana.ok("ask", "other", "hi")["model"] == "others-own"

    ambiguous = bo.refused("ask", "hi")
    assert ambiguous["error_code"] == "missing"
    assert "default = true" in ambiguous["message"]

    add_settings(bus, "default = true")
    assert bo.ok("ask", "hi")["model"] == "bos"
    assert bus.chief.ok("ask", "hi")["model"] == "others-own"
    assert [entry["name"] for entry in bo.ok("provider", "list")["providers"] if entry.get("is_default")] == ["other"]


@pytest.mark.anyio
async def test_python_and_mcp_may_leave_the_provider_out(bus, project, provider, tmp_path):
    define(bus, tmp_path, agent_id="ana", provider="fake", model="anas")
    async with crewbus.connect(token=bus.issue_token("ana")) as ana:
        assert (await ana.ask(prompt="hi"))["model"] == "anas"
        assert (await ana.ask("fake:named", "hi"))["model"] == "named"
    async with connect_mcp("http", bus, project.path) as agent:
        assert (await agent.call("execute_agent", prompt="hi"))["content"] == "hi"


@pytest.mark.anyio
async def test_a_recorded_decision_takes_every_kind_of_token(bus, project):
    counts = {"tokens_in": 9, "tokens_out": 5, "tokens_cache_read": 3, "tokens_cache_write": 2, "tokens_reasoning": 1}
    flags = [f"--{name.replace('_', '-')}={count}" for name, count in counts.items()]
    bus.agent("ana").ok("decisions", "record", "triage", *flags)
    async with connect_mcp("http", bus, project.path) as agent:
        await agent.call("record_decision", kind="triage", **counts)

    assert [decision["usage"] for decision in bus.chief.ok("decisions", "list")["decisions"]] == [counts, counts]


def test_a_failed_call_counts_as_an_error_unless_the_cause_is_ours_or_the_vendors(bus, provider):
    ana = bus.agent("ana")
    no_retry = {"x-should-retry": "false"}
    for reply in [ErrorReply(429, "rate_limit_exceeded", no_retry), ErrorReply(401, "bad_key"), ErrorReply(402, "pay")]:
        provider.answer = lambda _, reply=reply: reply
        ana.refused("ask", "fake", "hi")
    ana.refused("ask", "nobody", "hi")
    assert decision_counts(bus) == {}

    provider.answer = lambda _: ErrorReply(400, "context_length_exceeded")
    failure = ana.refused("ask", "fake", "hi")
    provider.answer = lambda _: "Fine."
    ana.ok("ask", "fake", "hi")
    add_settings(bus, "not toml")
    ana.refused("ask", "fake", "hi")

    assert decision_counts(bus) == {"ask": (2, 1)}
    assert bus.chief.ok("decisions", "list")["decisions"][-1]["id"] == failure["decision_id"]


def test_a_model_workers_failed_call_counts_once_as_its_attempt(bus, repo, provider):
    provider.answer = lambda _: "Blue." if len(provider.requests) > 1 else ErrorReply(400, "context_length_exceeded")
    chief = bus.chief.at(repo.path)
    task_id = chief.add_task("Name a colour")
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--with", "fake")

    wait_until(lambda: bus.task(task_id)["state"] == "verifying" and "task" in decision_counts(bus))
    assert decision_counts(bus) == {"task": (1, 1), "answer": (1, 0)}


def test_a_call_is_charged_by_kind_though_its_caller_has_gone_and_lost_its_token(bus, provider):
    provider.usage = {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 20},
    }
    may_answer = hold_answers(provider)
    caller = bus.agent("ana").spawn(PROGRAM, "ask", "fake", "hi")
    wait_until(lambda: provider.requests)
    caller.kill()
    bus.chief.ok("token", "revoke", "ana")
    may_answer.set()

    [row] = wait_until(lambda: bus.chief.ok("cost", "--by", "agent,model")["rows"])
    expected = {"tokens_in": 100, "tokens_out": 30, "tokens_cache_read": 60, "tokens_reasoning": 20}
    assert {field: row[field] for field in expected} == expected
    assert (row["agent_id"], row["model"]) == ("ana", "m")


def test_a_local_model_gets_no_vendors_price_and_a_gateway_does(bus, provider):
    bus.chief.ok("ask", "fake:gpt-4o", "hi")
    assert wait_until(lambda: total_cost(bus)["unpriced_tokens"]) == 12
    assert not total_cost(bus)["cost_usd"]

    add_settings(bus, "local = false")
    bus.chief.ok("ask", "fake:gpt-4o", "hi")
    wait_until(lambda: total_cost(bus)["cost_usd"])
    assert total_cost(bus)["unpriced_tokens"] == 12


def test_a_program_on_a_subscriptions_login_costs_an_estimate(isolated_environment, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login")
    replay = ["sh", "-c", 'cat "$0"', str(ROOT / "tests/samples/harnesses/claude-code/success.jsonl")]

    with Bus(tmp_path / "home") as bus:
        write_file(bus.home / "providers.toml", f"[claude-code]\ncommand = {json.dumps(replay)}")
        bus.chief.ok("ask", "claude-code", "hi")
        cost_usd = wait_until(lambda: total_cost(bus)["cost_usd"])
        assert total_cost(bus)["estimated_usd"] == cost_usd


def test_a_canceled_eval_run_is_charged_for_the_calls_under_way(bus, provider, tmp_path):
    may_answer = hold_answers(provider)
    suite = write_suite(tmp_path / "s.yml", {f"case {number}": "case" for number in range(20)})
    bus.chief.spawn(PROGRAM, "--chief", "eval", "run", suite)
    wait_until(lambda: len(provider.requests) == CONCURRENT_CASES)

    bus.chief.ok("eval", "cancel", 1)
    # By the time that this lease has expired, the runner has heard that the run is over.
    bus.chief.ok("lease", "acquire", "test:timer", "--ttl", "3s")
    wait_until(lambda: not bus.chief.ok("lease", "list")["leases"])
    may_answer.set()

    wait_until(lambda: total_cost(bus)["tokens_in"] == CONCURRENT_CASES * TOKENS_IN_PER_CALL)
    assert len(provider.requests) == CONCURRENT_CASES


def test_a_budget_stops_an_eval_run_within_a_few_calls(bus, provider, tmp_path):
    calls_in_budget = 300
    bus.agent("ana")
    bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", 12 * calls_in_budget, "--per", "day")
    suite = write_suite(tmp_path / "s.yml", {f"case {number}": "case" for number in range(1_000)}, agent_id="ana")

    assert "a budget is spent" in bus.chief.refused("eval", "run", suite)["message"]

    wait_until(lambda: total_cost(bus)["tokens_in"] == len(provider.requests) * TOKENS_IN_PER_CALL)
    # Word of the budget passes through three services, while this model answers at once.
    assert calls_in_budget <= len(provider.requests) <= calls_in_budget + 8 * CONCURRENT_CASES


def test_a_system_prompt_is_logged_when_it_changes_and_is_not_sent_again(bus, provider):
    for system in ["Be brief.", "Be brief.", "Be kind."]:
        bus.chief.ok("ask", "fake", "hi", "--session", "talk", "--system", system)
    bus.chief.ok("ask", "fake", "hi", "--session", "talk")

    history = bus.chief.ok("provider", "history", "talk")["messages"]
    assert [message["content"] for message in history if message["role"] == "system"] == ["Be brief.", "Be kind."]
    assert [message["role"] for message in provider.requests[-1]] == ["user", "assistant"] * 3 + ["user"]
