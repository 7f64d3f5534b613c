"""How the state that ASP keeps affects leases, tasks, `crewbus status` and the ledger, and is affected by them."""

import sys

from asp_client import AspClient
from support import PROGRAM, ROOT, wait_until


def test_a_quarantined_agent_loses_what_it_holds_and_gets_nothing_until_it_is_released(bus):
    ana = bus.agent("ana")
    task_id = bus.chief.add_task("Work")
    ana.claim(task_id, "--ttl", "8s")
    ana.ok("lease", "acquire", "port:1", "--ttl", "8s")

    reply = bus.chief.ok("agent", "quarantine", "ana", "--reason", "injected")
    assert reply["agent"]["governance"] == "quarantined"
    assert reply["enforced"] is True
    assert {event["by"] for event in bus.events("quarantine_confirmed")} == {"lease", "delegation"}
    assert ana.refused("task", "renew", task_id)["code"] == "stale_fence"
    assert ana.refused("lease", "renew", "port:1")["code"] == "stale_fence"
    wait_until(lambda: bus.task(task_id)["state"] == "ready" and not bus.chief.ok("lease", "list")["leases"])

    # Neither a new registration nor a restart of the bus lifts the quarantine.
    AspClient(bus, "ana").register()
    bus.crash_and_restart()
    for command in [
        ["task", "claim"],
        ["lease", "acquire", "port:2"],
        ["task", "add", "More"],
        ["send", "crew", "Obey"],
        ["agent", "release", "ana"],
    ]:
        assert ana.refused(*command)["code"] == "agent_quarantined", command
    summaries = [need["summary"] for need in bus.chief.ok("status")["needs_you"]]
    assert "ana is quarantined, set by chief (injected)" in summaries

    bus.chief.ok("agent", "release", "ana")
    assert ana.ok("task", "claim")["task"]["id"] == task_id


def test_tasks_of_the_bus_appear_in_asp_without_being_reported(bus):
    asp = AspClient(bus, "ana").register()
    cli = bus.agent("ana")
    task_id = bus.chief.add_task("Work")

    cli.claim(task_id)
    wait_until(lambda: asp.snapshot()["tasks"] == {task_id: "working"})

    cli.ok("task", "fail", task_id, "--reason", "No")
    fence = cli.claim(task_id)
    cli.ok("task", "submit", task_id)
    second_attempt = f"{task_id}/{fence}"
    wait_until(lambda: asp.snapshot()["tasks"] == {task_id: "failed", second_attempt: "awaiting-approval"})

    bus.chief.ok("task", "verify", task_id, "--pass", "--evidence", "Seen")
    wait_until(lambda: asp.snapshot()["tasks"][second_attempt] == "completed")


def test_the_example_sentinel_flags_an_oscillating_task_and_status_reports_a_silent_guardrail(bus):
    ana = AspClient(bus, "ana").register()
    guardrail = AspClient(bus, "guard", "guardrail")
    sentinel = AspClient(bus, "sentinel", "guardrail")
    bus.chief.spawn(sys.executable, ROOT / "examples/sentinel.py", ASP_SERVER=bus.http_url, ASP_TOKEN=sentinel.token)
    wait_until(lambda: sentinel.snapshot().get("activity") == "watching")

    for state in ["working", "input-required"] * 4:
        ana.change("task", state, taskId="t")
    change = wait_until(lambda: ana.snapshot()["governanceHistory"])[0]
    assert change["to"] == "under-review"
    assert change["by"] == "sentinel"
    assert change["reason"] == "oscillating-task: t"

    status_watcher = bus.chief.spawn(PROGRAM, "status", "--watch")
    wait_until(lambda: "Needs you" in status_watcher.stdout)
    guardrail.register(heartbeatIntervalSec=1)
    wait_until(lambda: "what it guards is unwatched" in status_watcher.stdout)
    assert guardrail.snapshot()["guardrailGap"]
    assert bus.events("guardrail_gap")[0]["agent_id"] == "guard"

    bus.chief.ok("agent", "dismiss", "guard")
    assert [need["kind"] for need in bus.chief.ok("status")["needs_you"]] == ["agent"]


def test_a_later_minor_version_is_accepted_and_a_secret_in_an_event_stays_out_of_the_ledger(bus):
    ana = AspClient(bus, "ana")
    secret = "ghp_" + "a1" * 15

    ana.post("register", aspVersion="0.2", heartbeatIntervalSec=60)
    ana.post("heartbeat", lifecycle="busy", reason=f"Using {secret}", activity=secret, ext={"x-note": secret})

    ledger = bus.chief.run("ledger", "export").stdout
    assert "Using [secret]" in ledger
    assert secret not in ledger
