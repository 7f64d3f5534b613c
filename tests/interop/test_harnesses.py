"""The real Claude Code, Codex and Gemini CLI, with a scripted model."""

import subprocess
import time

import pytest

from harnesses import HARNESSES
from model import Model, RateLimited, Say, Shell, Tool, Unauthorized, Write
from support import PROGRAM, TARGET, Process, until

PATIENCE = 180
pytestmark = pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)


def environment(harness, model, bus, project, tmp_path):
    env = harness.setup(tmp_path / "user", model.url, project, path=[PROGRAM.parent])
    return env | {"CREWBUS_HOME": str(bus.home), "GIT_CONFIG_GLOBAL": "/dev/null"}


def test_it_accepts_what_init_wrote_and_edits_a_free_file_but_not_a_leased_one(harness, bus, project, tmp_path):
    bo, name = bus.agent("bo").at(project.path), f"{harness.command}-1"
    bo.ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    script = [Write("taken.txt", "mine\n"), Write("free.txt", "mine\n"), Tool("send", {"to": "bo", "text": "Hello"})]
    with Model([*script, Say("Done.")]) as model:
        options = {"env": environment(harness, model, bus, project.path, tmp_path), "cwd": project.path}
        options |= {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run(harness.headless("Write both files"), **options)
        assert done.returncode == 0 and not model.remaining, done.stdout + done.stderr
        assert model.told(f"You are {name}") and model.told("taken.txt is leased to bo")
        assert sum("task_claim" in tool or "lease_acquire" in tool for tool in model.tools) == 2
        listed = subprocess.run(harness.list_mcp(), **options)
    assert "crewbus" in (said := listed.stdout + listed.stderr) and ("Connected" in said or "enabled" in said)
    assert not (project.path / "taken.txt").exists() and (project.path / "free.txt").read_text() == "mine\n"
    assert [event["lease"]["holder"] for event in bus.events("lease_granted")] == ["bo", name]
    assert [message["from_agent"] for message in bo.ok("inbox")["messages"]] == [name]
    until(lambda: "free.txt" not in bus.holders())


@pytest.fixture
def work(harness, bus, repo, tmp_path):
    """Adds a task to a project that `init` has never seen, and starts a worker on it."""
    repo.commit(
        {".crewbus/config.toml": 'checks.default = "sh check.sh"', "check.sh": "echo CHECK-$((6 * 7)); ls done.txt"}
    )

    def start(model):
        task = bus.chief.at(repo.path).ok("task", "add", "Write done.txt")["task"]["id"]
        command = [PROGRAM, "work", "ana", "--chief", "--json", "--with", harness.name]
        env = environment(harness, model, bus, None, tmp_path) | {"CLAUDE_CODE_MAX_RETRIES": "1"}
        bus.processes.append(worker := Process(command, env, repo.path, bus.logs))
        return task, worker

    return start


def test_a_worker_does_a_task_under_the_profile_and_reports_its_usage(harness, work, bus, repo):
    bus.agent("bo").at(repo.path).ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    script = [Write("taken.txt", "x\n"), Write("done.txt", "x\n"), Shell("sh check.sh"), Tool("brief"), Say("Done.")]
    with Model(script) as model:
        task, worker = work(model)
        until(lambda: bus.task(task)["state"] == "verifying" or bus.task(task)["history"], PATIENCE)
        assert bus.task(task)["state"] == "verifying", worker.stderr
        assert all(map(model.told, ("Write done.txt", "You are ana", "taken.txt is leased to bo", "CHECK-42"))), (
            worker.stderr
        )
    assert repo.git("show", "--name-only", "--format=", bus.task(task)["submission"]["commit"]) == "done.txt"
    assert bus.snapshot("ana")["metrics"]["tokensOut"] >= 100
    [row] = [row for row in bus.chief.ok("cost", "--by", "agent,task")["rows"] if row["tokens_out"]]
    assert (row["task_id"], row["tokens_out"]) == (task, bus.snapshot("ana")["metrics"]["tokensOut"])
    assert [agent["agent_id"] for agent in bus.chief.ok("agent", "list")["agents"]] == ["ana", "bo"]


def test_row_16_a_rate_limit_is_waited_out_and_uses_no_attempt(harness, work, bus):
    with Model([Write("half.txt", "x\n"), RateLimited(time.time() + 3_600)]) as model:
        task, worker = work(model)
        until(lambda: "waiting until" in worker.stderr or worker.popen.poll() is not None, PATIENCE)
    [attempt] = bus.task(task)["history"]
    assert (attempt["outcome"], bus.task(task)["attempts"], bus.task(task)["state"]) == ("released", 0, "ready")
    assert attempt["commit"] and bus.snapshot("ana")["health"] == "rate-limited"
    # Claude Code gives no time for the limit of an API key.
    assert harness.name == "claude-code" or bus.snapshot("ana")["activity"].startswith("until 20")


def test_an_expired_login_pauses_the_worker_and_uses_no_attempt(harness, work, bus):
    with Model([Unauthorized()]) as model:
        task, worker = work(model)
        [question] = until(bus.questions, PATIENCE)
        assert "its login has expired" in question["situation"]["summary"], worker.stderr
        until(lambda: bus.chief.ok("agent", "show", "ana")["agent"]["paused"])
        assert (bus.task(task)["attempts"], bus.snapshot("ana")["health"]) == (0, "auth-error")
        model.play([Write("done.txt", "x\n"), Say("Done.")])
        bus.chief.ok("decide", question["escalation_id"], "resume")
        until(lambda: bus.task(task)["state"] == "verifying", PATIENCE)
    assert (bus.task(task)["attempts"], bus.snapshot("ana")["health"]) == (1, "healthy")


def test_a_denied_permission_pauses_the_worker_unless_the_check_passes_all_the_same(harness, work, bus):
    # Codex runs any command, inside its sandbox.
    forbidden = Write(str(TARGET / "tmp/outside.txt"), "x") if harness.name == "codex" else Shell("node -e 1")
    with Model([forbidden, Say("I may not.")]) as model:
        task, worker = work(model)
        until(lambda: bus.questions() or bus.task(task)["state"] == "verifying", PATIENCE)
        [question] = bus.questions()
        assert "denied a permission" in question["situation"]["summary"], worker.stderr
        assert (bus.task(task)["attempts"], bus.task(task)["history"][0]["outcome"]) == (0, "hindered")
        model.play([forbidden, Write("done.txt", "x\n"), Say("I found another way.")])
        bus.chief.ok("decide", question["escalation_id"], "resume")
        until(lambda: bus.task(task)["state"] == "verifying", PATIENCE)
