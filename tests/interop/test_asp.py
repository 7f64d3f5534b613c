"""The Agent Status Protocol (ASP) over HTTP: events, snapshots and streams.

Most of these tests cover a weakness of the protocol's reference server. `test_asp_and_the_crew.py` tests how ASP state
affects the rest of the bus.
"""

import contextlib
import http.client
import json

import jsonschema
import pytest

from asp_client import AspClient
from http_servers import Handler, LoopbackServer
from support import Bus, shared, wait_until


@pytest.fixture
def ana(bus):
    return AspClient(bus, "ana").register()


@pytest.fixture
def guardrail(bus):
    return AspClient(bus, "guard", "guardrail")


def govern_ana(client, to, *, source, expect=202, **fields):
    """Has the client, in the role `source`, change the governance state of `ana`."""
    return client.change("governance", to, agentId="ana", source=source, expect=expect, **fields)


def test_the_published_asp_examples_are_accepted(bus):
    fleet = AspClient(bus, "fleet", "agent", "guardrail", agent_ids=["urn:agent:example:*"])
    for name in ["planner", "summary-writer"]:
        fleet.register(agentId=f"urn:agent:example:{name}", seq=0)

    for file in sorted(shared("data/asp/events").iterdir()):
        reply = fleet.request("/v1/events", file.read_bytes())
        assert reply.status == 202, file.name
        assert reply.json == {"accepted": 1, "applied": True}, file.name

    agents = {agent["agentId"].split(":")[-1]: agent for agent in fleet.request("/v1/agents").json}
    assert agents["planner"]["conversations"] == {"c-44": {"state": "has-floor", "role": "participant"}}
    assert agents["summary-writer"]["governance"] == "quarantined"
    assert agents["summary-writer"]["governanceSetBy"] == "guardrail"

    # The id in this path is not percent-encoded.
    assistant = fleet.request("/v1/agents/urn:agent:example:research-assistant").json
    assert assistant["lifecycle"] == "offline"
    assert assistant["tasks"] == {"t-8812": "input-required"}
    assert assistant["progressSeq"] == 1742


def test_registering_again_does_not_clear_a_quarantine(ana, guardrail):
    ana.post("deregister")
    govern_ana(guardrail, "quarantined", source="guardrail")

    ana.register()
    govern_ana(ana, "normal", source="self", expect=409)

    assert ana.snapshot()["governance"] == "quarantined"


def test_an_agent_that_registers_again_starts_new_sequence_numbers(ana):
    ana.change("task", "completed", taskId="t-0001", seq=900)
    ana.post("heartbeat", progressSeq=50, seq=901)

    ana.register(heartbeatIntervalSec=20, seq=1)
    assert ana.change("task", "working", taskId="t-0001", seq=2)["applied"]

    snapshot = ana.snapshot()
    assert snapshot["tasks"] == {"t-0001": "working"}
    assert snapshot["progressSeq"] is None
    assert snapshot["heartbeatIntervalSec"] == 20


def test_a_token_reports_only_in_its_roles_and_for_its_own_agents(bus, ana, guardrail):
    both = AspClient(bus, "both", "agent", "guardrail").register()
    both.register(agentId="both:sub:a/b:1234")
    assert both.snapshot("both:sub:a/b:1234")["lifecycle"] == "online"

    both.post("deregister", agentId="ana", expect=403)
    both.change("lifecycle", "offline", agentId="ana", source="supervisor", expect=403)
    both.change("task", "failed", agentId="ana", taskId="t", source="guardrail", expect=403)
    govern_ana(both, "normal", source="operator", expect=403)
    govern_ana(both, "sandboxed", source="guardrail")

    # A guardrail cannot lift its own quarantine.
    guardrail.change("governance", "quarantined", agentId="both", source="guardrail")
    both.change("governance", "normal", source="guardrail", expect=403)

    AspClient(bus, "eve", "observer").post("register", heartbeatIntervalSec=5, expect=403)


