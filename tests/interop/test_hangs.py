"""An attempt that hangs is ended, one that is merely quiet is not, and the Chief can see when each was last active."""

import re
import subprocess
from datetime import UTC, datetime

from asp_client import AspClient
from scripted_crew import LOG_TIMESTAMP, ScriptedCrew
from support import PROGRAM, TIMEOUT_SECONDS

STALL_SECONDS = 3


def in_first_attempt(script):
    """Returns an agent's script whose first attempt makes a commit and a draft file, and then runs `script`.

    The second attempt needs both the commit and the draft, and adds nothing.
    """
    return f"""
        if [ $CREWBUS_ATTEMPT = 2 ]; then test -e $CREWBUS_TASK_ID.committed; test -e $CREWBUS_TASK_ID.draft; exit; fi
        touch $CREWBUS_TASK_ID.committed; git add .; git commit -m Half; touch $CREWBUS_TASK_ID.draft
        set +x
        {script}"""


def test_an_attempt_with_no_activity_is_ended_and_the_next_one_continues_its_work(bus, repo):
    crew = ScriptedCrew(bus, repo, f'stall_after = "{STALL_SECONDS}s"')
    hanging_scripts = {
        "sleeper": "sleep 600",
        "poller": "until test -e never; do sleep 0.5; done",
        "server": 'flock "$MARKS/server" python3 -m http.server --bind 127.0.0.1 0 & sleep 600',
        "stopped": "touch .git/index.lock; kill -STOP $$",
    }
    crew.start_judge()
    for name in hanging_scripts:
        crew.start_worker(name)

    task_ids = []
    for name, script in hanging_scripts.items():
        task_ids.append(crew.add_task(in_first_attempt(script), f"--to={name}"))

    for task_id in task_ids:
        task = crew.wait_for_merge(task_id, outcomes=["failed", "passed"])
        assert "stalled" in task["history"][0]["output"]
        assert "(stall_after)" in task["history"][0]["output"]
        assert task["attempts"] == 2
        assert crew.changed_files(task) == [f"{task_id}.committed", f"{task_id}.draft"]
    assert not crew.is_locked("server")


def test_an_attempt_past_its_timeout_is_ended_even_if_it_is_active(bus, repo):
    crew = ScriptedCrew(bus, repo, 'attempt_timeout = "6s"').start()
    task_id = crew.add_task(in_first_attempt("mark busy; while echo working; do sleep 0.2; done"))
    crew.wait_for_mark("busy")

    # However slow the machine, the second attempt then has time enough.
    crew.write_uncommitted_settings(crew.settings.replace("6s", "1h"))
    task = crew.wait_for_merge(task_id, outcomes=["failed", "passed"])

    assert "ran for over 6s (attempt_timeout)" in task["history"][0]["output"]
    assert crew.changed_files(task) == ["t-1.committed", "t-1.draft"]


def test_a_long_attempt_that_uses_the_processor_writes_files_or_prints_is_not_ended(bus, repo):
    repo.commit({".gitignore": "build\n"})
    crew = ScriptedCrew(bus, repo, f'stall_after = "{STALL_SECONDS}s"')
    seconds = 3 * STALL_SECONDS
    # Each script shows just one kind of activity.
    scripts = {
        "processor": f"timeout {seconds} sh -c 'while :; do :; done' || test $? = 124",
        "files": f"mkdir -p build/deep; for n in $(seq {seconds * 2}); do echo >> build/deep/out; sleep 0.5; done",
        "output": f"for n in $(seq {seconds * 2}); do printf .; sleep 0.5; done",
    }
    crew.start_judge()
    for name in scripts:
        crew.start_worker(name)

    task_ids = {}
    for name, script in scripts.items():
        task_ids[name] = crew.add_task(f"set +x; {script}; touch {name}", f"--to={name}")

    for name, task_id in task_ids.items():
        task = crew.wait_for_merge(task_id)
        assert crew.changed_files(task) == [name]


def test_status_why_and_asp_show_the_last_activity_and_logs_have_timestamps(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    observer = AspClient(bus, "watcher", "observer")
    started_at = datetime.now(UTC).replace(microsecond=0)
    task_id = crew.add_task(
        """set +x; echo thinking; mark quiet
        until test -e $MARKS/speak; do sleep 0.5; done
        echo speaking; wait_for go; touch one""",
        check="echo checked",
    )

    def last_activity():
        timestamp = observer.snapshot("ana").get("metrics", {}).get("lastActivityAt")
        return datetime.fromisoformat(timestamp) if timestamp else None

    def has_been_quiet_for(seconds):
        active_at = last_activity()
        return active_at is not None and (datetime.now(UTC) - active_at).total_seconds() > seconds

    def text_output(*arguments):
        command = [PROGRAM, "--chief", *arguments]
        return subprocess.check_output(command, env=crew.chief.env, cwd=repo.path, text=True, timeout=TIMEOUT_SECONDS)

    crew.wait_for_mark("quiet")
    # Heartbeats go on, and do not count as activity.
    crew.wait_until(lambda: has_been_quiet_for(seconds=4))
    quiet_since = last_activity()
    assert quiet_since >= started_at
    assert re.search(rf"{task_id} A task \(last active \d+s ago\)", text_output("status"))
    for subject in [task_id, "ana"]:
        assert f"ago, at {quiet_since.astimezone():%T}" in text_output("why", subject)

    crew.set_mark("speak")
    crew.wait_until(lambda: (last_activity() - quiet_since).total_seconds() >= 4)

    crew.set_mark("go")
    crew.wait_for_merge(task_id)
    crew.wait_until(lambda: not last_activity())

    logs = text_output("task", "logs", task_id)
    for word in ["thinking", "speaking", "checked"]:
        assert re.search(LOG_TIMESTAMP.pattern + word, logs)
    for process in crew.processes:
        own_lines = [line for line in process.stderr.splitlines() if re.search(r"\[(ana|judge)\]", line)]
        assert own_lines
        assert all(LOG_TIMESTAMP.match(line) for line in own_lines)
