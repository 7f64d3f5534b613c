"""No silent hang, and settings that change while the crew runs."""

import json
import re
import subprocess
from datetime import UTC, datetime

import pytest

from asp import Client
from scripted_crew import SETTINGS, ScriptedCrew, outcomes
from support import PATIENCE, PROGRAM

STALL_SECONDS = 3
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\S* ")


def write_settings(repo, text):
    """Changes them in the owner's tree, in one step."""
    (repo.path / "draft").write_text(text)
    (repo.path / "draft").replace(repo.path / SETTINGS)


def first_attempt(script):
    """Leaves a commit and a draft, and runs the script. The second attempt needs both, and adds nothing."""
    return f"""
        if [ $CREWBUS_ATTEMPT = 2 ]; then test -e $CREWBUS_TASK_ID.committed; test -e $CREWBUS_TASK_ID.draft; exit; fi
        touch $CREWBUS_TASK_ID.committed; git add .; git commit -m Half; touch $CREWBUS_TASK_ID.draft
        set +x
        {script}"""


def test_an_attempt_with_no_sign_of_life_is_ended_and_the_next_goes_on_with_its_work(bus, repo):
    crew = ScriptedCrew(bus, repo, f'stall_after = "{STALL_SECONDS}s"')
    hangs = {
        "sleeper": "sleep 600",
        "poller": "until test -e never; do sleep 0.5; done",
        "server": 'flock "$MARKS/server" python3 -m http.server --bind 127.0.0.1 0 & sleep 600',
        "stopped": "touch .git/index.lock; kill -STOP $$",
    }
    crew.judge()
    for name in hangs:
        crew.work(name)
    ids = [crew.add(first_attempt(script), f"--to={name}") for name, script in hangs.items()]
    for id in ids:
        task = crew.finish(id, "failed", "passed")
        assert "stalled" in task["history"][0]["output"]
        assert "(stall_after)" in task["history"][0]["output"]
        assert task["attempts"] == 2
        assert crew.changes(task) == [f"{id}.committed", f"{id}.draft"]
    assert not crew.is_locked("server")


def test_an_attempt_past_its_timeout_is_ended_however_lively(bus, repo):
    crew = ScriptedCrew(bus, repo, 'attempt_timeout = "6s"').start()
    id = crew.add(first_attempt("mark busy; while echo working; do sleep 0.2; done"))
    crew.wait_for("busy")
    # However slow the machine, the second attempt then has time enough.
    write_settings(repo, crew.settings.replace("6s", "1h"))
    task = crew.finish(id, "failed", "passed")
    assert "ran for over 6s (attempt_timeout)" in task["history"][0]["output"]
    assert crew.changes(task) == ["t-1.committed", "t-1.draft"]


def test_a_long_quiet_build_is_not_ended(bus, repo):
    repo.commit({".gitignore": "build\n"})
    crew = ScriptedCrew(bus, repo, f'stall_after = "{STALL_SECONDS}s"')
    seconds = 3 * STALL_SECONDS
    signs = {
        "processor": f"timeout {seconds} sh -c 'while :; do :; done' || test $? = 124",
        "files": f"mkdir -p build/deep; for n in $(seq {seconds * 2}); do echo >> build/deep/out; sleep 0.5; done",
        "output": f"for n in $(seq {seconds * 2}); do printf .; sleep 0.5; done",
    }
    crew.judge()
    for name in signs:
        crew.work(name)
    ids = [crew.add(f"set +x; {script}; touch {name}", f"--to={name}") for name, script in signs.items()]
    for id, name in zip(ids, signs, strict=True):
        assert crew.changes(crew.finish(id)) == [name]


