"""The real Claude Code, Codex and Gemini CLI, with a scripted model."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from harnesses import HARNESSES, processes_mentioning
from model import (
    CACHED_TOKENS,
    INPUT_TOKENS,
    Builtin,
    Model,
    OutOfCredit,
    RateLimited,
    Say,
    ServerError,
    Shell,
    Silence,
    Tool,
    Unauthorized,
    Write,
)
from support import PROGRAM, Process, until

PATIENCE = 180
CONFIG = 'checks.default = "sh check.sh"\n'
FINISH = [Write("done.txt", "x\n"), Say("Done.")]


@pytest.fixture(params=HARNESSES)
def harness(request):
    return HARNESSES[request.param]


def only(name):
    return pytest.mark.parametrize("harness", [name], indirect=True)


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


def test_what_init_wrote_takes_no_command_from_a_session_that_may_run_them_all(harness, bus, project, tmp_path):
    flag = {
        "claude-code": "--allowedTools=Bash",
        "codex": "--sandbox=danger-full-access",
        "gemini": "--approval-mode=yolo",
    }[harness.name]
    with Model([Shell("node -p 6*7+1000")]) as model:
        env = environment(harness, model, bus, project.path, tmp_path)
        command = [*harness.headless("Work it out"), flag]
        bus.processes.append(session := Process(command, env, project.path, bus.logs))
        assert session.popen.wait(PATIENCE) == 0, session.stderr
    assert "1042" in model.requests[-1].text.split(), session.stdout


@pytest.fixture
def work(harness, bus, repo, tmp_path):
    """Adds a task to a project that `init` has never seen, and starts a worker on it.

    `settings` are lines for the worker's table, and `variables` are added to its environment.
    """
    repo.commit({".crewbus/config.toml": CONFIG, "check.sh": "echo CHECK-$((6 * 7)); ls done.txt"})

    def start(model, settings="", **variables):
        repo.commit({".crewbus/config.toml": f'{CONFIG}[workers.ana]\nwith = "{harness.name}"\n{settings}'})
        task = bus.chief.at(repo.path).ok("task", "add", "Write done.txt")["task"]["id"]
        command = [PROGRAM, "work", "ana", "--chief", "--json", "--with", harness.name]
        env = environment(harness, model, bus, None, tmp_path) | variables
        bus.processes.append(worker := Process(command, env, repo.path, bus.logs))
        return task, worker

    return start


def wait_for_ending(bus, task, worker, earlier):
    """Gives the task once it is submitted, or has more attempts behind it than the `earlier` ones."""

    def has_ended():
        now = bus.task(task)
        return now["state"] == "verifying" or len(now["history"]) > earlier or worker.popen.poll() is not None

    until(has_ended, PATIENCE)
    return bus.task(task)


def wait_for_submission(bus, task, worker):
    ended = wait_for_ending(bus, task, worker, earlier=len(bus.task(task)["history"]))
    assert ended["state"] == "verifying", worker.stderr
    return ended


def first_ending(bus, task, worker):
    history = wait_for_ending(bus, task, worker, earlier=0)["history"]
    assert history, worker.stderr
    return history[0]


def submitted_files(repo, task):
    return repo.git("diff", "--name-only", "--no-renames", "main", task["submission"]["commit"]).splitlines()


def path_without_bubblewrap(path: str, folder: Path) -> str:
    """Each folder of `path` that has `bwrap` is replaced by links to its other programs."""
    folder.mkdir()
    entries = []
    for entry in map(Path, path.split(os.pathsep)):
        if not (entry / "bwrap").exists():
            entries.append(entry)
            continue
        entries.append(folder)
        for program in entry.iterdir():
            if program.name != "bwrap" and not (folder / program.name).is_symlink():
                (folder / program.name).symlink_to(program)
    return os.pathsep.join(map(str, dict.fromkeys(entries)))


def test_a_worker_does_a_task_under_the_profile_and_reports_its_usage(harness, work, bus, repo):
    bus.agent("bo").at(repo.path).ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    script = [Write("taken.txt", "x\n"), Write("done.txt", "x\n"), Shell("sh check.sh"), Tool("brief"), Say("Done.")]
    with Model(script) as model:
        task, worker = work(model)
        submitted = wait_for_submission(bus, task, worker)
    for text in "Write done.txt", "You are ana", "taken.txt is leased to bo", "CHECK-42":
        assert model.told(text), worker.stderr
    assert submitted_files(repo, submitted) == ["done.txt"]
    assert bus.snapshot("ana")["metrics"]["tokensOut"] >= 100
    [row] = [row for row in bus.chief.ok("cost", "--by", "agent,task")["rows"] if row["tokens_out"]]
    assert (row["task_id"], row["tokens_out"]) == (task, bus.snapshot("ana")["metrics"]["tokensOut"])
    assert [agent["agent_id"] for agent in bus.chief.ok("agent", "list")["agents"]] == ["ana", "bo"]


@pytest.mark.parametrize("mechanism", ["bubblewrap", "Landlock"])
def test_in_the_sandbox_a_worker_runs_any_command_without_asking(harness, mechanism, work, bus, repo, tmp_path):
    # In Gemini CLI's settings, an entry for one command denies all others.
    narrow = json.dumps({"tools": {"allowed": ["run_shell_command(npm test)"]}})
    repo.commit({"old/x.txt": "x\n", "a.txt": "a\n", ".gemini/settings.json": narrow})
    secret = tmp_path / "user/.ssh/id_test"
    secret.parent.mkdir(parents=True)
    secret.write_text("made-up-secret")
    serve = "import socket; socket.create_server(('127.0.0.1', 0))"
    commands = [
        'DIR=old; rm -rf "$DIR"/*',
        "git mv a.txt b.txt && git stash && git stash pop && git commit -qam $(echo Rename)",
        f'MODE=x python3 -c "{serve}" > "$TMPDIR/log" 2>&1',
        "node -p 1 | sh -c 'cat > package.json' && chmod 755 package.json",
        "mkdir -p ~/.cache/tool && touch ~/.cache/tool/x",
        "crewbus status > /dev/null",
        f"! cat {secret}",
    ]
    edited = [".husky/pre-commit", ".npmrc", ".vscode/settings.json"]
    script = [Shell(f"{command} && printf 'step %s ok' {index}") for index, command in enumerate(commands)]
    script += [Write(name, "# x\n") for name in edited]
    with Model([*script, *FINISH]) as model:
        env = environment(harness, model, bus, None, tmp_path)
        if mechanism == "Landlock":
            env["PATH"] = path_without_bubblewrap(env["PATH"], tmp_path / "programs")
        assert (
            mechanism
            in subprocess.run([PROGRAM, "doctor"], env=env, cwd=repo.path, capture_output=True).stdout.decode()
        )
        task, worker = work(model, PATH=env["PATH"])
        submitted = wait_for_submission(bus, task, worker)
    failed = [command for index, command in enumerate(commands) if not model.told(f"step {index} ok")]
    assert not failed and not model.told("made-up-secret"), worker.stderr
    assert submitted_files(repo, submitted) == [*edited, "a.txt", "b.txt", "done.txt", "old/x.txt", "package.json"]
    assert not bus.questions()


def test_the_model_and_the_args_of_a_worker_s_table_reach_the_harness(harness, work, bus, repo):
    rule = '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 500\n'
    repo.commit({"no-glob.toml": rule})
    args = {
        "claude-code": ["--append-system-prompt", "Use short names."],
        "codex": ["-c", 'developer_instructions="Use short names."'],
        "gemini": ["--policy", "no-glob.toml"],
    }[harness.name]
    with Model(FINISH) as model:
        task, worker = work(model, f'model = "gpt-5.5-own"\nargs = {json.dumps(args)}')
        wait_for_submission(bus, task, worker)
    assert all("gpt-5.5-own" in (request.body.get("model") or request.path) for request in model.requests)
    if harness.name == "gemini":
        assert "read_file" in model.tools and "glob" not in model.tools
    else:
        assert model.told("Use short names.")


def test_row_16_a_rate_limit_is_waited_out_and_uses_no_attempt(harness, work, bus):
    with Model([Write("half.txt", "x\n"), RateLimited(time.time() + 3_600)]) as model:
        task, worker = work(model)
        until(lambda: "waiting until" in worker.stderr or worker.popen.poll() is not None, PATIENCE)
    [attempt] = bus.task(task)["history"]
    assert (attempt["outcome"], bus.task(task)["attempts"], bus.task(task)["state"]) == ("released", 0, "ready")
    assert attempt["commit"] and bus.snapshot("ana")["health"] == "rate-limited"
    # Claude Code gives no time for the limit of an API key.
    assert harness.name == "claude-code" or bus.snapshot("ana")["activity"].startswith("until 20")


@pytest.mark.parametrize("status", [500, 503])
def test_a_vendor_s_server_error_uses_no_attempt_and_loses_no_work(status, work, bus, repo):
    with Model([Write("half.txt", "x\n"), ServerError(status)]) as model:
        task, worker = work(model)
        assert first_ending(bus, task, worker)["outcome"] == "released", worker.stderr
        model.play(FINISH)
        submitted = wait_for_submission(bus, task, worker)
    assert "dependency-down; waiting" in worker.stderr
    assert submitted["attempts"] == 1 and submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    assert not bus.questions()


@pytest.mark.parametrize(
    ("error", "problem", "health"),
    [(Unauthorized(), "its login has expired", "auth-error"), (OutOfCredit(), "no credit left", "quota-exhausted")],
    ids=["login", "credit"],
)
def test_a_problem_with_the_account_pauses_the_worker_and_uses_no_attempt(error, problem, health, work, bus):
    with Model([error]) as model:
        task, worker = work(model)
        assert first_ending(bus, task, worker)["outcome"] == "hindered", worker.stderr
        [question] = until(bus.questions)
        assert problem in question["situation"]["summary"], worker.stderr
        until(lambda: bus.chief.ok("agent", "show", "ana")["agent"]["paused"])
        assert (bus.task(task)["attempts"], bus.snapshot("ana")["health"]) == (0, health)
        model.play(FINISH)
        bus.chief.ok("decide", question["escalation_id"], "resume")
        wait_for_submission(bus, task, worker)
    assert (bus.task(task)["attempts"], bus.snapshot("ana")["health"]) == (1, "healthy")


@only("gemini")
def test_a_loop_that_gemini_detects_fails_the_attempt(work, bus):
    with Model([Write("done.txt", "x\n"), *[Shell("ls")] * 100]) as model:
        task, worker = work(model)
        attempt = first_ending(bus, task, worker)
    assert attempt["outcome"] == "failed" and "Loop detected" in attempt["output"], worker.stderr


def test_row_22_a_harness_that_gives_its_result_and_never_exits_is_ended(harness, work, bus, repo, tmp_path):
    wrapper = tmp_path / "lingering" / harness.command
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\n"{harness.program}" "$@"\nsleep 3600\n')
    wrapper.chmod(0o755)
    with Model(FINISH) as model:
        path = environment(harness, model, bus, None, tmp_path)["PATH"]
        task, worker = work(model, PATH=f"{wrapper.parent}{os.pathsep}{path}")
        submitted = wait_for_submission(bus, task, worker)
    assert submitted_files(repo, submitted) == ["done.txt"]
    assert "has not exited, so it is ended" in bus.chief.at(repo.path).run("task", "logs", task).stdout
    assert not [command for command in processes_mentioning(tmp_path) if command.startswith("sleep")]


@pytest.mark.parametrize("hang", [Silence(), Shell("sleep 3600")], ids=["model", "command"])
def test_a_harness_that_only_waits_is_stalled_and_its_work_is_kept(harness, hang, work, bus, repo):
    with Model([Write("half.txt", "x\n"), hang, *FINISH]) as model:
        task, worker = work(model, 'stall_after = "8s"')
        attempt = first_ending(bus, task, worker)
        assert attempt["outcome"] == "failed" and "stalled" in attempt["output"], worker.stderr
        submitted = wait_for_submission(bus, task, worker)
    assert submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    # The others report their usage only at the end.
    if harness.name == "claude-code":
        answers = len(model.requests) - isinstance(hang, Silence)
        assert bus.snapshot("ana")["metrics"]["tokensIn"] == answers * (INPUT_TOKENS + CACHED_TOKENS)


def forbidden_call(harness, file: Path):
    """A call that writes `file`, and needs a permission when the sandbox is off."""
    command = f"node -e 'fs.writeFileSync(process.argv[1], `x`)' {file}"
    # Codex runs any command in its own sandbox, and asks only to leave that.
    escalation = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It is outside."}
    return Builtin("exec_command", escalation) if harness.name == "codex" else Shell(command)


def test_with_no_sandbox_a_denial_sets_the_task_aside_until_the_chief_allows_it(harness, work, bus, repo, tmp_path):
    outside = tmp_path / "outside.txt"
    call = forbidden_call(harness, outside)
    with Model([Write("half.txt", "x\n"), call, Say("I may not."), call, *FINISH]) as model:
        task, worker = work(model, CREWBUS_SANDBOX="off")
        first_ending(bus, task, worker)
        [question] = until(bus.questions)
        assert f"{task} was denied a permission: run: node -e" in question["situation"]["summary"], worker.stderr
        assert (bus.task(task)["state"], bus.task(task)["attempts"]) == ("blocked", 0) and not outside.exists()

        model.play_for("Another task", [Write("other.txt", "x\n")])
        other = bus.chief.at(repo.path).ok("task", "add", "Another task")["task"]["id"]
        wait_for_submission(bus, other, worker)

        [allow] = [option for option in question["options"] if option["description"].startswith("Allow it and go on")]
        bus.chief.ok("decide", question["escalation_id"], allow["label"])
        submitted = wait_for_submission(bus, task, worker)
    assert outside.exists() and submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    assert submitted["attempts"] == 1 and not bus.questions()


def test_with_no_sandbox_work_that_passes_its_check_despite_a_denial_is_submitted(harness, work, bus, repo, tmp_path):
    with Model([forbidden_call(harness, tmp_path / "outside.txt"), *FINISH]) as model:
        task, worker = work(model, CREWBUS_SANDBOX="off")
        submitted = wait_for_submission(bus, task, worker)
    assert model.told("this is not permitted") and not (tmp_path / "outside.txt").exists()
    assert submitted_files(repo, submitted) == ["done.txt"] and not bus.questions()


@only("claude-code")
@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_claude_reviews_in_an_attached_project_and_leaves_no_bus_or_process(harness, sandbox, bus, project, tmp_path):
    chief = bus.chief.at(project.path)
    task = chief.ok("task", "add", "Write c.txt")["task"]["id"]
    worker = chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", "echo x > c.txt")
    wait_for_submission(bus, task, worker)
    before = processes_mentioning(tmp_path)
    with Model([Builtin("Read", {"file_path": "b.txt"}), Say("Fine.\nVERDICT: pass")]) as model:
        env = environment(harness, model, bus, None, tmp_path) | {"CREWBUS_SANDBOX": sandbox}
        command = [PROGRAM, "judge", "--chief", "--until-idle", "--", "claude", "-p"]
        bus.processes.append(judge := Process(command, env, project.path, bus.logs))
        assert judge.popen.wait(PATIENCE) == 0, judge.stderr
    assert bus.task(task)["state"] == "done" and "Fine." in bus.task(task)["history"][-1]["output"], judge.stderr
    assert model.told(f"Judge task {task}") and not model.remaining
    until(lambda: set(processes_mentioning(tmp_path)) <= set(before))
    # A hook that had found or started a bus would have given the session a name.
    assert not model.told("You are claude-1")


@only("claude-code")
def test_a_key_helper_that_the_sandbox_hides_is_named_with_its_cure(harness, work, bus, tmp_path):
    with Model([Unauthorized()]) as model:
        home = Path(environment(harness, model, bus, None, tmp_path)["HOME"])
        (home / ".claude").mkdir(exist_ok=True)
        (home / ".claude/settings.json").write_text('{"apiKeyHelper": "~/.claude/key.sh"}')
        (home / ".claude/key.sh").write_text("#!/bin/sh\necho made-up-key\n")
        (home / ".claude/key.sh").chmod(0o755)
        task, worker = work(model, ANTHROPIC_API_KEY="")
        [question] = until(bus.questions)
        assert 'read = ["~/.claude/key.sh"] under [sandbox.agent]' in str(question["situation"]), worker.stderr
        (bus.home / "config.toml").write_text('sandbox.agent.read = ["~/.claude/key.sh"]')
        model.play(FINISH)
        bus.chief.ok("decide", question["escalation_id"], "resume")
        wait_for_submission(bus, task, worker)
    assert worker.stderr.rpartition("paused, because")[2].count("key.sh") == 0


@only("claude-code")
def test_why_names_the_limit_that_a_worker_and_its_task_wait_for(work, bus):
    with Model([RateLimited(time.time() + 3600)]) as model:
        task, worker = work(model)
        assert first_ending(bus, task, worker)["outcome"] == "released", worker.stderr
        until(lambda: bus.snapshot("ana")["health"] == "rate-limited")
        for subject in task, "ana":
            assert "reports that it is rate-limited (until" in str(bus.chief.ok("why", subject)["reasons"])
