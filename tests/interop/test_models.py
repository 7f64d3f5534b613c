"""What is built on providers, against a server whose answers the tests choose."""

import json
import threading
import xml.etree.ElementTree as ET

import pytest

import vendor
from support import PATIENCE, PROGRAM, shared, until
from test_mcp import connect
from vendor import write_examples, write_prompt, write_suite


@pytest.fixture(autouse=True)
def no_vendor(environment, monkeypatch):
    for name in "OPENAI_API_KEY", "OPENAI_BASE_URL":
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fake(bus):
    with vendor.serve(bus.home) as server:
        yield server


def test_a_conversation_outlasts_a_crash_and_a_job_passes_down_a_sequence(bus, fake):
    ana = bus.agent("ana")
    ana.ok("ask", "fake", "one", "--session", "talk")
    bus.crash_and_restart()
    assert ana.ok("ask", "fake", "two", "--session", "talk")["content"] == "one / one / two"
    assert len(ana.ok("provider", "history", "talk")["messages"]) == 4
    assert bus.agent("bo").refused("provider", "history", "talk")["code"] in ("forbidden", "not_found")
    assert '"previous_answer":"go"' in ana.ok("ask", "fake,fake", "go", "--in-sequence")["results"][1]["content"]
    assert ana.ok("ask", "fake", 'See {"a": 1}.', "--extract", "json")["extracted"] == {"a": 1}
    assert ana.refused("ask", "fake,nobody", "go")["error_code"] == "missing"


def test_a_spent_budget_or_a_pause_stops_a_call_before_it_is_made(bus, fake):
    ana, bo = bus.agent("ana"), bus.agent("bo")
    bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", "10", "--per", "day")
    ana.ok("ask", "fake", "one")
    until(lambda: bus.chief.ok("agent", "show", "ana")["agent"]["over_budget"])
    bus.chief.ok("agent", "pause", "bo")
    assert [one.refused("ask", "fake", "two")["code"] for one in (ana, bo)] == ["budget_exceeded", "agent_paused"]
    assert len(fake.seen) == 1


