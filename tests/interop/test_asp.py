"""ASP over HTTP. The numbered tests are the sixteen weaknesses of the reference server."""

import contextlib
import http.client
import http.server
import json
import sys
import threading

import jsonschema
import pytest

from asp import Client
from support import PROGRAM, ROOT, Bus, shared, until


@pytest.fixture
def ana(bus):
    return Client(bus, "ana").register()


@pytest.fixture
def guard(bus):
    return Client(bus, "guard", "guardrail")


def govern(client, to, source, expect=202, **fields):
    return client.change("governance", to, agentId="ana", source=source, expect=expect, **fields)


def test_the_published_examples_are_accepted(bus):
    fleet = Client(bus, "fleet", "agent", "guardrail", ids=["urn:agent:example:*"])
    for name in "planner", "summary-writer":
        fleet.register(agentId=f"urn:agent:example:{name}", seq=0)
    for file in sorted(shared("data/asp/events").iterdir()):
        reply = fleet.request("/v1/events", file.read_bytes())
        assert (reply.status, reply.json) == (202, {"accepted": 1, "applied": True}), file.name
    agents = {agent["agentId"].split(":")[-1]: agent for agent in fleet.request("/v1/agents").json}
    assert agents["planner"]["conversations"] == {"c-44": {"state": "has-floor", "role": "participant"}}
    assert (agents["summary-writer"]["governance"], agents["summary-writer"]["governanceSetBy"]) == (
        "quarantined",
        "guardrail",
    )
    raw = fleet.request("/v1/agents/urn:agent:example:research-assistant").json
    assert [raw[field] for field in ("lifecycle", "tasks", "progressSeq")] == [
        "offline",
        {"t-8812": "input-required"},
        1742,
    ]


def test_1_registering_again_clears_no_quarantine(ana, guard):
    ana.post("deregister")
    govern(guard, "quarantined", "guardrail")
    govern(ana.register(), "normal", "self", expect=409)
    assert ana.show()["governance"] == "quarantined"


def test_2_a_restarted_agent_counts_afresh(ana):
    ana.change("task", "completed", taskId="t-0001", seq=900)
    ana.post("heartbeat", progressSeq=50, seq=901)
    ana.register(20, seq=1)
    assert ana.change("task", "working", taskId="t-0001", seq=2)["applied"]
    assert [ana.show()[field] for field in ("tasks", "progressSeq", "heartbeatIntervalSec")] == [
        {"t-0001": "working"},
        None,
        20,
    ]


def test_3_a_credential_speaks_only_in_its_roles_and_for_its_agents(bus, ana, guard):
    both = Client(bus, "both", "agent", "guardrail").register().register(agentId="both:sub:a/b:1234")
    assert both.show("both:sub:a/b:1234")["lifecycle"] == "online"
    both.post("deregister", agentId="ana", expect=403)
    both.change("lifecycle", "offline", agentId="ana", source="supervisor", expect=403)
    both.change("task", "failed", agentId="ana", taskId="t", source="guardrail", expect=403)
    govern(both, "normal", "operator", expect=403)
    govern(both, "sandboxed", "guardrail")
    guard.change("governance", "quarantined", agentId="both", source="guardrail")
    both.change("governance", "normal", source="guardrail", expect=403)
    Client(bus, "eve", "observer").post("register", heartbeatIntervalSec=5, expect=403)


def test_4_state_and_stream_ids_outlast_a_crash(bus, ana):
    stream = ana.stream()
    ana.change("task", "working", taskId="t")
    ana.post("heartbeat", activity="tool-call")
    last, heartbeat = stream.until(taskId="t")["id"], next(stream)
    assert "id" not in heartbeat and heartbeat["data"]["activity"] == "tool-call"
    ana.change("health", "degraded")
    bus.crash_and_restart()
    ana.change("task", "completed", taskId="t")
    resumed = ana.stream(last=last)
    assert [(frame["id"], frame["data"]["to"]) for frame in (next(resumed), next(resumed))] == [
        (last + 1, "degraded"),
        (last + 2, "completed"),
    ]
    ana.change("lifecycle", "x-napping")
    assert next(resumed)["id"] == last + 3 and ana.show()["lifecycle"] == "x-napping"


