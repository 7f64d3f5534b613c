"""What the bus records of the real harnesses' usage, compared with the scripted model's own count."""

import json
import os
import signal
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from harnesses import API_KEY, HARNESSES, Harness
from model_apis import Request, Tokens
from model_steps import BuiltinTool, ContextOverflow, Say, Shell, Silence, Step, Write
from scripted_model import ScriptedModel
from support import CONFIG_FILE, PROGRAM, Bus, Process, Repo, wait_until, write_file

HARNESS_TIMEOUT_SECONDS = 180
COUNTS = list(Tokens().as_crewbus_counts())
WORK = [Write("done.txt", "x\n"), Shell("echo one"), Shell("echo two")]
# Each of these runs a harness as a plain command, with its ordinary text output.
COMMANDS = {
    "claude-code": ["claude", "-p", "--allowedTools=Bash,Write"],
    "codex": ["codex", "exec", "--skip-git-repo-check", "--sandbox=danger-full-access"],
    "gemini": ["gemini", "--skip-trust", "--approval-mode=yolo"],
}


class Hang:
    """A step at which the model stops answering."""

    def __init__(self) -> None:
        self._is_reached = threading.Event()

    def __call__(self, _request: Request) -> Step:
        self._is_reached.set()
        return Silence()

    def wait(self) -> None:
        assert self._is_reached.wait(HARNESS_TIMEOUT_SECONDS)


@dataclass
class Crew:
    """A project, a model whose counts vary, and the environment of an agent named `ana` that uses one harness."""

    harness: Harness
    bus: Bus
    repo: Repo
    model: ScriptedModel
    env: dict[str, str]

    def export_telemetry(self) -> None:
        write_file(self.bus.home / "config.toml", 'sandbox.agent.env = ["OTEL_*", "GEMINI_TELEMETRY_*", "CLAUDE_*"]')
        self.env |= self.harness.export_telemetry(self.env, self.bus.http_url, self.env["CREWBUS_TOKEN"])

    def start_worker(self, *arguments: str) -> Process:
        command = [PROGRAM, "work", "ana", "--json", *(arguments or ["--with", self.harness.name])]
        return self.bus.spawn(command, self.env, self.repo.path)

    def command_with_prompt(self, prompt: str) -> list[str]:
        return [*COMMANDS[self.harness.name], "--prompt" if self.harness.name == "gemini" else "--", prompt]

    def add_task(self, script: list[Any]) -> str:
        self.model.play(script)
        return self.bus.chief.at(self.repo.path).add_task("Write done.txt")

    def wait_for_state(self, task_id: str, *states: str) -> None:
        wait_until(lambda: self.bus.task(task_id)["state"] in states, HARNESS_TIMEOUT_SECONDS)

    def recorded(self, *flags: str) -> dict[str, dict[str, int]]:
        rows = self.bus.chief.ok("cost", "--by", "model", *flags)["rows"]
        return {row["model"]: {name: row[name] for name in COUNTS} for row in rows if row["tokens_in"]}

    def expect_the_models_count(self, *flags: str) -> None:
        expected = self.model.usage_by_model()
        assert expected
        try:
            wait_until(lambda: self.recorded(*flags) == expected, timeout=20)
        finally:
            assert self.recorded(*flags) == expected

    def telemetry_by_signal(self) -> dict[str, dict[str, int]]:
        totals: dict[str, Counter[str]] = {}
        for event in self.bus.events("telemetry_counted"):
            totals.setdefault(event["signal"], Counter()).update({name: event["added"].get(name, 0) for name in COUNTS})
        return {name: dict(counts) for name, counts in totals.items() if counts["tokens_in"]}


@pytest.fixture(params=HARNESSES)
def crew(request: pytest.FixtureRequest, bus: Bus, repo: Repo, tmp_path: Path) -> Iterator[Crew]:
    harness = HARNESSES[request.param]
    repo.commit({CONFIG_FILE: 'checks.default = "true"\n'})
    with ScriptedModel(varied_usage=True) as model:
        env = harness.prepare_home(tmp_path / "user", model.url, path=[PROGRAM.parent])
        env |= {"CREWBUS_HOME": str(bus.home), "CREWBUS_TOKEN": bus.issue_token("ana"), "GIT_CONFIG_GLOBAL": os.devnull}
        yield Crew(harness, bus, repo, model, env)