def test_status_why_and_asp_show_the_last_activity_and_logs_have_timestamps(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    observer = Client(bus, "watcher", "observer")
    began = datetime.now(UTC).replace(microsecond=0)
    id = crew.add(
        """set +x; echo thinking; mark quiet
        until test -e $MARKS/speak; do sleep 0.5; done
        echo speaking; wait_for go; touch one""",
        check="echo checked",
    )

    def last_activity():
        at = observer.request("/v1/agents/ana").json.get("metrics", {}).get("lastActivityAt")
        return at and datetime.fromisoformat(at)

    def text(*arguments):
        command = [PROGRAM, "--chief", *arguments]
        return subprocess.check_output(command, env=crew.chief.env, cwd=repo.path, text=True, timeout=PATIENCE)

    crew.wait_for("quiet")
    # Heartbeats go on, and do not count as activity.
    crew.until(lambda: (at := last_activity()) and (datetime.now(UTC) - at).total_seconds() > 4)
    quiet_since = last_activity()
    assert quiet_since >= began
    assert re.search(rf"{id} A task \(last active \d+s ago\)", text("status"))
    for subject in id, "ana":
        assert f"ago, at {quiet_since.astimezone():%T}" in text("why", subject)
    crew.mark("speak")
    crew.until(lambda: (last_activity() - quiet_since).total_seconds() >= 4)
    crew.mark("go")
    crew.finish(id)
    crew.until(lambda: not last_activity())

    logs = text("task", "logs", id)
    for word in "thinking", "speaking", "checked":
        assert re.search(TIMESTAMP.pattern + word, logs)
    for member in crew.members:
        own_lines = [line for line in member.stderr.splitlines() if re.search(r"\[(ana|judge)\]", line)]
        assert own_lines
        assert all(TIMESTAMP.match(line) for line in own_lines)


def worker_entry(name, command, more=""):
    return f"[workers.{name}]\ncommand = {json.dumps(command)}\n{more}\n"


@pytest.fixture
def supervised(bus, repo):
    """A crew that `crewbus start` runs, with the worker `ana`."""
    crew = ScriptedCrew(bus, repo)
    (repo.path / SETTINGS).write_text(crew.settings + worker_entry("ana", f"WORD=first; {crew.command}"))
    crew.chief.ok("start")
    yield crew
    crew.chief.ok("stop")


def test_a_change_of_settings_takes_effect_at_the_next_attempt_with_no_restart(supervised, bus, repo):
    crew = supervised
    run = bus.snapshot("ana")["run"]

    def set_workers(*entries):
        write_settings(repo, crew.settings + "".join(entries))

    under_way = crew.add("mark busy; wait_for go; echo $WORD > one")
    crew.wait_for("busy")
    set_workers(worker_entry("ana", f"WORD=second; {crew.command}", f'stall_after = "{STALL_SECONDS}s"'))
    crew.mark("go")
    crew.finish(under_way)
    stalled = crew.run("echo $WORD > two; test $CREWBUS_ATTEMPT = 2 || sleep 600", "failed", "passed")
    assert "(stall_after)" in stalled["history"][0]["output"]
    assert [crew.merged("one"), crew.merged("two")] == ["first", "second"]

    ana = worker_entry("ana", f"WORD=third; {crew.command}")
    bo = worker_entry("bo", f"WORD=bo; {crew.command}")
    set_workers(ana, bo)
    crew.until(lambda: bus.snapshot("bo"))
    last = crew.add("mark last; wait_for leave; echo $WORD > three", "--to=ana")
    crew.wait_for("last")
    assert bus.snapshot("ana")["run"] == run
    set_workers(bo)
    log = f"{crew.chief.ok('start')['logs']}/crew.supervisor.log"
    crew.until(lambda: "ana is told to finish" in (repo.path / log).read_text())
    crew.mark("leave")
    crew.finish(last)
    crew.until(lambda: bus.snapshot("ana")["lifecycle"] not in ("idle", "busy"))
    crew.run("echo $WORD > four")
    assert [crew.merged("three"), crew.merged("four")] == ["third", "bo"]
    assert all(TIMESTAMP.match(line) for line in (repo.path / log).read_text().splitlines())


def test_a_supervised_crew_keeps_its_settings_while_they_have_a_mistake(supervised, bus, repo):
    crew = supervised
    runs = [bus.snapshot(name)["run"] for name in ("ana", "judge")]
    log = repo.path / crew.chief.ok("start")["logs"] / "crew.supervisor.log"
    mistakes = {"[workers.": "line", worker_entry("ana", "true", "stall_after = 'soon'"): "a number and a unit"}
    for n, (mistake, said) in enumerate(mistakes.items()):
        write_settings(repo, crew.settings + mistake)
        crew.until(lambda said=said: said in log.read_text())
        assert any(said in warning for warning in crew.chief.ok("status")["warnings"])
        crew.run(f"echo $WORD > file-{n}")
        assert crew.merged(f"file-{n}") == "first"
    assert [bus.snapshot(name)["run"] for name in ("ana", "judge")] == runs


def test_a_mistake_in_the_settings_does_not_stop_a_worker_and_a_judge_that_were_started_by_hand(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run("touch one")
    write_settings(repo, "[workers.")
    crew.run("touch two")
    assert "it keeps its earlier settings" in crew.members[0].stderr

    # Checks and the sandbox count as they are committed, so the crew has to wait for this one to be mended.
    repo.commit({SETTINGS: "[workers."})
    id = crew.add("touch three")
    for name in "ana", "judge":
        crew.until(lambda name=name: bus.snapshot(name)["health"] == "degraded")
        assert SETTINGS in bus.snapshot(name)["activity"]
    repo.commit({SETTINGS: crew.settings})
    crew.until(lambda: bus.task(id)["state"] == "done")
    assert outcomes(bus.task(id)) == ["released", "passed"]
    assert [question for question in bus.questions() if "ana" in json.dumps(question["situation"])] == []


def test_status_says_when_the_settings_wait_to_be_committed(bus, repo):
    crew = ScriptedCrew(bus, repo)
    assert crew.chief.ok("status")["warnings"] == []
    write_settings(repo, crew.settings + "sandbox.env = ['PGHOST']")
    [warning] = crew.chief.ok("status")["warnings"]
    assert SETTINGS in warning and "commit" in warning
    repo.git("commit", "--all", "--message", "Open a variable")
    assert crew.chief.ok("status")["warnings"] == []
