"""One worker tries each task first, and another takes over after a rejection."""

import pytest

from scripted_crew import ScriptedCrew
from support import CONFIG_FILE

EASY = 'echo right > "$CREWBUS_TASK_ID"'
HARD = 'if test $CREWBUS_AGENT = strong; then echo right; else echo wrong; fi > "$CREWBUS_TASK_ID"'


@pytest.fixture
def crew(bus, repo):
    crew = ScriptedCrew(bus, repo, check="! grep wrong t-*")
    entries = "".join(
        f"[workers.{name}]\ncommand = 'true'\ntier = '{tier}'\n"
        for name, tier in [("cheap", "first"), ("strong", "takeover")]
    )
    repo.commit({CONFIG_FILE: crew.settings + entries})
    crew.start_judge()
    return crew


def agents_of(task):
    return [attempt["agent"] for attempt in task["history"]]


def test_new_tasks_wait_for_the_first_worker_and_a_rejected_one_goes_to_the_other(crew):
    hard = crew.add_task(f"mark began; wait_for go; {HARD}")
    easy = crew.add_task(EASY)
    # The worker that takes over is ready sooner, and is idle while the other is busy.
    crew.start_worker("strong")
    crew.start_worker("cheap")
    crew.wait_for_mark("began")
    crew.set_mark("go")

    assert agents_of(crew.wait_for_merge(hard, ["rejected", "passed"])) == ["cheap", "strong"]
    assert agents_of(crew.wait_for_merge(easy)) == ["cheap"]


def test_no_task_waits_for_a_worker_that_cannot_take_it(bus, crew):
    crew.start_worker("cheap")
    crew.start_worker("strong")
    assert agents_of(crew.wait_for_merge(crew.add_task(EASY, "--to", "strong"))) == ["strong"]

    bus.chief.ok("agent", "add", "strong", "--capability", "rust")
    assert agents_of(crew.wait_for_merge(crew.add_task(EASY, "--needs", "rust"))) == ["strong"]

    bus.chief.ok("agent", "pause", "cheap")
    assert agents_of(crew.run_task(EASY)) == ["strong"]

    bus.chief.ok("agent", "resume", "cheap")
    bus.chief.ok("agent", "pause", "strong")
    second_try = 'if test $CREWBUS_ATTEMPT = 1; then echo wrong; else echo right; fi > "$CREWBUS_TASK_ID"'
    assert agents_of(crew.run_task(second_try, ["rejected", "passed"])) == ["cheap", "cheap"]


def test_neither_a_spent_budget_nor_a_worker_with_no_entry_takes_new_tasks_from_the_first_worker(bus, crew):
    for name in ["cheap", "strong", "visitor"]:
        crew.start_worker(name)
    budget = bus.chief.ok("budget", "set", "--agent", "cheap", "--tokens", "10")["budgets"][0]["id"]
    bus.chief.ok("usage", "record", "--tokens-in", "10", "--as", "cheap")
    crew.wait_until(lambda: bus.chief.ok("agent", "show", "cheap")["agent"]["over_budget"])

    waiting = crew.add_task(EASY)
    # Each of the others has passed over that task by the time it has done a later one.
    for name in ["strong", "visitor"]:
        crew.wait_for_merge(crew.add_task(EASY, "--to", name))
    reason = bus.chief.ok("why", waiting)["reasons"][0]
    assert "waits for cheap, whose tier goes first" in reason
    assert "a budget is spent: cheap has used" in reason

    bus.chief.ok("budget", "extend", budget)
    assert agents_of(crew.wait_for_merge(waiting)) == ["cheap"]
