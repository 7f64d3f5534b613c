"""An agent that has hung is shown as stalled, and keeps what it holds."""

import asyncio
import sys

import pytest

import crewbus
from support import CONFIG_FILE, PROGRAM, wait_until, wait_until_async

SETTINGS = 'stall_after = "2s"\n'
WAITING_AGENT = """
import asyncio, math, crewbus
async def main():
    async with crewbus.connect() as bus:
        await bus.inbox(wait=math.inf)
asyncio.run(main())
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what a process has written")


def health(bus, name):
    return bus.agent_status(name).get("health")


def stalled_agents(bus):
    """Every agent that has been stalled at some time."""
    events = bus.events("status_changed")
    return {event["event"]["agentId"] for event in events if event["event"].get("to") == "stalled"}


def test_a_command_that_hangs_is_stalled_and_keeps_its_lease_and_one_that_works_or_waits_is_not(bus, repo, tmp_path):
    repo.commit({CONFIG_FILE: SETTINGS})
    chief = bus.chief.at(repo.path)
    resume = tmp_path / "resume"
    commands = {
        "computes": ["sh", "-c", "while :; do :; done"],
        "writes": [sys.executable, "-uc", "import time\nwhile True: print('.'); time.sleep(0.2)"],
        "waits": [sys.executable, "-c", WAITING_AGENT],
        "hangs": [
            sys.executable,
            "-uc",
            f"import os, time\nwhile True: time.sleep(0.2); os.path.exists('{resume}') and print('.')",
        ],
    }
    # The one that hangs starts last, so the others have been running for longer than the limit when it stalls.
    for name, command in commands.items():
        chief.spawn(PROGRAM, "--chief", "run", name, "--lease", f"test:{name}", "--heartbeat", "1s", "--", *command)
        wait_until(lambda name=name: bus.agent_status(name).get("lifecycle") == "busy")

    wait_until(lambda: health(bus, "hangs") == "stalled")
    assert stalled_agents(bus) == {"hangs"}
    assert {lease["holder"] for lease in chief.ok("lease", "list")["leases"]} == set(commands)

    resume.touch()
    wait_until(lambda: health(bus, "hangs") == "healthy")


def test_a_judge_is_stalled_while_its_check_hangs_and_not_while_it_is_idle(bus, repo):
    repo.commit({CONFIG_FILE: SETTINGS})
    chief = bus.chief.at(repo.path)
    chief.spawn(PROGRAM, "--chief", "judge", "--heartbeat", "1s")
    chief.spawn(PROGRAM, "--chief", "work", "ana", "--", "sh", "-c", "echo x > $CREWBUS_TASK_ID.txt")

    talking = chief.add_task("Talk", "--check", "for i in $(seq 20); do echo $i; sleep 0.2; done")
    wait_until(lambda: bus.task(talking)["state"] == "done" and bus.agent_status("judge")["lifecycle"] == "idle")
    assert stalled_agents(bus) == set()

    hanging = chief.add_task("Hang", "--check", "sleep 1000")
    wait_until(lambda: health(bus, "judge") == "stalled")
    chief.ok("task", "cancel", hanging)
    wait_until(lambda: health(bus, "judge") == "healthy")


@pytest.mark.anyio
async def test_a_python_agent_is_stalled_without_progress_and_keeps_its_claim(bus):
    task_id = bus.chief.add_task("Think")
    async with crewbus.connect(token=bus.issue_token("ana"), heartbeat=1, stall_after=2) as ana, ana.claim() as task:
        await wait_until_async(lambda: health(bus, "ana") == "stalled")

        await asyncio.to_thread(ana.note_progress)
        await wait_until_async(lambda: health(bus, "ana") == "healthy")
        await task.submit("Done.")
    assert bus.task(task_id)["state"] == "verifying"
