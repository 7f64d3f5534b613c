"""The Chief follows a running task from outside its repository, and corrects it."""

import json

from review_steps import changed_lines, diff_of, logs_of
from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import text_of
from support import PROGRAM

# The first attempt does half of the work and waits. A later one finds that half, and finishes.
HALF_THEN_REST = """
if test -e half; then cat > $MARKS/brief; echo rest > rest
else echo half > half; echo "Half of $((6 * 7))"; mark began; wait_for go; fi"""


def test_a_running_task_is_followed_and_a_message_reaches_an_agent_that_reads_no_mail(bus, repo):
    crew = ScriptedCrew(bus, repo, check="echo Checked $((6 * 7))").start()
    task_id = crew.add_task(HALF_THEN_REST)
    follower = bus.chief.spawn(PROGRAM, "--chief", "task", "logs", task_id, "--follow")
    crew.wait_until(lambda: "Half of 42" in follower.stdout)
    crew.wait_until(lambda: changed_lines(diff_of(bus, task_id)) == ["+half"])

    bus.chief.ok("task", "tell", task_id, "Do the rest too.")
    crew.set_mark("go")
    crew.wait_until(lambda: bus.task(task_id)["state"] == "done")
    assert "Do the rest too." in (crew.marks / "brief").read_text()
    assert changed_lines(diff_of(bus, task_id)) == ["+half", "+rest"]
    assert bus.task(task_id)["attempts"] == 1

    assert follower.wait() == 0
    assert follower.stdout.count("Z Half of 42") == 1
    assert "Checked 42" in follower.stdout
    assert bus.chief.refused("task", "tell", task_id, "Too late.")["code"] == "task_finished"


def test_a_stopped_task_keeps_its_work_and_waits_until_it_is_retried(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.add_task(HALF_THEN_REST)
    crew.wait_for_mark("began")
    bus.chief.ok("task", "stop", task_id, "--reason", "It is on the wrong track.")

    crew.run_task("touch other")
    assert attempt_outcomes(bus.task(task_id)) == ["blocked"]
    assert "Half of 42" in logs_of(bus, task_id)
    assert changed_lines(diff_of(bus, task_id)) == ["+half"]
    assert "task retry" in bus.chief.refused("task", "tell", task_id, "Hello?")["message"]

    bus.chief.ok("task", "retry", task_id, "--note", "Try the other track.")
    assert crew.changed_files(crew.wait_for_merge(task_id, ["blocked", "passed"])) == ["half", "rest"]
    brief = (crew.marks / "brief").read_text()
    assert "It is on the wrong track." in brief
    assert "Try the other track." in brief


def test_a_long_summary_is_shown_by_its_ends_and_a_credential_in_it_reaches_no_ledger(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    made_up_key = "ghp_" + "a1" * 18
    crew.run_task(f"touch work; set +x; seq 500; echo 'Used {made_up_key} and pg://bob:madeup-word@db.invalid'")
    printed = text_of(crew.chief, "ship")
    assert "Used [secret] and [secret]db.invalid" in printed
    assert len(printed.splitlines()) < 60
    ledger = json.dumps(bus.events())
    assert made_up_key not in ledger
    assert "madeup-word" not in ledger
