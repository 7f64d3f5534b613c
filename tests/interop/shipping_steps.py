"""What the Chief does in the tests of shipping."""

import subprocess

from support import PROGRAM


def offered_ids(crew, *flags):
    return [task["id"] for task in crew.chief.ok("ship", *flags)["tasks"]]


def approve(chief, *flags):
    """Ships all that is unshipped, and returns the decision's reply."""
    return chief.ok("decide", chief.ok("ship", *flags)["escalation"]["escalation_id"], "merge")


def text_of(caller, *arguments):
    """Runs a command without `--json`, and returns all that it prints."""
    command = [PROGRAM, "--chief", *arguments]
    result = subprocess.run(command, env=caller.env, cwd=caller.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr + result.stdout


def wait_for_question(crew, label):
    def find():
        return [asked for asked in crew.bus.escalations() if label in [option["label"] for option in asked["options"]]]

    [question] = crew.wait_until(find)
    return question


def wait_for_replay(crew, branch="main"):
    def is_replayed():
        stacks = crew.chief.ok("status", "--branch", branch)["stacks"]
        return stacks and stacks[0]["base_commit"] == crew.repo.git("rev-parse", branch)

    crew.wait_until(is_replayed)