def test_state_and_stream_ids_survive_a_crash(bus, ana):
    stream = ana.stream()
    ana.change("task", "working", taskId="t")
    ana.post("heartbeat", activity="tool-call")
    last_id = stream.next_matching(taskId="t")["id"]
    heartbeat = next(stream)
    assert "id" not in heartbeat
    assert heartbeat["data"]["activity"] == "tool-call"

    ana.change("health", "degraded")
    bus.crash_and_restart()
    ana.change("task", "completed", taskId="t")

    resumed = ana.stream(last_event_id=last_id)
    before_crash = next(resumed)
    assert before_crash["id"] == last_id + 1
    assert before_crash["data"]["to"] == "degraded"
    after_crash = next(resumed)
    assert after_crash["id"] == last_id + 2
    assert after_crash["data"]["to"] == "completed"

    ana.change("lifecycle", "x-napping")
    assert next(resumed)["id"] == last_id + 3
    assert ana.snapshot()["lifecycle"] == "x-napping"


def test_duplicates_are_detected_per_agent_and_a_stalled_reader_delays_nobody(bus, ana):
    bo = AspClient(bus, "bo").register()
    assert ana.post("heartbeat", eventId="same", lifecycle="busy")["applied"] is True
    assert bo.post("heartbeat", eventId="same", lifecycle="busy")["applied"] is True
    assert ana.post("heartbeat", eventId="same", lifecycle="busy")["applied"] is False

    stalled_stream = ana.stream()
    live_stream = ana.stream("?type=state_change")
    agent_ids = [f"ana:{number}" for number in range(50)]
    ana.batch([ana.event("register", agentId=agent_id, heartbeatIntervalSec=300) for agent_id in agent_ids])

    def send_heartbeats(*, per_agent, activity):
        events = [ana.event("heartbeat", agentId=agent_id, activity=activity) for agent_id in agent_ids * per_agent]
        assert ana.batch(events).json["accepted"] == len(events)

    # Large events fill the stalled reader's socket, and then many small ones leave it far behind.
    for _ in range(14):
        send_heartbeats(per_agent=1, activity="x" * 15_000)
    for _ in range(2):
        send_heartbeats(per_agent=50, activity="")
    ana.change("lifecycle", "idle")

    assert live_stream.next_matching(to="idle")
    with contextlib.suppress(http.client.IncompleteRead):
        assert all(frame["event"] != "state_change" for frame in stalled_stream), "it should have been disconnected"


def test_a_lower_role_cannot_change_a_governance_state_other_than_normal(bus, ana, guardrail):
    operator = AspClient(bus, "ops", "operator")

    govern_ana(operator, "sandboxed", source="operator")
    govern_ana(guardrail, "normal", source="guardrail", expect=409)
    govern_ana(operator, "normal", source="operator")
    govern_ana(guardrail, "under-review", source="guardrail", reason="odd")

    history = bus.chief.ok("agent", "history", "ana")["history"]
    assert [change["to"] for change in history] == ["sandboxed", "normal", "under-review"]
    assert [change["by"] for change in history] == ["ops", "ops", "guard"]
    assert [change["reason"] for change in history] == [None, None, "odd"]


def test_events_over_the_rate_limit_get_429_and_change_nothing(ana, guardrail):
    reply = ana.batch([ana.event("heartbeat", progressSeq=number) for number in range(1, 2001)]).json
    assert reply["results"][-1]["status"] == 429
    assert ana.snapshot()["progressSeq"] == reply["accepted"]

    def refusal_after_a_burst():
        ana.batch([ana.event("heartbeat") for _ in range(300)])
        single = ana.request("/v1/events", ana.event("heartbeat"))
        return single if single.status == 429 else None

    # A pause between the bursts would let the allowance refill.
    refusal = wait_until(refusal_after_a_burst, max_poll_seconds=0)
    assert refusal.headers["Retry-After"] == "1"

    # An agent that floods the server can still be quarantined.
    govern_ana(guardrail, "quarantined", source="guardrail")


