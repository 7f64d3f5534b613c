"""What becomes of a check that fails with no new work merged in."""

import json

import pytest

from scripted_crew import SETTINGS, ScriptedCrew, outcomes


def with_check(crew, command):
    return crew.settings.replace('checks.default = "true"', f"checks.default = '{command}'")


@pytest.mark.parametrize("has_merged_work", [False, True])
def test_a_base_that_lacks_a_sandbox_setting_goes_to_the_chief_and_not_to_an_agent(bus, repo, has_merged_work):
    crew = ScriptedCrew(bus, repo).start(SERVICE_TOKEN="made-up")
    if has_merged_work:
        crew.run("touch earlier")
    settings = with_check(crew, 'test -n "$SERVICE_TOKEN"')
    repo.commit({SETTINGS: settings})
    id = crew.add("touch new")
    cure = json.dumps('env = ["SERVICE_TOKEN"] under [sandbox.check]').strip('"')
    crew.until(lambda: cure in json.dumps(crew.chief.ok("status")["needs_you"]))
    assert not any("Triage" in task["title"] for task in crew.chief.ok("task", "list")["tasks"])

    repo.commit({SETTINGS: settings + 'sandbox.check.env = ["SERVICE_TOKEN"]\n'})
    crew.until(lambda: bus.task(id)["state"] == "done")
    assert outcomes(bus.task(id)) == ["passed"]


def test_a_triage_task_that_undoes_the_owners_change_to_the_check_waits_for_the_chief(bus, repo):
    crew = ScriptedCrew(bus, repo)
    repo.commit({SETTINGS: with_check(crew, "sh check.sh"), "check.sh": "true\n"})
    crew.start().run("touch earlier")
    triage = crew.prepare("echo true > check.sh")
    repo.commit({"check.sh": "test -e missing\n"})
    crew.until(lambda: "it changes check.sh" in json.dumps(crew.chief.ok("status")["needs_you"]))
    assert bus.task(triage)["state"] == "verifying"