def only_with(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("crew", names, indirect=True)


@pytest.mark.parametrize("telemetry", ["off", "on"])
def test_a_finished_a_failed_and_a_killed_attempt_are_recorded_as_the_model_counts_them(crew: Crew, telemetry: str):
    if telemetry == "on":
        crew.export_telemetry()
    worker = crew.start_worker()

    finished = crew.add_task([*WORK, Say("Done.")])
    crew.wait_for_state(finished, "verifying")
    crew.expect_the_models_count("--task", finished)

    failed = crew.add_task([*WORK, ContextOverflow()])
    wait_until(lambda: crew.bus.task(failed)["history"], HARNESS_TIMEOUT_SECONDS)
    assert crew.bus.task(failed)["history"][0]["outcome"] == "failed", worker.stderr
    crew.bus.chief.ok("task", "cancel", failed)
    wait_until(lambda: crew.bus.agent_status("ana")["lifecycle"] == "idle")
    crew.expect_the_models_count()

    hang = Hang()
    killed = crew.add_task([*WORK, hang])
    hang.wait()
    crew.expect_the_models_count()
    crew.bus.chief.ok("task", "cancel", killed)
    wait_until(lambda: f"{killed}: used" in worker.stderr)

    # The last heartbeat's totals are charged when the worker exits.
    worker.stop()
    crew.expect_the_models_count()
    assert all(crew.recorded("--task", task_id) for task_id in [failed, killed])
    total = crew.bus.chief.ok("cost")["total"]
    assert json.loads(worker.stdout)["usage"] == {name: total[name] for name in COUNTS if total[name]}
    assert bool(crew.telemetry_by_signal()) == (telemetry == "on")


def test_each_opentelemetry_signal_alone_has_every_token_once(crew: Crew):
    crew.export_telemetry()
    crew.model.play([*WORK, Say("Done.")])
    session = crew.bus.spawn(crew.command_with_prompt("Work"), crew.env, crew.repo.path)
    assert session.wait(HARNESS_TIMEOUT_SECONDS) == 0, session.stderr

    [expected] = crew.model.usage_by_model().values()
    by_signal = dict.fromkeys(["traces", "logs", "metrics"], expected)
    if crew.harness.name == "claude-code":
        # Only its spans say how much of the output was thinking.
        by_signal |= dict.fromkeys(["logs", "metrics"], expected | {"tokens_reasoning": 0})
    if crew.harness.name == "gemini":
        # Its spans lack the cached and the thinking tokens, so they are not counted.
        del by_signal["traces"]
    assert crew.telemetry_by_signal() == by_signal
    crew.expect_the_models_count()


@pytest.mark.parametrize("unit", ["tokens", "usd"])
def test_a_budget_stops_an_attempt_within_two_calls_and_keeps_its_work(crew: Crew, unit: str):
    # At this price a token costs a thousandth of a dollar, whatever its kind.
    if unit == "usd":
        prices = [f"--{kind}=1000" for kind in ["input", "output", "cache-read", "cache-write"]]
        crew.bus.chief.ok("price", "set", "*", *prices)
    limit = 5_000
    task_id = crew.add_task([*WORK, *(Shell(f"echo {number}") for number in range(60))])
    amount = ["--tokens", limit, "--task", task_id] if unit == "tokens" else ["--usd", limit / 1000, "--agent", "ana"]
    crew.bus.chief.ok("budget", "set", *amount)

    worker = crew.start_worker()
    wait_until(lambda: "the attempt is over" in worker.stderr or worker.has_exited(), HARNESS_TIMEOUT_SECONDS)
    task = crew.bus.task(task_id)
    assert [attempt["outcome"] for attempt in task["history"]] == ["blocked"], worker.stderr
    assert task["attempts"] == 0

    sizes = [tokens.all_input + tokens.all_output for _model, tokens in crew.model.charged]
    assert sum(sizes) >= limit
    assert sum(sizes[:-3]) < limit, "at most two calls may follow the one that spent the budget"

    crew.model.play([Say("Done.")])
    [budget] = crew.bus.chief.ok("budget", "list")["budgets"]
    crew.bus.chief.ok("budget", "waive", budget["id"])
    crew.wait_for_state(task_id, "verifying")
    assert crew.repo.git("show", f"{crew.bus.task(task_id)['submission']['commit']}:done.txt") == "x"


def test_subagents_and_side_calls_are_counted_under_their_own_models(crew: Crew):
    def wait_for_second_model(_request: Request) -> Step:
        if len(crew.model.usage_by_model()) < 2:
            crew.model.play([wait_for_second_model, *WORK])
        return Shell("sleep 0.2")

    subagent = {"description": "Look", "prompt": "SUBTASK", "model": "haiku", "run_in_background": False}
    scripts = {
        "claude-code": [BuiltinTool("Agent", subagent)],
        "codex": [
            BuiltinTool("multi_agent_v1.spawn_agent", {"message": "SUBTASK", "model": "gpt-5.6-luna"}),
            wait_for_second_model,
        ],
        "gemini": [
            BuiltinTool("invoke_agent", {"agent_name": "generalist", "prompt": "SUBTASK"}),
            BuiltinTool("google_web_search", {"query": "crewbus"}),
        ],
    }
    crew.model.play_for("SUBTASK", [Shell("echo from-subagent")])
    crew.start_worker()
    task_id = crew.add_task([*scripts[crew.harness.name], *WORK])
    crew.wait_for_state(task_id, "verifying")

    assert len(crew.model.usage_by_model()) == 2
    crew.expect_the_models_count("--task", task_id)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
@only_with("codex")
def test_usage_that_the_bus_has_missed_is_sent_once_even_if_the_worker_has_exited(crew: Crew, ending: signal.Signals):
    def crash_bus(_request: Request) -> Step:
        crew.bus.crash()
        return Shell("echo away")

    hang = Hang()
    worker = crew.start_worker()
    task_id = crew.add_task([*WORK, crash_bus, hang])
    hang.wait()
    wait_until(lambda: list(crew.repo.path.parent.glob("**/unsent-usage/*/*")))
    worker.popen.send_signal(ending)
    worker.wait()

    crew.bus.start()
    crew.model.play([Say("Done.")])
    crew.start_worker()
    crew.wait_for_state(task_id, "verifying")
    crew.expect_the_models_count("--task", task_id)


@only_with("claude-code")
def test_usage_is_sent_again_when_the_bus_is_back(crew: Crew):
    is_back = threading.Event()

    def crash_bus(_request: Request) -> Step:
        crew.bus.crash()
        return Shell("echo away")

    def restart_bus(_request: Request) -> Step:
        crew.bus.start()
        is_back.set()
        return Say("Done.")

    crew.start_worker()
    task_id = crew.add_task([*WORK, crash_bus, restart_bus])
    assert is_back.wait(HARNESS_TIMEOUT_SECONDS)
    crew.wait_for_state(task_id, "verifying")
    crew.expect_the_models_count("--task", task_id)


@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_a_command_that_runs_a_harness_is_charged_as_a_worker_and_as_a_reviewer(crew: Crew, sandbox: str):
    crew.env["CREWBUS_SANDBOX"] = sandbox
    command = COMMANDS[crew.harness.name]
    crew.start_worker("--", *command)
    task_id = crew.add_task([*WORK, Say("Done.")])
    crew.wait_for_state(task_id, "verifying")
    crew.expect_the_models_count("--task", task_id, "--agent", "ana")

    crew.bus.chief.ok("budget", "set", "--task", task_id, "--tokens", "1m")
    crew.model.play([Shell("echo one"), Say("Fine.\nVERDICT: pass")])
    env = {name: value for name, value in crew.env.items() if name != "CREWBUS_TOKEN"}
    judge = crew.bus.spawn([PROGRAM, "judge", "--chief", "--until-idle", "--", *command], env, crew.repo.path)
    assert judge.wait(HARNESS_TIMEOUT_SECONDS) == 0, judge.stderr

    assert crew.bus.task(task_id)["state"] == "done", judge.stderr
    crew.expect_the_models_count("--task", task_id)
    [review] = [row for row in crew.bus.chief.ok("cost", "--by", "kind")["rows"] if row["kind"] == "review"]
    assert review["tokens_out"] == sum(tokens.all_output for _model, tokens in crew.model.charged[-2:])


@only_with("claude-code")
def test_a_budget_stops_a_reviewer_and_the_chief_gets_the_submission(crew: Crew):
    crew.start_worker("--", "sh", "-c", "echo x > done.txt")
    task_id = crew.add_task([Shell(f"sleep 0.2; echo {number}") for number in range(60)])
    crew.wait_for_state(task_id, "verifying")
    crew.bus.chief.ok("budget", "set", "--task", task_id, "--tokens", 1)

    env = {name: value for name, value in crew.env.items() if name != "CREWBUS_TOKEN"}
    command = [PROGRAM, "judge", "--chief", "--json", "--until-idle", "--", *COMMANDS["claude-code"]]
    judge = crew.bus.spawn(command, env, crew.repo.path)
    assert judge.wait(HARNESS_TIMEOUT_SECONDS) == 0, judge.stderr

    assert json.loads(judge.stdout)["passed"] == 0
    assert "left for a person, because a spent budget has stopped the review" in judge.stderr
    assert 1 <= len(crew.model.charged) <= 3
    assert crew.recorded("--task", task_id)


def test_without_a_sandbox_the_users_own_session_is_not_charged_to_the_worker(crew: Crew, tmp_path: Path):
    def run_own_session(_request: Request) -> Step:
        with ScriptedModel([Say("Hello.")]) as own_model:
            env = crew.harness.prepare_home(tmp_path / "user", own_model.url)
            session = crew.bus.spawn(crew.command_with_prompt("Greet me"), env, crew.repo.path)
            session.wait(HARNESS_TIMEOUT_SECONDS)
            own_answers.extend(own_model.charged)
        return Write("more.txt", "x\n")

    own_answers: list[tuple[str, Tokens]] = []
    crew.env["CREWBUS_SANDBOX"] = "off"
    hang = Hang()
    crew.start_worker()
    task_id = crew.add_task([Write("done.txt", "x\n"), run_own_session, hang])
    hang.wait()

    assert own_answers
    crew.expect_the_models_count()
    crew.bus.chief.ok("task", "cancel", task_id)


@pytest.mark.parametrize("telemetry", ["off", "on"])
@only_with("claude-code")
def test_each_kind_of_token_is_priced_once_with_or_without_the_harnesss_own_figure(crew: Crew, telemetry: str):
    def expected_cost() -> float:
        """At Anthropic's prices for the default model, in dollars for a million tokens."""
        cost = 0.0
        for _model, tokens in crew.model.charged:
            cost += 4 * tokens.input + 0.2 * tokens.cache_read + 20 * tokens.all_output
            cost += 5 * (tokens.cache_write - tokens.cache_write_1h) + 8 * tokens.cache_write_1h
        return cost / 1e6

    if telemetry == "on":
        crew.export_telemetry()
    worker = crew.start_worker()
    crew.wait_for_state(crew.add_task(WORK), "verifying")
    assert crew.bus.chief.ok("cost")["total"]["cost_usd"] == pytest.approx(expected_cost(), abs=1e-5)

    hang = Hang()
    crew.add_task([*WORK, hang])
    hang.wait()
    worker.stop()
    total = crew.bus.chief.ok("cost")["total"]
    assert total["cost_usd"] == pytest.approx(expected_cost(), abs=1e-5)
    assert total["estimated_usd"] == 0


@only_with("codex")
def test_a_harness_that_keeps_no_session_is_counted_at_its_end(crew: Crew):
    crew.repo.commit({CONFIG_FILE: 'checks.default = "true"\n[workers.ana]\nwith = "codex"\nargs = ["--ephemeral"]'})
    crew.start_worker()
    crew.wait_for_state(crew.add_task(WORK), "verifying")

    total = crew.bus.chief.ok("cost")["total"]
    assert [{name: total[name] for name in COUNTS}] == list(crew.model.usage_by_model().values())


@only_with("claude-code")
def test_the_cost_of_a_subscription_is_an_estimate(crew: Crew):
    del crew.env["ANTHROPIC_API_KEY"]
    crew.env["CLAUDE_CODE_OAUTH_TOKEN"] = API_KEY
    crew.start_worker()
    crew.wait_for_state(crew.add_task(WORK), "verifying")

    total = crew.bus.chief.ok("cost")["total"]
    assert total["cost_usd"] > 0
    assert total["estimated_usd"] == total["cost_usd"]