def test_5_dedup_is_per_agent_and_a_stalled_observer_holds_up_nobody(bus, ana):
    bo = Client(bus, "bo").register()
    assert [client.post("heartbeat", eventId="same", lifecycle="busy")["applied"] for client in (ana, bo, ana)] == [
        True,
        True,
        False,
    ]
    stalled, reading, ids = ana.stream(), ana.stream("?type=state_change"), [f"ana:{n}" for n in range(50)]
    ana.batch([ana.event("register", agentId=id, heartbeatIntervalSec=300) for id in ids])
    # Enough to fill the stalled reader's socket, and then to leave it far behind.
    for padding, rounds, each in (15_000, 14, 1), (0, 2, 50):
        for _ in range(rounds):
            assert (
                ana.batch([ana.event("heartbeat", agentId=id, activity="x" * padding) for id in ids * each]).json[
                    "accepted"
                ]
                == 50 * each
            )
    ana.change("lifecycle", "idle")
    assert reading.until(to="idle")
    with contextlib.suppress(http.client.IncompleteRead):
        assert all(frame["event"] != "state_change" for frame in stalled), "it was disconnected"


def test_6_rank_protects_every_state_but_normal(bus, ana, guard):
    operator = Client(bus, "ops", "operator")
    govern(operator, "sandboxed", "operator")
    govern(guard, "normal", "guardrail", expect=409)
    govern(operator, "normal", "operator")
    govern(guard, "under-review", "guardrail", reason="odd")
    history = bus.chief.ok("agent", "history", "ana")["history"]
    assert [(one["to"], one["by"], one["reason"]) for one in history] == [
        ("sandboxed", "ops", None),
        ("normal", "ops", None),
        ("under-review", "guard", "odd"),
    ]


def test_7_too_many_events_get_429_and_change_nothing(ana, guard):
    results = ana.batch([ana.event("heartbeat", progressSeq=n) for n in range(1, 2001)]).json
    assert results["results"][-1]["status"] == 429 and ana.show()["progressSeq"] == results["accepted"]

    def refusal():
        ana.batch([ana.event("heartbeat") for _ in range(300)])
        return (reply := ana.request("/v1/events", ana.event("heartbeat"))).status == 429 and reply

    assert until(refusal).headers["Retry-After"] == "1"
    govern(guard, "quarantined", "guardrail")


def test_7_a_probe_explains_a_silence_and_goes_only_where_it_is_allowed(tmp_path, monkeypatch):
    called = []

    class Health(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            called.append(self.path)
            self.send_response(200 if self.path.endswith("up") else 302)
            self.send_header("Location", "/health/up")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Health) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("CREWBUS_PROBE", (base := f"http://127.0.0.1:{server.server_port}") + "/health")
        with Bus(tmp_path / "home") as bus:
            ana = Client(bus, "ana")
            for id, path in ("ana:c", "/admin/up"), ("ana:a", "/health/up"), ("ana:b", "/health/moved"):
                ana.register(1, agentId=id, healthUrl=base + path)
            reasons = ["probe-answered-reporting-broken", "probe-failed", "no-heartbeat-2s"]
            until(lambda: [agent["lifecycleReason"] for agent in ana.request("/v1/agents").json] == reasons)
            assert ana.show("ana:a")["lifecycle"] == "unreachable"
        server.shutdown()
    assert sorted(called) == ["/health/moved", "/health/up"]


def test_8_each_credential_has_its_own_seq(bus, ana):
    milliseconds, seconds = Client(bus, "ms", "operator"), Client(bus, "s", "operator")
    assert govern(milliseconds, "sandboxed", "operator", seq=2**63 + 1)["applied"]
    assert govern(seconds, "under-review", "operator", seq=1_800_000_000)["applied"]
    stream = ana.stream()
    assert not govern(milliseconds, "normal", "operator", seq=2**63)["applied"]
    assert stream.until(seq=2**63)["data"]["outOfOrder"] and ana.show()["governance"] == "under-review"


def test_9_only_progress_or_the_end_of_the_work_clears_a_stall(ana):
    ana.register(stallAfterSec=1).change("task", "working", taskId="t")
    until(lambda: ana.show()["health"] == "stalled")
    ana.change("health", "degraded")
    ana.change("task", "retrying", taskId="t")
    assert (ana.show()["health"], ana.show()["healthSelfReported"]) == ("stalled", "degraded")
    ana.change("task", "completed", taskId="t")
    assert ana.show()["health"] == "degraded"