def test_a_health_probe_explains_a_missed_heartbeat_and_goes_only_to_allowed_urls(tmp_path, monkeypatch):
    probed_paths = []

    class HealthHandler(Handler):
        def do_GET(self):
            probed_paths.append(self.path)
            self.reply(200 if self.path.endswith("up") else 302, headers={"Location": "/health/up"})

    with LoopbackServer(HealthHandler) as server:
        monkeypatch.setenv("CREWBUS_PROBE", f"{server.url}/health")
        with Bus(tmp_path / "home") as bus:
            ana = AspClient(bus, "ana")
            for agent_id, path in {"ana:c": "/admin/up", "ana:a": "/health/up", "ana:b": "/health/moved"}.items():
                ana.register(heartbeatIntervalSec=1, agentId=agent_id, healthUrl=server.url + path)

            reasons = ["probe-answered-reporting-broken", "probe-failed", "no-heartbeat-2s"]
            wait_until(lambda: [agent["lifecycleReason"] for agent in ana.request("/v1/agents").json] == reasons)
            assert ana.snapshot("ana:a")["lifecycle"] == "unreachable"

    assert sorted(probed_paths) == ["/health/moved", "/health/up"]


def test_each_reporter_has_its_own_sequence_numbers(bus, ana):
    large_numbers = AspClient(bus, "ms", "operator")
    small_numbers = AspClient(bus, "s", "operator")
    assert govern_ana(large_numbers, "sandboxed", source="operator", seq=2**63 + 1)["applied"]
    assert govern_ana(small_numbers, "under-review", source="operator", seq=1_800_000_000)["applied"]

    stream = ana.stream()
    assert not govern_ana(large_numbers, "normal", source="operator", seq=2**63)["applied"]
    assert stream.next_matching(seq=2**63)["data"]["outOfOrder"]
    assert ana.snapshot()["governance"] == "under-review"


def test_only_progress_or_the_end_of_the_task_clears_a_stall(ana):
    ana.register(stallAfterSec=1)
    ana.change("task", "working", taskId="t")
    wait_until(lambda: ana.snapshot()["health"] == "stalled")

    ana.change("health", "degraded")
    ana.change("task", "retrying", taskId="t")
    assert ana.snapshot()["health"] == "stalled"
    assert ana.snapshot()["healthSelfReported"] == "degraded"

    ana.change("task", "completed", taskId="t")
    assert ana.snapshot()["health"] == "degraded"


def test_a_crashed_agent_is_not_marked_unreachable(bus, ana):
    ana.register(heartbeatIntervalSec=1)
    # This agent registers later, so once it is stale, the deadline of `ana` has passed too.
    ana.register(heartbeatIntervalSec=1, agentId="ana:clock")

    AspClient(bus, "init", "supervisor").change("lifecycle", "crashed", agentId="ana", source="supervisor")
    wait_until(lambda: ana.snapshot("ana:clock")["stale"])
    assert ana.snapshot()["lifecycle"] == "crashed"

    ana.post("heartbeat")
    assert ana.snapshot()["lifecycle"] == "online"


def test_bad_and_oversized_requests_get_the_right_status_and_change_nothing(bus, ana):
    events_before = bus.events()

    def heartbeat(**fields):
        return ana.event("heartbeat", lifecycle="busy") | fields

    def check_refused(body, status):
        reply = ana.request("/v1/events", body)
        assert reply.status == status, body
        assert isinstance(reply.json["error"], str), body

    for body in [
        heartbeat(health="fine"),
        heartbeat(health="stalled"),
        heartbeat(seq="1"),
        heartbeat(seq=-1),
        heartbeat(ts="today"),
        heartbeat(aspVersion="1.0"),
        heartbeat(type="ping"),
        heartbeat(source="server"),
        heartbeat(metrics=[]),
        heartbeat(type="state_change", dimension="mood"),
    ]:
        check_refused(body, 400)
    for body in [b"", b"{", b"[]", b"\xff", b"[" * 9_000]:
        check_refused(body, 400)
    check_refused(heartbeat(activity="x" * 16_384), 413)
    check_refused(heartbeat(agentId="ana:new"), 409)

    assert ana.request("/v1/events", heartbeat(), {"Authorization": "Bearer crewbus.main.ana.guess"}).status == 401
    assert ana.request("/v1/agents/nobody").status == 404
    assert ana.request("/v1/nothing").status == 404
    assert ana.request("/v1/stream?type=ping").status == 400
    assert ana.batch(heartbeat()).status == 400
    assert ana.batch(b"[" + b" " * 819_200).status == 413

    assert bus.events() == events_before


