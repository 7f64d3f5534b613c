"""The project's settings change, or have a mistake, while the crew runs."""

import json

import pytest

from scripted_crew import LOG_TIMESTAMP, ScriptedCrew, attempt_outcomes
from support import CONFIG_FILE

STALL_SECONDS = 3


def worker_table(name, command, other_settings=""):
    return f"[workers.{name}]\ncommand = {json.dumps(command)}\n{other_settings}\n"


def supervisor_log(crew):
    """Returns the path of the supervisor's log. While the crew runs, `crewbus start` only reports where that is."""
    return crew.repo.path / crew.chief.ok("start")["logs"] / "crew.supervisor.log"


@pytest.fixture
def supervised_crew(bus, repo):
    """A crew that `crewbus start` runs, with the worker `ana`. Its scripts see the variable `WORD=first`."""
    crew = ScriptedCrew(bus, repo)
    (repo.path / CONFIG_FILE).write_text(crew.settings + worker_table("ana", f"WORD=first; {crew.agent_command}"))
    crew.chief.ok("start")
    yield crew
    crew.chief.ok("stop")


def test_a_change_of_settings_takes_effect_at_the_next_attempt_with_no_restart(supervised_crew, bus, repo):
    crew = supervised_crew
    run_id = bus.agent_status("ana")["run"]

    def set_workers(*tables):
        crew.write_uncommitted_settings(crew.settings + "".join(tables))

    # The attempt that is under way keeps the old command, and the next one gets the new command and limit.
    running_id = crew.add_task("mark busy; wait_for go; echo $WORD > one")
    crew.wait_for_mark("busy")
    set_workers(worker_table("ana", f"WORD=second; {crew.agent_command}", f'stall_after = "{STALL_SECONDS}s"'))
    crew.set_mark("go")
    crew.wait_for_merge(running_id)
    stalled = crew.run_task("echo $WORD > two; test $CREWBUS_ATTEMPT = 2 || sleep 600", outcomes=["failed", "passed"])
    assert "(stall_after)" in stalled["history"][0]["output"]
    assert crew.merged_text("one") == "first"
    assert crew.merged_text("two") == "second"

    # A worker that is added starts, and the other is not restarted.
    ana = worker_table("ana", f"WORD=third; {crew.agent_command}")
    bo = worker_table("bo", f"WORD=bo; {crew.agent_command}")
    set_workers(ana, bo)
    crew.wait_until(lambda: bus.agent_status("bo"))
    last_id = crew.add_task("mark last; wait_for leave; echo $WORD > three", "--to=ana")
    crew.wait_for_mark("last")
    assert bus.agent_status("ana")["run"] == run_id

    # A worker that is removed finishes its attempt first.
    set_workers(bo)
    log = supervisor_log(crew)
    crew.wait_until(lambda: "ana is told to finish" in log.read_text())
    crew.set_mark("leave")
    crew.wait_for_merge(last_id)
    crew.wait_until(lambda: bus.agent_status("ana")["lifecycle"] not in ("idle", "busy"))
    crew.run_task("echo $WORD > four")
    assert crew.merged_text("three") == "third"
    assert crew.merged_text("four") == "bo"
    assert all(LOG_TIMESTAMP.match(line) for line in log.read_text().splitlines())


def test_a_supervised_crew_keeps_its_last_good_settings_while_the_file_has_a_mistake(supervised_crew, bus, repo):
    crew = supervised_crew
    run_ids = [bus.agent_status(name)["run"] for name in ("ana", "judge")]
    log = supervisor_log(crew)
    mistakes = {"[workers.": "line", worker_table("ana", "true", "stall_after = 'soon'"): "a number and a unit"}

    for number, (mistake, message) in enumerate(mistakes.items()):
        crew.write_uncommitted_settings(crew.settings + mistake)
        crew.wait_until(lambda message=message: message in log.read_text())
        assert any(message in warning for warning in crew.chief.ok("status")["warnings"])
        crew.run_task(f"echo $WORD > file-{number}")
        assert crew.merged_text(f"file-{number}") == "first"

    assert [bus.agent_status(name)["run"] for name in ("ana", "judge")] == run_ids


def test_a_mistake_in_the_settings_does_not_stop_a_worker_and_a_judge_that_were_started_by_hand(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch one")

    crew.write_uncommitted_settings("[workers.")
    crew.run_task("touch two")
    assert "it keeps its earlier settings" in crew.processes[0].stderr

    # Checks and the sandbox follow the committed settings, so the crew has to wait until this mistake is fixed.
    repo.commit({CONFIG_FILE: "[workers."})
    task_id = crew.add_task("touch three")
    for name in ["ana", "judge"]:
        crew.wait_until(lambda name=name: bus.agent_status(name)["health"] == "degraded")
        assert CONFIG_FILE in bus.agent_status(name)["activity"]

    repo.commit({CONFIG_FILE: crew.settings})
    crew.wait_until(lambda: bus.task(task_id)["state"] == "done")
    assert attempt_outcomes(bus.task(task_id)) == ["released", "passed"]
    assert [escalation for escalation in bus.escalations() if "ana" in json.dumps(escalation["situation"])] == []


def test_status_warns_of_settings_that_take_effect_only_once_committed(bus, repo):
    crew = ScriptedCrew(bus, repo)
    assert crew.chief.ok("status")["warnings"] == []

    crew.write_uncommitted_settings(crew.settings + "sandbox.env = ['PGHOST']")
    [warning] = crew.chief.ok("status")["warnings"]
    assert CONFIG_FILE in warning
    assert "commit" in warning

    repo.git("commit", "--all", "--message", "Open a variable")
    assert crew.chief.ok("status")["warnings"] == []