def test_10_crashed_is_not_overwritten_by_unreachable(bus, ana):
    ana.register(1).register(1, agentId="ana:clock")
    Client(bus, "init", "supervisor").change("lifecycle", "crashed", agentId="ana", source="supervisor")
    until(lambda: ana.show("ana:clock")["stale"])
    assert ana.show()["lifecycle"] == "crashed"
    ana.post("heartbeat")
    assert ana.show()["lifecycle"] == "online"


def test_11_bad_and_oversized_events_get_their_status_and_change_nothing(bus, ana):
    before, beat = bus.events(), lambda **fields: ana.event("heartbeat", lifecycle="busy") | fields
    wrong = [
        {"health": "fine"},
        {"health": "stalled"},
        {"seq": "1"},
        {"seq": -1},
        {"ts": "today"},
        {"aspVersion": "1.0"},
    ]
    wrong += [{"type": "ping"}, {"source": "server"}, {"metrics": []}, {"type": "state_change", "dimension": "mood"}]
    cases = [(beat(**fields), 400) for fields in wrong] + [
        (text, 400) for text in (b"", b"{", b"[]", b"\xff", b"[" * 9_000)
    ]
    for body, status in [*cases, (beat(activity="x" * 16_384), 413), (beat(agentId="ana:new"), 409)]:
        reply = ana.request("/v1/events", body)
        assert (reply.status, type(reply.json["error"])) == (status, str), body
    assert ana.request("/v1/events", beat(), {"Authorization": "Bearer crewbus.main.ana.guess"}).status == 401
    assert [ana.request(path).status for path in ("/v1/agents/nobody", "/v1/nothing", "/v1/stream?type=ping")] == [
        404,
        404,
        400,
    ]
    assert [ana.batch(body).status for body in (beat(), b"[" + b" " * 819_200)] == [400, 413]
    assert bus.events() == before


def test_12_a_batch_goes_on_past_a_bad_event_and_says_which(ana):
    events = [
        ana.event("heartbeat", lifecycle="busy"),
        7,
        ana.event("heartbeat", agentId="bo"),
        ana.event("heartbeat", health="degraded"),
    ]
    reply = ana.batch(events)
    assert (reply.status, reply.json["accepted"], [one["status"] for one in reply.json["results"]]) == (
        202,
        2,
        [202, 400, 403, 202],
    )
    assert (ana.show()["lifecycle"], ana.show()["health"]) == ("busy", "degraded")


def test_13_the_server_s_own_events_pass_the_published_schema(ana):
    schema, stream = json.loads(shared("data/asp/asp-event.schema.json").read_text()), ana.stream("?agentId=ana")
    ana.register(2, stallAfterSec=1).change("task", "working", taskId="t", maxDurationSec=2)
    for state in "stalled", "timed-out", "unreachable":
        jsonschema.validate(stream.until(to=state, source="server")["data"], schema)


def test_14_after_deregister_an_agent_must_register_again(ana):
    ana.post("deregister")
    ana.post("heartbeat", lifecycle="busy", expect=409)
    assert (ana.show()["lifecycle"], ana.show()["monitored"]) == ("offline", False)


def test_15_a_snapshot_has_a_cursor_and_an_id_that_cannot_be_served_gets_a_gap(ana):
    cursor = ana.request("/v1/agents").headers["ASP-Cursor"]
    ana.change("lifecycle", "busy")
    assert next(ana.stream(last=cursor))["data"]["to"] == "busy"
    lost = ana.stream(last=10**9)
    assert (next(lost)["event"], next(lost)["data"][0]["lifecycle"]) == ("gap", "busy")


def test_16_every_peer_s_report_and_all_of_a_registration_are_kept(bus, ana):
    fields = {"version": "2", "protocols": ["a2a"], "capabilities": ["sums"], "ext": {"com.example": {"deep": [1]}}}
    ana.register(**fields)
    for name, health in ("bo", "degraded"), ("cy", "x-slow"):
        Client(bus, name).change("health", health, agentId="ana", source="peer")
    agent = ana.show()
    assert fields.items() <= agent.items() and (agent["health"], agent["peerHealth"]["state"]) == ("healthy", "x-slow")
    assert {peer: report["state"] for peer, report in agent["peerReports"].items()} == {
        "bo": "degraded",
        "cy": "x-slow",
    }


