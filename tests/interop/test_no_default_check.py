"""With no `default` check, a revert and the owner's commits are held to the checks that other work has passed."""

import pytest

from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import wait_for_replay

USES_LIBRARY = "test ! -e app || test -e library"


@pytest.fixture
def crew(bus, repo):
    return ScriptedCrew(bus, repo, f'checks.unit = "{USES_LIBRARY}"', check=None).start()


@pytest.mark.parametrize("check", ["unit", "test -e app && test -e library"], ids=["named", "command"])
def test_a_revert_that_breaks_another_tasks_check_waits_for_the_chief(bus, crew, check):
    library = crew.wait_for_merge(crew.add_task_in_repository("touch library", "--check", "test -e library"))["id"]
    crew.wait_for_merge(crew.add_task_in_repository("touch app", "--check", check))
    crew.ship()

    revert = crew.chief.ok("task", "revert", library)["task"]["id"]
    assert "it breaks `test " in crew.wait_until_held(revert)["submission"]["needs_review"]
    assert crew.merged_text("library") == ""


def test_a_revert_that_breaks_nothing_else_is_merged(bus, crew):
    crew.wait_for_merge(crew.add_task_in_repository("touch library", "--check", "unit"))
    app = crew.wait_for_merge(crew.add_task_in_repository("touch app", "--check", "test -e app"))["id"]
    crew.ship()

    revert = crew.wait_for_merge(crew.chief.ok("task", "revert", app)["task"]["id"])
    assert f"`{USES_LIBRARY}` still passes" in revert["history"][0]["output"]


@pytest.mark.parametrize("check", ["unit", "test -e app && test -e library"], ids=["named", "command"])
def test_a_task_that_the_owners_commit_breaks_does_not_stay_done(bus, repo, crew, check):
    repo.commit({"library": ""})
    task_id = crew.wait_for_merge(crew.add_task_in_repository("touch app", "--check", check))["id"]

    repo.git("rm", "library")
    repo.git("commit", "--message", "Remove the library")
    wait_for_replay(crew)
    assert "app" not in repo.git("ls-tree", "--name-only", "crew/integration").split()
    assert bus.task(task_id)["state"] != "done"


def test_a_check_that_only_a_reverted_task_had_passed_does_not_make_the_base_red(bus, crew):
    library = crew.wait_for_merge(crew.add_task("touch library", "--check", "test -e library"))["id"]
    script = "touch app; echo $CREWBUS_ATTEMPT > attempt"
    app = crew.wait_for_merge(crew.add_task(script, "--check", "test -e app && test -e library"))["id"]

    crew.chief.ok("task", "revert", library)
    crew.wait_until(lambda: "rejected" in attempt_outcomes(bus.task(app)))
    assert len(bus.events("task_added")) == 2


def test_a_revert_is_not_merged_unchecked_because_setup_fails(bus, repo):
    offline = repo.path.with_name("marks") / "offline"
    settings = f'setup = "test ! -e {offline}"\nlockfiles = ["lock"]\nchecks.unit = "{USES_LIBRARY}"'
    crew = ScriptedCrew(bus, repo, settings, check=None).start()
    library = crew.wait_for_merge(crew.add_task_in_repository("touch library lock", "--check", "unit"))["id"]
    crew.wait_for_merge(crew.add_task_in_repository("touch app", "--check", "unit"))
    crew.ship()

    offline.touch()
    revert = crew.chief.ok("task", "revert", library)["task"]["id"]
    assert "could not be run on it" in crew.wait_until_held(revert)["submission"]["needs_review"]
