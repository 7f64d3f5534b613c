"""What happens when a check fails on the owner's own branch, before any new work is merged into it."""

import json

import pytest

from scripted_crew import ScriptedCrew, attempt_outcomes
from support import CONFIG_FILE


def settings_with_check(crew, command):
    return crew.settings.replace('checks.default = "true"', f"checks.default = '{command}'")


def wait_for_chief_to_be_shown(crew, text):
    """Waits for this text to appear among the things that `crewbus status` says need the Chief."""
    escaped_text = json.dumps(text).strip('"')
    crew.wait_until(lambda: escaped_text in json.dumps(crew.chief.ok("status")["needs_you"]))


@pytest.mark.parametrize("has_merged_work", [False, True])
def test_a_check_that_lacks_a_sandbox_setting_goes_to_the_chief_and_not_to_an_agent(bus, repo, has_merged_work):
    crew = ScriptedCrew(bus, repo).start(SERVICE_TOKEN="made-up")
    if has_merged_work:
        crew.run_task("touch earlier")
    settings = settings_with_check(crew, 'test -n "$SERVICE_TOKEN"')
    repo.commit({CONFIG_FILE: settings})

    task_id = crew.add_task("touch new")
    wait_for_chief_to_be_shown(crew, 'env = ["SERVICE_TOKEN"] under [sandbox.check]')
    assert not any("Triage" in task["title"] for task in crew.chief.ok("task", "list")["tasks"])

    repo.commit({CONFIG_FILE: settings + 'sandbox.check.env = ["SERVICE_TOKEN"]\n'})
    crew.wait_until(lambda: bus.task(task_id)["state"] == "done")
    assert attempt_outcomes(bus.task(task_id)) == ["passed"]


def test_a_triage_task_that_undoes_the_owners_change_to_the_check_waits_for_the_chief(bus, repo):
    crew = ScriptedCrew(bus, repo)
    repo.commit({CONFIG_FILE: settings_with_check(crew, "sh check.sh"), "check.sh": "true\n"})
    crew.start().run_task("touch earlier")
    triage_id = crew.script_next_task("echo true > check.sh")

    repo.commit({"check.sh": "test -e missing\n"})

    wait_for_chief_to_be_shown(crew, "it changes check.sh")
    assert bus.task(triage_id)["state"] == "verifying"
