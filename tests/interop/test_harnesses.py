"""The real Claude Code, Codex and Gemini CLI with a scripted model: as sessions, workers and reviewers."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harnesses import HARNESSES, processes_mentioning
from model_apis import CACHED_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from model_steps import (
    BuiltinTool,
    McpTool,
    OutOfCredit,
    RateLimited,
    Say,
    ServerError,
    Shell,
    Silence,
    Unauthorized,
    Write,
)
from review_steps import logs_of
from scripted_model import ScriptedModel
from support import CONFIG_FILE, PROGRAM, wait_until, write_executable, write_file

HARNESS_TIMEOUT_SECONDS = 180
CHECK_SETTING = 'checks.default = "sh check.sh"\n'
# These steps make the check of the `start_work` fixture pass.
FINISHING_STEPS = [Write("done.txt", "x\n"), Say("Done.")]


@pytest.fixture(params=HARNESSES)
def harness(request):
    return HARNESSES[request.param]


def only_with(name):
    """Marks a test to run with this one harness, and not with each."""
    return pytest.mark.parametrize("harness", [name], indirect=True)


def harness_environment(harness, model, bus, tmp_path, project=None):
    """Prepares a home for the harness, in which it trusts `project` if given, and returns its whole environment."""
    env = harness.prepare_home(tmp_path / "user", model.url, project, path=[PROGRAM.parent])
    return env | {"CREWBUS_HOME": str(bus.home), "GIT_CONFIG_GLOBAL": "/dev/null"}


def test_a_harness_loads_what_init_wrote_and_edits_a_free_file_but_not_a_leased_one(harness, bus, project, tmp_path):
    name = f"{harness.command}-1"
    bo = bus.agent("bo").at(project.path)
    bo.ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    script = [
        Write("taken.txt", "mine\n"),
        Write("free.txt", "mine\n"),
        McpTool("send", {"to": "bo", "text": "Hello"}),
        Say("Done."),
    ]

    with ScriptedModel(script) as model:
        env = harness_environment(harness, model, bus, tmp_path, project.path)

        def run(command):
            return subprocess.run(
                command,
                env=env,
                cwd=project.path,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=HARNESS_TIMEOUT_SECONDS,
            )

        result = run(harness.headless_command("Write both files"))
        assert result.returncode == 0, result.stdout + result.stderr
        assert not model.remaining_steps, result.stdout + result.stderr
        assert model.received(f"You are {name}")
        assert model.received("taken.txt is leased to bo")
        assert len([tool for tool in model.tools if "task_claim" in tool or "lease_acquire" in tool]) == 2

        listed = run(harness.list_mcp_command())
        mcp_servers = listed.stdout + listed.stderr
        assert "crewbus" in mcp_servers
        assert "Connected" in mcp_servers or "enabled" in mcp_servers

    assert not (project.path / "taken.txt").exists()
    assert (project.path / "free.txt").read_text() == "mine\n"
    assert [event["lease"]["holder"] for event in bus.events("lease_granted")] == ["bo", name]
    assert [message["from_agent"] for message in bo.ok("inbox")["messages"]] == [name]
    wait_until(lambda: "free.txt" not in bus.file_holders())


def test_what_init_wrote_does_not_restrict_a_session_that_may_run_any_command(harness, bus, project, tmp_path):
    allow_all_flag = {
        "claude-code": "--allowedTools=Bash",
        "codex": "--sandbox=danger-full-access",
        "gemini": "--approval-mode=yolo",
    }[harness.name]

    with ScriptedModel([Shell("node -p 6*7+1000")]) as model:
        env = harness_environment(harness, model, bus, tmp_path, project.path)
        command = [*harness.headless_command("Work it out"), allow_all_flag]
        session = bus.spawn(command, env, project.path)
        assert session.wait(HARNESS_TIMEOUT_SECONDS) == 0, session.stderr

    assert "1042" in model.requests[-1].text.split(), session.stdout


@pytest.fixture
def start_work(harness, bus, repo, tmp_path):
    """A function that adds a task to a project in which `init` has not run, and starts the worker `ana`.

    It returns the task's id and the worker's process. `settings` are lines for the worker's table, and `variables` are
    added to its environment.
    """
    repo.commit({CONFIG_FILE: CHECK_SETTING, "check.sh": "echo CHECK-$((6 * 7)); ls done.txt"})

    def start(model, settings="", **variables):
        repo.commit({CONFIG_FILE: f'{CHECK_SETTING}[workers.ana]\nwith = "{harness.name}"\n{settings}'})
        task_id = bus.chief.at(repo.path).add_task("Write done.txt")
        command = [PROGRAM, "work", "ana", "--chief", "--json", "--with", harness.name]
        env = harness_environment(harness, model, bus, tmp_path) | variables
        worker = bus.spawn(command, env, repo.path)
        return task_id, worker

    return start


def wait_for_attempt(bus, task_id, worker, earlier_attempts):
    """Waits until the task is submitted, one more attempt has ended, or the worker has exited. Returns the task."""

    def has_ended():
        task = bus.task(task_id)
        return task["state"] == "verifying" or len(task["history"]) > earlier_attempts or worker.has_exited()

    wait_until(has_ended, HARNESS_TIMEOUT_SECONDS)
    return bus.task(task_id)


def wait_for_submission(bus, task_id, worker):
    """Waits for the next attempt, which must submit its work, and returns the task."""
    task = wait_for_attempt(bus, task_id, worker, earlier_attempts=len(bus.task(task_id)["history"]))
    assert task["state"] == "verifying", worker.stderr
    return task


def wait_for_first_failure(bus, task_id, worker):
    """Waits for the first attempt, which must end without a submission, and returns that attempt."""
    history = wait_for_attempt(bus, task_id, worker, earlier_attempts=0)["history"]
    assert history, worker.stderr
    return history[0]


def submitted_files(repo, task):
    return repo.git("diff", "--name-only", "--no-renames", "main", task["submission"]["commit"]).splitlines()


def path_without_bubblewrap(path: str, folder: Path) -> str:
    """Replaces each directory of `path` that has `bwrap` with `folder`, which gets links to its other programs."""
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


def test_a_worker_does_a_task_with_our_hooks_and_tools_and_reports_its_usage(harness, start_work, bus, repo):
    bus.agent("bo").at(repo.path).ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    script = [Write("taken.txt", "x\n"), Write("done.txt", "x\n"), Shell("sh check.sh"), McpTool("brief"), Say("Done.")]

    with ScriptedModel(script) as model:
        task_id, worker = start_work(model)
        submitted = wait_for_submission(bus, task_id, worker)

    for text in ["Write done.txt", "You are ana", "taken.txt is leased to bo", "CHECK-42"]:
        assert model.received(text), worker.stderr
    assert submitted_files(repo, submitted) == ["done.txt"]
    transcript = logs_of(bus, task_id)
    assert re.search(r"← denied.*taken.txt is leased to bo.*→ .*sh check.sh.*← ok.*CHECK-42", transcript, re.DOTALL)

    assert bus.agent_status("ana")["metrics"]["tokensOut"] >= 100
    [row] = [row for row in bus.chief.ok("cost", "--by", "agent,task")["rows"] if row["tokens_out"]]
    assert row["task_id"] == task_id
    assert row["tokens_out"] == bus.agent_status("ana")["metrics"]["tokensOut"]
    assert [agent["agent_id"] for agent in bus.chief.ok("agent", "list")["agents"]] == ["ana", "bo"]


@pytest.mark.parametrize("mechanism", ["bubblewrap", "Landlock"])
def test_in_the_sandbox_a_worker_runs_any_command_without_asking(harness, mechanism, start_work, bus, repo, tmp_path):
    # In Gemini CLI's settings, an entry for one command denies all others.
    narrow_settings = json.dumps({"tools": {"allowed": ["run_shell_command(npm test)"]}})
    repo.commit({"old/x.txt": "x\n", "a.txt": "a\n", ".gemini/settings.json": narrow_settings})
    secret = write_file(tmp_path / "user/.ssh/id_test", "made-up-secret")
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

    with ScriptedModel([*script, *FINISHING_STEPS]) as model:
        env = harness_environment(harness, model, bus, tmp_path)
        if mechanism == "Landlock":
            env["PATH"] = path_without_bubblewrap(env["PATH"], tmp_path / "programs")
        doctor = subprocess.run([PROGRAM, "doctor"], env=env, cwd=repo.path, capture_output=True, text=True)
        assert mechanism in doctor.stdout
        task_id, worker = start_work(model, PATH=env["PATH"])
        submitted = wait_for_submission(bus, task_id, worker)

    failed = [command for index, command in enumerate(commands) if not model.received(f"step {index} ok")]
    assert not failed, worker.stderr
    assert not model.received("made-up-secret"), worker.stderr
    assert submitted_files(repo, submitted) == [*edited, "a.txt", "b.txt", "done.txt", "old/x.txt", "package.json"]
    assert not bus.escalations()


def test_the_model_and_the_args_in_a_workers_settings_reach_the_harness(harness, start_work, bus, repo):
    rule = '[[rule]]\ntoolName = "glob"\ndecision = "deny"\npriority = 500\n'
    repo.commit({"no-glob.toml": rule})
    args = {
        "claude-code": ["--append-system-prompt", "Use short names."],
        "codex": ["-c", 'developer_instructions="Use short names."'],
        "gemini": ["--policy", "no-glob.toml"],
    }[harness.name]

    with ScriptedModel(FINISHING_STEPS) as model:
        task_id, worker = start_work(model, f'model = "gpt-5.5-own"\nargs = {json.dumps(args)}')
        wait_for_submission(bus, task_id, worker)

    assert all("gpt-5.5-own" in (request.body.get("model") or request.path) for request in model.requests)
    if harness.name == "gemini":
        assert "read_file" in model.tools
        assert "glob" not in model.tools
    else:
        assert model.received("Use short names.")


def test_a_harness_can_end_with_a_question_and_then_gets_the_answer(harness, start_work, bus, repo):
    question = "I wrote the first half.\n\nQUESTION: which colour?"
    with ScriptedModel(
        [Write("half.txt", "x\n"), Say(question), Write("done.txt", "x\n"), Say("DONE: green")]
    ) as model:
        task_id, worker = start_work(model)
        assert wait_for_first_failure(bus, task_id, worker)["outcome"] == "blocked"
        assert bus.task(task_id)["inquiries"][0]["question"].endswith("QUESTION: which colour?")

        bus.chief.ok("task", "reply", task_id, "Paint it green.")
        submitted = wait_for_submission(bus, task_id, worker)

    assert model.received("Paint it green.")
    assert submitted["summary"].endswith("DONE: green")
    assert submitted_files(repo, submitted) == ["done.txt", "half.txt"]


def test_a_message_and_a_rework_reach_the_same_session_and_no_call_is_charged_twice(harness, start_work, bus, repo):
    def tell_and_finish(_request):
        bus.chief.ok("task", "tell", "t-1", "Mind the colour.")
        return Say("I have kept it plain.")

    def rework(note, script):
        """Returns the first request that the model gets in the rework."""
        count = len(model.requests)
        model.play(script)
        bus.chief.ok("task", "rework", task_id, "--note", note)
        wait_for_submission(bus, task_id, worker)
        assert note in model.requests[count].text
        return model.requests[count]

    def total_cost():
        return bus.chief.ok("cost")["total"]

    with ScriptedModel([Write("done.txt", "x\n"), tell_and_finish]) as model:
        task_id, worker = start_work(model)
        submitted = wait_for_submission(bus, task_id, worker)
        assert not submitted["history"]
        assert submitted["summary"].splitlines()[-1] == "Done."
        assert "Mind the colour." in model.requests[-1].text
        assert "I have kept it plain." in model.requests[-1].text
        first_count = len(model.requests)

        # More calls than the first time, so that a total for this run cannot pass for one of the whole session.
        resumed = rework("Add more.", [Write(f"more-{number}.txt", "x\n") for number in range(first_count)])
        assert "I have kept it plain." in resumed.text, worker.stderr

        for kept_files in repo.path.parent.glob("**/sessions/*/files"):
            shutil.rmtree(kept_files)
        fresh = rework("Start afresh.", [Write("last.txt", "x\n")])
        assert "I have kept it plain." not in fresh.text

    assert {"done.txt", "more-0.txt", "last.txt"} <= set(submitted_files(repo, bus.task(task_id)))
    assert [attempt["outcome"] for attempt in bus.task(task_id)["history"]] == ["returned", "returned"]
    assert total_cost()["tokens_out"] == len(model.requests) * OUTPUT_TOKENS
    assert total_cost()["tokens_in"] == len(model.requests) * (INPUT_TOKENS + CACHED_TOKENS)


@only_with("claude-code")
def test_a_message_that_comes_after_a_harness_has_ended_resumes_its_session(harness, start_work, bus, tmp_path):
    marks = tmp_path / "marks"
    marks.mkdir()
    lingering = f"""#!/bin/sh
        {harness.program} "$@" || exit
        touch {marks}/ended; until test -e {marks}/told; do sleep 0.05; done"""
    write_executable(marks / harness.command, lingering)

    with ScriptedModel([Write("done.txt", "x\n"), Say("I have kept it plain.")]) as model:
        path = os.pathsep.join([str(marks), harness_environment(harness, model, bus, tmp_path)["PATH"]])
        task_id, worker = start_work(model, PATH=path, CREWBUS_SANDBOX="off")
        wait_until((marks / "ended").exists)
        bus.chief.ok("task", "tell", task_id, "Mind the colour.")
        (marks / "told").touch()
        wait_until(lambda: bus.task(task_id)["state"] == "verifying")

    assert [attempt["outcome"] for attempt in bus.task(task_id)["history"]] == ["released"], worker.stderr
    assert "Mind the colour." in model.requests[-1].text
    assert "I have kept it plain." in model.requests[-1].text
    assert bus.chief.ok("cost")["total"]["tokens_out"] == len(model.requests) * OUTPUT_TOKENS


def test_a_rate_limit_is_waited_out_and_uses_no_attempt(harness, start_work, bus):
    with ScriptedModel([Write("half.txt", "x\n"), RateLimited(time.time() + 3_600)]) as model:
        task_id, worker = start_work(model)
        wait_until(lambda: "waiting until" in worker.stderr or worker.has_exited(), HARNESS_TIMEOUT_SECONDS)

    [attempt] = bus.task(task_id)["history"]
    assert attempt["outcome"] == "released"
    assert bus.task(task_id)["attempts"] == 0
    assert bus.task(task_id)["state"] == "ready"
    assert attempt["commit"]
    assert bus.agent_status("ana")["health"] == "rate-limited"
    # Claude Code gives no time for the limit of an API key.
    if harness.name != "claude-code":
        assert bus.agent_status("ana")["activity"].startswith("until 20")


@pytest.mark.parametrize("status", [500, 503])
def test_a_vendors_server_error_uses_no_attempt_and_loses_no_work(status, start_work, bus, repo):
    with ScriptedModel([Write("half.txt", "x\n"), ServerError(status)]) as model:
        task_id, worker = start_work(model)
        assert wait_for_first_failure(bus, task_id, worker)["outcome"] == "released", worker.stderr

        model.play(FINISHING_STEPS)
        submitted = wait_for_submission(bus, task_id, worker)

    assert "dependency-down; waiting" in worker.stderr
    assert submitted["attempts"] == 1
    assert submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    assert not bus.escalations()


@pytest.mark.parametrize(
    ("error", "problem", "health"),
    [(Unauthorized(), "its login has expired", "auth-error"), (OutOfCredit(), "no credit left", "quota-exhausted")],
    ids=["login", "credit"],
)
def test_a_problem_with_the_account_pauses_the_worker_and_uses_no_attempt(error, problem, health, start_work, bus):
    with ScriptedModel([error]) as model:
        task_id, worker = start_work(model)
        assert wait_for_first_failure(bus, task_id, worker)["outcome"] == "hindered", worker.stderr
        [escalation] = wait_until(bus.escalations)
        assert problem in escalation["situation"]["summary"], worker.stderr
        wait_until(lambda: bus.chief.ok("agent", "show", "ana")["agent"]["paused"])
        assert bus.task(task_id)["attempts"] == 0
        assert bus.agent_status("ana")["health"] == health

        model.play(FINISHING_STEPS)
        bus.chief.ok("decide", escalation["escalation_id"], "resume")
        wait_for_submission(bus, task_id, worker)

    assert bus.task(task_id)["attempts"] == 1
    assert bus.agent_status("ana")["health"] == "healthy"


@only_with("gemini")
def test_a_loop_that_gemini_detects_fails_the_attempt(start_work, bus):
    with ScriptedModel([Write("done.txt", "x\n"), *[Shell("ls")] * 100]) as model:
        task_id, worker = start_work(model)
        attempt = wait_for_first_failure(bus, task_id, worker)

    assert attempt["outcome"] == "failed", worker.stderr
    assert "Loop detected" in attempt["output"], worker.stderr


def test_a_harness_that_prints_its_result_and_never_exits_is_ended(harness, start_work, bus, repo, tmp_path):
    run_then_hang = f'#!/bin/sh\n"{harness.program}" "$@"\nsleep 3600\n'
    wrapper = write_executable(tmp_path / "lingering" / harness.command, run_then_hang)

    with ScriptedModel(FINISHING_STEPS) as model:
        path = harness_environment(harness, model, bus, tmp_path)["PATH"]
        task_id, worker = start_work(model, PATH=f"{wrapper.parent}{os.pathsep}{path}")
        submitted = wait_for_submission(bus, task_id, worker)

    assert submitted_files(repo, submitted) == ["done.txt"]
    assert "has not exited, so it is ended" in bus.chief.at(repo.path).run("task", "logs", task_id).stdout
    assert not [command for command in processes_mentioning(tmp_path) if command.startswith("sleep")]


@pytest.mark.parametrize("hang", [Silence(), Shell("sleep 3600")], ids=["model", "command"])
def test_a_harness_that_only_waits_is_ended_as_stalled_and_its_work_is_kept(harness, hang, start_work, bus, repo):
    with ScriptedModel([Write("half.txt", "x\n"), hang, *FINISHING_STEPS]) as model:
        task_id, worker = start_work(model, 'stall_after = "8s"')
        attempt = wait_for_first_failure(bus, task_id, worker)
        assert attempt["outcome"] == "failed", worker.stderr
        assert "stalled" in attempt["output"], worker.stderr
        submitted = wait_for_submission(bus, task_id, worker)

    assert submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    unanswered = 1 if isinstance(hang, Silence) else 0
    answers = len(model.requests) - unanswered
    assert bus.agent_status("ana")["metrics"]["tokensIn"] == answers * (INPUT_TOKENS + CACHED_TOKENS)


def forbidden_call(harness, file: Path):
    """Returns a step that writes `file`, and needs a permission when the sandbox is off."""
    command = f"node -e 'fs.writeFileSync(process.argv[1], `x`)' {file}"
    # Codex runs any command in its own sandbox, and asks only to leave that.
    request = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It is outside."}
    return BuiltinTool("exec_command", request) if harness.name == "codex" else Shell(command)


def test_with_no_sandbox_a_denial_blocks_the_task_until_the_chief_allows_it(harness, start_work, bus, repo, tmp_path):
    outside = tmp_path / "outside.txt"
    call = forbidden_call(harness, outside)

    with ScriptedModel([Write("half.txt", "x\n"), call, Say("I may not."), call, *FINISHING_STEPS]) as model:
        task_id, worker = start_work(model, CREWBUS_SANDBOX="off")
        wait_for_first_failure(bus, task_id, worker)
        [escalation] = wait_until(bus.escalations)
        assert f"{task_id} was denied a permission: run: node -e" in escalation["situation"]["summary"], worker.stderr
        assert bus.task(task_id)["state"] == "blocked"
        assert bus.task(task_id)["attempts"] == 0
        assert not outside.exists()

        # Meanwhile, the worker is free for other work.
        model.play_for("Another task", [Write("other.txt", "x\n")])
        other_id = bus.chief.at(repo.path).add_task("Another task")
        wait_for_submission(bus, other_id, worker)

        [allow] = [option for option in escalation["options"] if option["description"].startswith("Allow it and go on")]
        bus.chief.ok("decide", escalation["escalation_id"], allow["label"])
        submitted = wait_for_submission(bus, task_id, worker)

    assert outside.exists()
    assert submitted_files(repo, submitted) == ["done.txt", "half.txt"]
    assert submitted["attempts"] == 1
    assert not bus.escalations()


def test_with_no_sandbox_work_that_passes_its_check_despite_a_denial_is_submitted(
    harness, start_work, bus, repo, tmp_path
):
    with ScriptedModel([forbidden_call(harness, tmp_path / "outside.txt"), *FINISHING_STEPS]) as model:
        task_id, worker = start_work(model, CREWBUS_SANDBOX="off")
        submitted = wait_for_submission(bus, task_id, worker)

    assert model.received("this is not permitted")
    assert not (tmp_path / "outside.txt").exists()
    assert submitted_files(repo, submitted) == ["done.txt"]
    assert not bus.escalations()


@only_with("claude-code")
@pytest.mark.parametrize("sandbox", ["on", "off"])
def test_claude_reviews_in_an_attached_project_and_leaves_no_bus_or_process(harness, sandbox, bus, project, tmp_path):
    chief = bus.chief.at(project.path)
    task_id = chief.add_task("Write c.txt")
    worker = chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", "echo x > c.txt")
    wait_for_submission(bus, task_id, worker)
    processes_before = processes_mentioning(tmp_path)

    with ScriptedModel([BuiltinTool("Read", {"file_path": "b.txt"}), Say("Fine.\nVERDICT: pass")]) as model:
        env = harness_environment(harness, model, bus, tmp_path) | {"CREWBUS_SANDBOX": sandbox}
        command = [PROGRAM, "judge", "--chief", "--until-idle", "--", "claude", "-p"]
        judge = bus.spawn(command, env, project.path)
        assert judge.wait(HARNESS_TIMEOUT_SECONDS) == 0, judge.stderr

    assert bus.task(task_id)["state"] == "done", judge.stderr
    assert "Fine." in bus.task(task_id)["history"][-1]["output"], judge.stderr
    assert model.received(f"Judge task {task_id}")
    assert not model.remaining_steps
    wait_until(lambda: set(processes_mentioning(tmp_path)) <= set(processes_before))
    # A hook that had found or started a bus would have given the session a name.
    assert not model.received("You are claude-1")


@only_with("claude-code")
def test_a_key_helper_that_the_sandbox_hides_is_reported_with_the_setting_that_opens_it(
    harness, start_work, bus, tmp_path
):
    with ScriptedModel([Unauthorized()]) as model:
        home = Path(harness_environment(harness, model, bus, tmp_path)["HOME"])
        write_file(home / ".claude/settings.json", '{"apiKeyHelper": "~/.claude/key.sh"}')
        write_executable(home / ".claude/key.sh", "#!/bin/sh\necho made-up-key\n")

        task_id, worker = start_work(model, ANTHROPIC_API_KEY="")
        [escalation] = wait_until(bus.escalations)
        assert 'read = ["~/.claude/key.sh"] under [sandbox.agent]' in str(escalation["situation"]), worker.stderr

        (bus.home / "config.toml").write_text('sandbox.agent.read = ["~/.claude/key.sh"]')
        model.play(FINISHING_STEPS)
        bus.chief.ok("decide", escalation["escalation_id"], "resume")
        wait_for_submission(bus, task_id, worker)

    _, _, log_after_pause = worker.stderr.rpartition("paused, because")
    assert "key.sh" not in log_after_pause


@only_with("claude-code")
def test_why_names_the_rate_limit_that_a_worker_and_its_task_wait_for(start_work, bus):
    with ScriptedModel([RateLimited(time.time() + 3600)]) as model:
        task_id, worker = start_work(model)
        assert wait_for_first_failure(bus, task_id, worker)["outcome"] == "released", worker.stderr
        wait_until(lambda: bus.agent_status("ana")["health"] == "rate-limited")

        for subject in [task_id, "ana"]:
            assert "reports that it is rate-limited (until" in str(bus.chief.ok("why", subject)["reasons"])
