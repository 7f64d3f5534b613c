"""The features that call a model (`ask`, model workers, plans, prompts and evals), against a fake provider."""

import json
import threading
import xml.etree.ElementTree as ET

import pytest

import fake_provider
from fake_provider import ErrorReply, write_calibration_examples, write_prompt, write_suite
from mcp_client import connect_mcp
from support import PROGRAM, TIMEOUT_SECONDS, shared, wait_until, write_file


@pytest.fixture(autouse=True)
def without_real_provider(isolated_environment, monkeypatch):
    for name in ["OPENAI_API_KEY", "OPENAI_BASE_URL"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def provider(bus):
    """The provider `fake`. Until a test replaces its `answer`, it joins the messages that it gets with ` / `."""
    with fake_provider.serve(bus.home) as provider:
        yield provider


def show_agent(bus, name):
    return bus.chief.ok("agent", "show", name)["agent"]


def apply_agent(bus, folder, **definition):
    """Runs `agent apply` on a file in `folder`, and returns the agent."""
    path = write_file(folder / "agent.json", json.dumps(definition))
    return bus.chief.ok("agent", "apply", path)["agents"][0]


def test_a_conversation_survives_a_crash_and_ask_can_chain_providers_and_extract_json(bus, provider):
    ana = bus.agent("ana")

    ana.ok("ask", "fake", "one", "--session", "talk")
    bus.crash_and_restart()
    assert ana.ok("ask", "fake", "two", "--session", "talk")["content"] == "one / one / two"
    assert len(ana.ok("provider", "history", "talk")["messages"]) == 4
    assert bus.agent("bo").refused("provider", "history", "talk")["code"] in ("forbidden", "not_found")

    assert '"previous_answer":"go"' in ana.ok("ask", "fake,fake", "go", "--in-sequence")["results"][1]["content"]
    assert ana.ok("ask", "fake", 'See {"a": 1}.', "--extract", "json")["extracted"] == {"a": 1}
    assert ana.refused("ask", "fake,nobody", "go")["error_code"] == "missing"


def test_a_spent_budget_or_a_pause_stops_a_call_before_it_is_made(bus, provider):
    ana = bus.agent("ana")
    bo = bus.agent("bo")
    bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", "10", "--per", "day")
    ana.ok("ask", "fake", "one")
    wait_until(lambda: show_agent(bus, "ana")["over_budget"])
    bus.chief.ok("agent", "pause", "bo")

    assert ana.refused("ask", "fake", "two")["code"] == "budget_exceeded"
    assert bo.refused("ask", "fake", "two")["code"] == "agent_paused"
    assert len(provider.requests) == 1


@pytest.mark.anyio
async def test_the_mcp_tools_for_providers_return_the_specified_fields(bus, project, provider):
    async with connect_mcp("http", bus, project.path) as agent:
        answer = await agent.call("execute_agent", agent_name="fake", prompt="hi")
        assert answer["status"] == "success"
        assert answer["content"] == "hi"

        listed = await agent.call("list_agents")
        assert listed["count"] == 17

        memory = await agent.call("get_agent_memory", session_id=answer["session_id"])
        assert memory["logs"] == [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hi"}]

        failure = await agent.call("execute_agent", agent_name="nobody", prompt="hi")
        assert failure["status"] == "error"
        assert "nobody" in failure["message"]


def test_a_model_worker_waits_out_a_rate_limit_and_pauses_when_its_quota_is_spent(bus, repo, provider):
    chief = bus.chief.at(repo.path)
    # A model cannot edit files, so the worker leaves this task alone.
    editing_id = chief.add_task("Edit", "--files", "a.txt")
    question_id = chief.add_task("Name a colour")

    provider.answer = lambda _: ErrorReply(429, "rate_limit_exceeded", {"retry-after": "1", "x-should-retry": "false"})
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--with", "fake")
    wait_until(lambda: bus.agent_status("ana").get("health") == "rate-limited")

    provider.answer = lambda _: "Blue."
    wait_until(lambda: bus.task(question_id)["state"] == "verifying")
    assert bus.task(question_id)["attempts"] == 1
    assert "Blue." in str(bus.task(question_id))
    assert bus.task(editing_id)["state"] == "ready"

    provider.answer = lambda _: ErrorReply(429, "insufficient_quota")
    last_id = chief.add_task("Name another")
    wait_until(lambda: bus.agent_status("ana")["health"] == "quota-exhausted" and show_agent(bus, "ana")["paused"])
    assert bus.task(last_id)["attempts"] == 0


def test_a_models_plan_becomes_tasks_only_if_it_is_valid_and_its_commands_are_dropped(bus, repo, provider):
    chief = bus.chief.at(repo.path)
    plan_command = ["task", "plan", "p.yml", "--goal", "Ship", "--with", "fake"]
    second_task = {"id": "b", "title": "B", "after": ["a"]}

    cyclic_plan = {"tasks": [{"id": "a", "title": "A", "after": ["b"]}, second_task]}
    provider.answer = lambda _: json.dumps(cyclic_plan)
    assert "no valid plan" in chief.refused(*plan_command)["message"]
    assert chief.ok("task", "list")["tasks"] == []
    assert "in a circle" in str(provider.requests[-1])

    plan_with_a_check = {"tasks": [{"id": "a", "title": "A", "check": "touch planted"}, second_task]}
    provider.answer = lambda _: json.dumps(plan_with_a_check)
    assert chief.ok(*plan_command)["imported"] == 2
    assert "planted" not in (repo.path / "p.yml").read_text()
    assert [task["state"] for task in chief.ok("task", "list")["tasks"]] == ["ready", "blocked"]


def test_a_calibrated_model_judges_after_the_check_has_passed(bus, repo, provider, tmp_path):
    def score_answer(messages):
        return json.dumps({"reason": "So.", "score": 0 if "Atlantis" in str(messages) else 1})

    def review_diff(messages):
        return "VERDICT: pass" if "+good" in str(messages) else "No.\nVERDICT: fail"

    chief = bus.chief.at(repo.path)
    provider.answer = score_answer
    chief.ok("eval", "calibrate", "fake", write_calibration_examples(tmp_path / "e.json"))
    rubric = {"type": "llm-rubric", "value": "Right."}
    suite = write_suite(tmp_path / "s.yml", {"a": rubric, "Atlantis": rubric}, judge="fake")
    assert "1 case failed critically" in chief.refused("eval", "run", suite)["message"]

    provider.answer = review_diff
    task_id = chief.add_task("Write", "--check", "test -f out.txt")
    chief.spawn(PROGRAM, "judge", "--chief", "--with", "fake")
    bad_then_good = "[ -f out.txt ] && echo good >out.txt || echo bad >out.txt"
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", bad_then_good)
    wait_until(lambda: bus.task(task_id)["state"] == "done")
    assert [attempt["outcome"] for attempt in bus.task(task_id)["history"]] == ["rejected", "passed"]


def test_a_change_to_a_base_prompt_retests_the_prompts_on_it_and_new_tools_wait_for_evals(bus, provider, tmp_path):
    chief = bus.chief
    folder = tmp_path / "prompts"
    folder.mkdir()
    # The provider echoes the prompt, so the suite of `ana` passes only while the base says "kind".
    for name, expected_word in {"ana": "kind", "bo": "hi"}.items():
        write_suite(tmp_path / f"{name}.yml", {"hi": expected_word}, agent_id=name, prompt_id=name)
        write_prompt(folder, name, f"Be {name}.", base="base", eval_suite=f"../{name}.yml")
        fields = {"prompt_set": [name], "business_function": "help", "eval_suite": f"{name}.yml", "tool_set": ["x"]}
        agent = apply_agent(bus, tmp_path, agent_id=name, **fields)
        assert agent["staged_tools"] == ["x"]

    write_prompt(folder, "base", "Be kind.")
    chief.ok("prompt", "deploy", folder)
    wait_until(lambda: "staged_tools" not in show_agent(bus, "ana"))
    assert chief.ok("prompt", "drift")["drift"] == []

    reply = json.loads(chief.run("prompt", "deploy", write_prompt(folder, "base", "Be curt.")).stdout)
    stages = [(version["prompt_id"], version["stage"]) for version in reply["versions"][1:]]
    assert stages == [("ana", "blocked"), ("bo", "live")]
    assert reply["runs"][0]["regressions"] == ["hi"]
    assert chief.ok("prompt", "show", "ana")["text"] == "Be kind.\n\nBe ana."
    assert chief.ok("prompt", "drift")["drift"][0]["bases"] == {"ana": ["base@1"], "bo": ["base@2"]}
    assert "-Be kind.\n+Be curt." in chief.ok("prompt", "diff", "ana", 1, 2)["diff"]


def test_the_audit_names_what_evals_and_prompts_lack_and_the_profile_lists_them(bus, provider, tmp_path):
    chief = bus.chief
    feature = {"feature_id": "greet", "description": "Greets."}
    for name in ["ana", "bo"]:
        apply_agent(bus, tmp_path, agent_id=name, prompt_set=[name], business_function="help", features=[feature])
        write_suite(tmp_path / f"{name}.yml", {"[1]": {"type": "contains-json"}}, agent_id=name, prompt_id=name)
        chief.ok("prompt", "deploy", write_prompt(tmp_path, name, f"Be {name}.", eval_suite=f"{name}.yml"))
    chief.ok("policy", "set", "doc", "optimistic")

    audits = chief.ok("audit", "--profile", tmp_path / "profile.yml")["audits"]

    needs = " ".join(need for audit in audits for need in audit["needs"])
    assert "give the feature greet" in needs
    assert "lexical or judge assertions whose agent_id is ana, bo" in needs
    assert "build the prompts of help on one base" in needs

    profile = (tmp_path / "profile.yml").read_text()
    for part in [
        "current_version: 1",
        "eval_count: 1",
        "entity_class: doc",
        "feature_id: greet",
        "cost_by_agent_query",
    ]:
        assert part in profile

    first_deploy = bus.events("prompt_deploy")[0]
    assert first_deploy["prompt_id"] == "ana"
    assert first_deploy["version"] == 1
    assert "+Be ana." in first_deploy["diff"]


def test_the_cases_of_a_killed_runner_run_again_and_count_once(bus, provider, tmp_path):
    runner_is_killed = threading.Event()

    def answer_after_the_kill(messages):
        assert runner_is_killed.wait(TIMEOUT_SECONDS)
        return messages[-1]["content"]

    provider.answer = answer_after_the_kill
    suite = write_suite(tmp_path / "s.yml", {f"case {number}": f"case {number}" for number in range(20)})
    credentials = str(next(bus.home.rglob("service-creds.json")))
    second_runner = bus.chief.spawn(PROGRAM, "serve", "runner", CREWBUS_URL=bus.url, CREWBUS_SERVICE_CREDS=credentials)
    evaluation = bus.chief.spawn(PROGRAM, "--chief", "--json", "eval", "run", suite, "--junit", tmp_path / "junit.xml")
    # Each of the two runners takes four cases at a time.
    wait_until(lambda: len(provider.requests) == 8)

    second_runner.kill()
    runner_is_killed.set()

    assert evaluation.wait() == 0, evaluation.stdout
    run = json.loads(evaluation.stdout)["runs"][0]
    assert run["passed"] == 20
    assert len(run["results"]) == 20
    assert len(provider.requests) == 24
    assert len(ET.parse(tmp_path / "junit.xml").findall(".//testcase")) == 20


def test_the_promptfoo_samples_load_and_cases_that_cannot_run_are_skipped(bus, provider, tmp_path):
    folder = shared("data/promptfoo")

    # The samples name providers that this bus does not have.
    reply = json.loads(bus.chief.run("eval", "run", folder).stdout)
    assert len(reply["runs"]) == 7
    assert reply["error"]["code"] == "gate_failed"
    assert provider.requests == []
    for run in reply["runs"]:
        assert run["cases"] > 0
        assert run["skipped"] == run["cases"]

    result = bus.chief.run("eval", "run", folder, "--provider", "fake", "--junit", tmp_path / "junit.xml")
    runs = {run["suite"].rpartition("/")[2]: run for run in json.loads(result.stdout)["runs"]}
    assert [run["errors"] for run in runs.values()] == [0] * 7
    reasons = {case["reason"] for case in runs["select-best-example.yaml"]["results"]}
    assert reasons == {"crewbus cannot run select-best"}
    assert runs["simple-cli.yaml"]["passed"] == 8
    assert runs["simple-cli.yaml"]["gate_passed"] is False
    skipped = ET.parse(tmp_path / "junit.xml").findall(".//skipped")
    assert len(skipped) == sum(run["skipped"] for run in runs.values())