def test_a_batch_continues_after_a_bad_event_and_reports_a_status_for_each(ana):
    events = [
        ana.event("heartbeat", lifecycle="busy"),
        7,
        ana.event("heartbeat", agentId="bo"),
        ana.event("heartbeat", health="degraded"),
    ]

    reply = ana.batch(events)

    assert reply.status == 202
    assert reply.json["accepted"] == 2
    assert [result["status"] for result in reply.json["results"]] == [202, 400, 403, 202]
    assert ana.snapshot()["lifecycle"] == "busy"
    assert ana.snapshot()["health"] == "degraded"


def test_the_servers_own_events_match_the_published_schema(ana):
    schema = json.loads(shared("data/asp/asp-event.schema.json").read_text())
    stream = ana.stream("?agentId=ana")

    ana.register(heartbeatIntervalSec=2, stallAfterSec=1)
    ana.change("task", "working", taskId="t", maxDurationSec=2)

    for state in ["stalled", "timed-out", "unreachable"]:
        jsonschema.validate(stream.next_matching(to=state, source="server")["data"], schema)


def test_a_deregistered_agent_must_register_again(ana):
    ana.post("deregister")

    ana.post("heartbeat", lifecycle="busy", expect=409)

    assert ana.snapshot()["lifecycle"] == "offline"
    assert ana.snapshot()["monitored"] is False


def test_a_stream_resumes_from_a_snapshots_cursor_and_reports_a_gap_for_an_unknown_id(ana):
    cursor = ana.request("/v1/agents").headers["ASP-Cursor"]
    ana.change("lifecycle", "busy")
    assert next(ana.stream(last_event_id=cursor))["data"]["to"] == "busy"

    from_unknown_id = ana.stream(last_event_id=10**9)
    assert next(from_unknown_id)["event"] == "gap"
    assert next(from_unknown_id)["data"][0]["lifecycle"] == "busy"


def test_every_field_of_a_registration_and_every_peers_report_are_kept(bus, ana):
    fields = {"version": "2", "protocols": ["a2a"], "capabilities": ["sums"], "ext": {"com.example": {"deep": [1]}}}
    peer_reports = {"bo": "degraded", "cy": "x-slow"}

    ana.register(**fields)
    for peer, health in peer_reports.items():
        AspClient(bus, peer).change("health", health, agentId="ana", source="peer")

    snapshot = ana.snapshot()
    assert fields.items() <= snapshot.items()
    assert snapshot["health"] == "healthy"
    assert snapshot["peerHealth"]["state"] == "x-slow"
    assert {peer: report["state"] for peer, report in snapshot["peerReports"].items()} == peer_reports


def test_a_stream_accepts_a_token_in_its_url_and_ends_when_the_token_is_revoked(bus, ana):
    observer = AspClient(bus, "eve", "observer")
    token = observer.token
    observer.token = ""
    assert observer.request("/v1/stream").status == 401

    stream = observer.stream(f"?token={token}&dimension=health&agentId=ana&agentId=bo")
    ana.change("lifecycle", "busy")
    ana.change("health", "degraded")
    ana.post("heartbeat", health="overloaded")
    assert next(stream)["event"] == "snapshot"
    assert next(stream)["data"]["to"] == "degraded"
    assert next(stream)["data"]["health"] == "overloaded"

    bus.chief.ok("token", "revoke", "eve")
    assert list(stream) == []