@pytest.mark.anyio
async def test_the_mcp_tools_have_the_specified_shapes(bus, project, fake):
    async with connect("http", bus, project.path) as (call, _):
        answer, agents = await call("execute_agent", agent_name="fake", prompt="hi"), await call("list_agents")
        assert (answer["status"], answer["content"], agents["count"]) == ("success", "hi", 17)
        logs = (await call("get_agent_memory", session_id=answer["session_id"]))["logs"]
        assert logs == [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hi"}]
        failure = await call("execute_agent", agent_name="nobody", prompt="hi")
        assert failure["status"] == "error" and "nobody" in failure["message"]


def test_row_16_a_model_worker_waits_out_a_rate_limit_and_pauses_without_quota(bus, repo, fake):
    chief, is_seen = bus.chief.at(repo.path), threading.Event()
    limited = 429, {"error": {"code": "rate_limit_exceeded"}}, [("retry-after", "1"), ("x-should-retry", "false")]
    fake.answer = lambda _: "Blue." if is_seen.is_set() else limited
    chief.ok("task", "add", "Edit", "--files", "a.txt")
    chief.ok("task", "add", "Name a colour")
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--with", "fake")
    until(lambda: bus.snapshot("ana").get("health") == "rate-limited")
    is_seen.set()
    until(lambda: bus.task("t-2")["state"] == "verifying")
    assert (bus.task("t-2")["attempts"], bus.task("t-1")["state"]) == (1, "ready")
    assert "Blue." in str(bus.task("t-2"))
    fake.answer = lambda _: (429, {"error": {"code": "insufficient_quota"}})
    chief.ok("task", "add", "Name another")
    until(
        lambda: (
            bus.snapshot("ana")["health"] == "quota-exhausted"
            and bus.chief.ok("agent", "show", "ana")["agent"]["paused"]
        )
    )
    assert bus.task("t-3")["attempts"] == 0


def test_a_goal_becomes_tasks_only_as_a_valid_plan_and_runs_no_command(bus, repo, fake):
    chief = bus.chief.at(repo.path)
    circle = [{"id": "a", "title": "A", "after": ["b"]}, {"id": "b", "title": "B", "after": ["a"]}]
    fake.answer = lambda _: json.dumps({"tasks": circle})
    assert "no valid plan" in chief.refused("task", "plan", "p.yml", "--goal", "Ship", "--with", "fake")["message"]
    assert (chief.ok("task", "list")["tasks"], "in a circle" in str(fake.seen[-1])) == ([], True)
    circle[0] = {"id": "a", "title": "A", "check": "touch planted"}
    assert chief.ok("task", "plan", "p.yml", "--goal", "Ship", "--with", "fake")["imported"] == 2
    assert "planted" not in (repo.path / "p.yml").read_text()
    assert [task["state"] for task in chief.ok("task", "list")["tasks"]] == ["ready", "blocked"]


def test_a_calibrated_model_judges_after_the_check_has_passed(bus, repo, fake, tmp_path):
    chief = bus.chief.at(repo.path)
    fake.answer = lambda messages: json.dumps({"reason": "So.", "score": int("Atlantis" not in str(messages))})
    chief.ok("eval", "calibrate", "fake", write_examples(tmp_path / "e.json"))
    rubric = {"type": "llm-rubric", "value": "Right."}
    refusal = chief.refused(
        "eval", "run", write_suite(tmp_path / "s.yml", {"a": rubric, "Atlantis": rubric}, judge="fake")
    )
    assert "1 case failed critically" in refusal["message"]
    fake.answer = lambda messages: "VERDICT: pass" if "+good" in str(messages) else "No.\nVERDICT: fail"
    chief.ok("task", "add", "Write", "--check", "test -f out.txt")
    chief.spawn(PROGRAM, "judge", "--chief", "--with", "fake")
    chief.spawn(
        PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", "[ -f out.txt ] && echo good >out.txt || echo bad >out.txt"
    )
    until(lambda: bus.task("t-1")["state"] == "done")
    assert [attempt["outcome"] for attempt in bus.task("t-1")["history"]] == ["rejected", "passed"]


def test_a_base_stages_all_that_is_built_on_it_and_new_tools_wait_for_evals(bus, fake, tmp_path):
    chief, folder = bus.chief, tmp_path / "prompts"
    folder.mkdir()
    for name in "ana", "bo":
        write_suite(tmp_path / f"{name}.yml", {"hi": "kind" if name == "ana" else "hi"}, agent_id=name, prompt_id=name)
        write_prompt(folder, name, f"Be {name}.", base="base", eval_suite=f"../{name}.yml")
        fields = {"prompt_set": [name], "business_function": "help", "eval_suite": f"{name}.yml", "tool_set": ["x"]}
        (tmp_path / "agent.json").write_text(json.dumps({"agent_id": name, **fields}))
        assert chief.ok("agent", "apply", tmp_path / "agent.json")["agents"][0]["staged_tools"] == ["x"]
    write_prompt(folder, "base", "Be kind.")
    chief.ok("prompt", "deploy", folder)
    until(lambda: "staged_tools" not in chief.ok("agent", "show", "ana")["agent"])
    assert chief.ok("prompt", "drift")["drift"] == []
    done = json.loads(chief.run("prompt", "deploy", write_prompt(folder, "base", "Be curt.")).stdout)
    assert [(one["prompt_id"], one["stage"]) for one in done["versions"][1:]] == [("ana", "blocked"), ("bo", "live")]
    assert done["runs"][0]["regressions"] == ["hi"]
    assert chief.ok("prompt", "show", "ana")["text"] == "Be kind.\n\nBe ana."
    assert chief.ok("prompt", "drift")["drift"][0]["bases"] == {"ana": ["base@1"], "bo": ["base@2"]}
    assert "-Be kind.\n+Be curt." in chief.ok("prompt", "diff", "ana", 1, 2)["diff"]


def test_the_audit_names_what_evals_and_prompts_lack_and_the_profile_lists_them(bus, fake, tmp_path):
    chief, feature = bus.chief, {"feature_id": "greet", "description": "Greets."}
    for name in "ana", "bo":
        agent = {"agent_id": name, "prompt_set": [name], "business_function": "help", "features": [feature]}
        (tmp_path / "agent.json").write_text(json.dumps(agent))
        chief.ok("agent", "apply", tmp_path / "agent.json")
        write_suite(tmp_path / f"{name}.yml", {"[1]": {"type": "contains-json"}}, agent_id=name, prompt_id=name)
        chief.ok("prompt", "deploy", write_prompt(tmp_path, name, f"Be {name}.", eval_suite=f"{name}.yml"))
    chief.ok("policy", "set", "doc", "optimistic")
    audited = chief.ok("audit", "--profile", tmp_path / "profile.yml")
    needs = " ".join(need for audit in audited["audits"] for need in audit["needs"])
    assert "give the feature greet" in needs and "lexical or judge assertions whose agent_id is ana, bo" in needs
    assert "build the prompts of help on one base" in needs
    profile = (tmp_path / "profile.yml").read_text()
    for part in "current_version: 1", "eval_count: 1", "entity_class: doc", "feature_id: greet", "cost_by_agent_query":
        assert part in profile
    deployed = bus.events("prompt_deploy")[0]
    assert (deployed["prompt_id"], deployed["version"]) == ("ana", 1) and "+Be ana." in deployed["diff"]


def test_cases_in_a_runner_that_is_killed_run_again_and_count_once(bus, fake, tmp_path):
    is_killed = threading.Event()
    fake.answer = lambda messages: is_killed.wait(PATIENCE) and messages[-1]["content"]
    suite = write_suite(tmp_path / "s.yml", {f"case {n}": f"case {n}" for n in range(20)})
    variables = {"CREWBUS_URL": bus.url, "CREWBUS_SERVICE_CREDS": str(next(bus.home.rglob("service-creds.json")))}
    second = bus.chief.spawn(PROGRAM, "serve", "runner", **variables)
    running = bus.chief.spawn(PROGRAM, "--chief", "--json", "eval", "run", suite, "--junit", tmp_path / "junit.xml")
    until(lambda: len(fake.seen) == 8)
    second.kill()
    is_killed.set()
    assert running.wait() == 0, running.stdout
    run = json.loads(running.stdout)["runs"][0]
    assert (run["passed"], len(run["results"]), len(fake.seen)) == (20, 20, 24)
    assert len(ET.parse(tmp_path / "junit.xml").findall(".//testcase")) == 20


def test_the_promptfoo_samples_load_and_what_cannot_run_is_skipped(bus, fake, tmp_path):
    folder = shared("data/promptfoo")
    alone = json.loads(bus.chief.run("eval", "run", folder).stdout)
    assert (len(alone["runs"]), alone["error"]["code"], fake.seen) == (7, "gate_failed", [])
    assert all(run["skipped"] == run["cases"] > 0 for run in alone["runs"])
    done = bus.chief.run("eval", "run", folder, "--provider", "fake", "--junit", tmp_path / "junit.xml")
    runs = {run["suite"].rpartition("/")[2]: run for run in json.loads(done.stdout)["runs"]}
    assert [run["errors"] for run in runs.values()] == [0] * 7
    assert {one["reason"] for one in runs["select-best-example.yaml"]["results"]} == {"crewbus cannot run select-best"}
    assert (runs["simple-cli.yaml"]["passed"], runs["simple-cli.yaml"]["gate_passed"]) == (8, False)
    skipped = ET.parse(tmp_path / "junit.xml").findall(".//skipped")
    assert len(skipped) == sum(run["skipped"] for run in runs.values())