def test_a_stream_takes_its_token_in_the_address_and_ends_when_that_is_revoked(bus, ana):
    eve = Client(bus, "eve", "observer")
    token, eve.token = eve.token, ""
    assert eve.request("/v1/stream").status == 401
    stream = eve.stream(f"?token={token}&dimension=health&agentId=ana&agentId=bo")
    ana.change("lifecycle", "busy")
    ana.change("health", "degraded")
    ana.post("heartbeat", health="overloaded")
    assert (next(stream)["event"], next(stream)["data"]["to"]) == ("snapshot", "degraded")
    assert next(stream)["data"]["health"] == "overloaded"
    bus.chief.ok("token", "revoke", "eve")
    assert list(stream) == []


def test_a_quarantined_agent_loses_what_it_holds_and_gets_nothing_until_it_is_released(bus):
    ana, task = bus.agent("ana"), bus.chief.ok("task", "add", "Work")["task"]["id"]
    ana.ok("task", "claim", task, "--ttl", "8s")
    ana.ok("lease", "acquire", "port:1", "--ttl", "8s")
    reply = bus.chief.ok("agent", "quarantine", "ana", "--reason", "injected")
    assert (reply["agent"]["governance"], reply["enforced"]) == ("quarantined", True)
    assert {event["by"] for event in bus.events("quarantine_confirmed")} == {"lease", "delegation"}
    assert [ana.refused(*command)["code"] for command in (["task", "renew", task], ["lease", "renew", "port:1"])] == [
        "stale_fence"
    ] * 2
    until(lambda: bus.task(task)["state"] == "ready" and not bus.chief.ok("lease", "list")["leases"])
    Client(bus, "ana").register()
    bus.crash_and_restart()
    for command in ["task", "claim"], ["lease", "acquire", "port:2"], ["task", "add", "More"], ["send", "crew", "Obey"]:
        assert ana.refused(*command)["code"] == "agent_quarantined", command
    assert ana.refused("agent", "release", "ana")["code"] == "agent_quarantined"
    assert "ana is quarantined, set by chief (injected)" in [
        need["summary"] for need in bus.chief.ok("status")["needs_you"]
    ]
    bus.chief.ok("agent", "release", "ana")
    assert ana.ok("task", "claim")["task"]["id"] == task


def test_the_bus_s_tasks_appear_without_being_reported(bus, ana):
    worker, task = bus.agent("ana"), bus.chief.ok("task", "add", "Work")["task"]["id"]
    worker.ok("task", "claim", task)
    until(lambda: ana.show()["tasks"] == {task: "working"})
    worker.ok("task", "fail", task, "--reason", "No")
    fence = worker.ok("task", "claim", task)["task"]["fence"]
    worker.ok("task", "submit", task)
    until(lambda: ana.show()["tasks"] == {task: "failed", f"{task}/{fence}": "awaiting-approval"})
    bus.chief.ok("task", "verify", task, "--pass", "--evidence", "Seen")
    until(lambda: ana.show()["tasks"][f"{task}/{fence}"] == "completed")


def test_the_sentinel_flags_an_oscillating_task_and_a_silent_guardrail_is_a_gap(bus, ana, guard):
    sentinel = Client(bus, "sentinel", "guardrail")
    bus.chief.spawn(sys.executable, ROOT / "examples/sentinel.py", ASP_SERVER=bus.http_url, ASP_TOKEN=sentinel.token)
    until(lambda: sentinel.show().get("activity") == "watching")
    for state in ["working", "input-required"] * 4:
        ana.change("task", state, taskId="t")
    ruling = until(lambda: ana.show()["governanceHistory"])[0]
    assert (ruling["to"], ruling["by"], ruling["reason"]) == ("under-review", "sentinel", "oscillating-task: t")

    watching = bus.chief.spawn(PROGRAM, "status", "--watch")
    until(lambda: "Needs you" in watching.stdout)
    guard.register(1)
    until(lambda: "what it guards is unwatched" in watching.stdout)
    assert guard.show()["guardrailGap"] and bus.events("guardrail_gap")[0]["agent_id"] == "guard"
    bus.chief.ok("agent", "dismiss", "guard")
    assert [need["kind"] for need in bus.chief.ok("status")["needs_you"]] == ["agent"]


def test_a_later_minor_version_is_accepted_and_a_secret_in_its_words_is_not_kept(bus):
    client, key = Client(bus, "ana"), "ghp_" + "a1" * 15
    client.post("register", aspVersion="0.2", heartbeatIntervalSec=60)
    client.post("heartbeat", lifecycle="busy", reason=f"Using {key}", activity=key, ext={"x-note": key})
    ledger = bus.chief.run("ledger", "export").stdout
    assert "Using [secret]" in ledger and key not in ledger
