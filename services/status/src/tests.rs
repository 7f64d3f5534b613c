//! Tests of the rules, on a real replica with a clock that the test moves.

use crewbus_protocol::{
    Role,
    ServiceName::{Delegation, Lease},
    service_message::ServiceMessage,
    subject::OutboundSubject,
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Status;

type Bus = TestService<Status>;

/// An ASP event about `ana`. `fields` adds to the usual fields, or replaces them.
fn event(event_type: &str, seq: u64, mut fields: Value) -> Value {
    let defaults = json!({
        "aspVersion": "0.1",
        "type": event_type,
        "agentId": "ana",
        "eventId": format!("{event_type} {seq} {}", fields["source"]),
        "seq": seq,
        "ts": "2026-01-05T09:00:00Z",
    });
    for (key, value) in defaults.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(key).or_insert(value.clone());
    }
    fields
}

fn state_change(seq: u64, source: &str, dimension: &str, to: &str) -> Value {
    let fields = json!({ "source": source, "dimension": dimension, "from": "x-guess", "to": to, "taskId": "t" });
    event("state_change", seq, fields)
}

/// With an interval of 2 s, the agent is unreachable after 5 s of silence.
fn register(event_id: &str) -> Value {
    event("register", 1, json!({ "heartbeatIntervalSec": 2, "eventId": event_id }))
}

/// Starts the service, with `ana` registered.
fn start() -> Bus {
    let mut bus = TestService::new(&[
        ("ana", Role::Agent),
        ("bo", Role::Agent),
        ("guard", Role::Guardrail),
        ("init", Role::Supervisor),
    ]);
    report_ok(&mut bus, register("first"));
    bus.take_published();
    bus
}

/// Sends an event as `ana`, and expects it to be accepted.
#[track_caller]
fn report_ok(bus: &mut Bus, event: Value) {
    assert_eq!(bus.call_outcome("ana", "report", event), "ok");
}

/// One field of `ana`'s snapshot.
fn snapshot_field(bus: &mut Bus, field: &str) -> Value {
    bus.call("bo", "show", json!({ "agent_id": "ana" }))["agent"][field].clone()
}

#[test]
fn silence_makes_an_agent_unreachable_and_its_next_event_brings_it_back() {
    let mut bus = start();
    bus.advance_ms(4_000);
    report_ok(&mut bus, event("heartbeat", 2, json!({ "activity": "tool-call", "metrics": { "tokensIn": 1.0 } })));
    assert!(
        matches!(bus.take_published()[..], [(OutboundSubject::Status(_), _)]),
        "a plain heartbeat is streamed and not recorded"
    );

    // Neither a repeated heartbeat nor a peer's report restarts the timer.
    bus.advance_ms(4_999);
    bus.call("ana", "report", event("heartbeat", 2, json!({})));
    bus.call("bo", "report", state_change(1, "peer", "health", "degraded"));
    assert_eq!(snapshot_field(&mut bus, "lifecycle"), "online");
    assert_eq!(snapshot_field(&mut bus, "health"), "healthy");
    assert_eq!(snapshot_field(&mut bus, "activity"), "tool-call");

    bus.advance_ms(1);
    assert_eq!(snapshot_field(&mut bus, "lifecycle"), "unreachable");
    assert_eq!(snapshot_field(&mut bus, "stale"), true);

    report_ok(&mut bus, event("heartbeat", 3, json!({ "lifecycle": "busy" })));
    assert_eq!(snapshot_field(&mut bus, "lifecycle"), "busy");
    assert_eq!(snapshot_field(&mut bus, "stale"), false);
}

#[test]
fn a_takeover_or_the_machines_sleep_restarts_the_silence_timer() {
    let sleep_for_an_hour = |bus: &mut Bus| bus.suspend_ms(3_600_000);
    for interrupt in [TestService::fail_over, sleep_for_an_hour] {
        let mut bus = start();
        bus.advance_ms(4_900);
        interrupt(&mut bus);

        bus.advance_ms(5_000);
        assert_eq!(snapshot_field(&mut bus, "lifecycle"), "online");
        bus.advance_ms(2_000);
        assert_eq!(snapshot_field(&mut bus, "lifecycle"), "unreachable");
    }
}

#[test]
fn each_source_sets_only_the_states_that_it_is_allowed_to() {
    let mut bus = start();
    for (caller, body, expected) in [
        ("bo", event("heartbeat", 2, json!({})), "forbidden"),
        ("bo", event("heartbeat", 2, json!({ "agentId": "bo" })), "unknown_agent"),
        ("bo", state_change(1, "guardrail", "governance", "quarantined"), "forbidden"),
        ("ana", state_change(2, "server", "lifecycle", "idle"), "invalid"),
        ("ana", state_change(2, "self", "lifecycle", "unreachable"), "invalid"),
        ("ana", state_change(2, "self", "lifecycle", "asleep"), "invalid"),
        ("ana", state_change(2, "self", "lifecycle", "crashed"), "forbidden"),
        ("ana", state_change(2, "self", "task", "completed"), "ok"),
        ("ana", state_change(3, "self", "task", "working"), "task_finished"),
        ("guard", state_change(1, "guardrail", "lifecycle", "offline"), "forbidden"),
        ("guard", state_change(1, "guardrail", "governance", "quarantined"), "ok"),
        ("ana", register("second"), "ok"),
        ("ana", state_change(4, "self", "governance", "normal"), "forbidden"),
        ("chief", state_change(1, "operator", "governance", "normal"), "ok"),
        ("guard", state_change(2, "guardrail", "governance", "sandboxed"), "ok"),
        ("init", state_change(1, "supervisor", "lifecycle", "crashed"), "ok"),
    ] {
        assert_eq!(bus.call_outcome(caller, "report", body.clone()), expected, "{caller} {body}");
    }

    bus.advance_ms(60_000);
    assert_eq!(snapshot_field(&mut bus, "lifecycle"), "crashed");
    assert_eq!(snapshot_field(&mut bus, "governance"), "sandboxed");
}

#[test]
fn old_and_repeated_events_change_nothing_and_a_new_run_counts_afresh() {
    let mut bus = start();
    for (body, is_applied) in [
        (state_change(u64::MAX, "self", "lifecycle", "busy"), true),
        (state_change(u64::MAX - 1, "self", "lifecycle", "idle"), false),
        (register("first"), false),
        (register("second"), true),
        (event("deregister", 2, json!({})), true),
    ] {
        assert_eq!(bus.call("ana", "report", body.clone())["applied"], is_applied, "{body}");
    }

    assert_eq!(bus.call_outcome("ana", "report", event("heartbeat", 3, json!({}))), "unknown_agent");
    bus.advance_ms(60_000);
    assert_eq!(snapshot_field(&mut bus, "lifecycle"), "offline");
}

#[test]
fn work_without_progress_stalls_and_only_a_rise_restarts_the_clock_or_ends_it() {
    let mut bus = start();
    let heartbeat = |seq, progress_seq: u64| event("heartbeat", seq, json!({ "progressSeq": progress_seq }));
    report_ok(&mut bus, event("register", 1, json!({ "heartbeatIntervalSec": 300, "stallAfterSec": 10 })));

    // A task that waits for input is not expected to make progress.
    report_ok(&mut bus, state_change(2, "self", "task", "input-required"));
    bus.advance_ms(60_000);

    report_ok(&mut bus, state_change(3, "self", "task", "working"));
    bus.advance_ms(9_000);
    report_ok(&mut bus, heartbeat(4, 5));
    bus.advance_ms(9_000);
    report_ok(&mut bus, state_change(5, "self", "task", "retrying"));
    report_ok(&mut bus, heartbeat(6, 5));
    assert_eq!(snapshot_field(&mut bus, "health"), "healthy");

    bus.advance_ms(1_000);
    bus.fail_over();
    report_ok(&mut bus, heartbeat(7, 5));
    assert_eq!(snapshot_field(&mut bus, "health"), "stalled");

    report_ok(&mut bus, heartbeat(8, 6));
    assert_eq!(snapshot_field(&mut bus, "health"), "healthy");
}

#[test]
fn a_task_times_out_late_after_a_takeover_but_never_early_and_stays_so() {
    let mut bus = start();
    let mut queue_task = state_change(2, "self", "task", "queued");
    queue_task["maxDurationSec"] = json!(3);
    report_ok(&mut bus, queue_task);

    bus.advance_ms(2_000);
    bus.fail_over();
    bus.advance_ms(2_999);
    assert_eq!(snapshot_field(&mut bus, "tasks"), json!({ "t": "queued" }));

    bus.advance_ms(3_000);
    assert_eq!(snapshot_field(&mut bus, "tasks"), json!({ "t": "timed-out" }));
    assert_eq!(bus.call_outcome("ana", "report", state_change(3, "self", "task", "completed")), "task_finished");
}

#[test]
fn a_quarantine_is_enforced_only_once_both_services_confirm_that_one() {
    let mut bus = start();
    for to in ["quarantined", "normal", "quarantined"] {
        assert_eq!(bus.call_outcome("guard", "govern", json!({ "agent_id": "ana", "to": to })), "ok");
    }

    for (by, serial, is_enforced) in [(Lease, 1, false), (Delegation, 2, false), (Lease, 2, true)] {
        bus.deliver_message(by, ServiceMessage::QuarantineEnforced { name: "ana".parse().unwrap(), serial, by });
        assert_eq!(snapshot_field(&mut bus, "quarantineEnforced"), is_enforced);
    }
}

#[test]
fn a_guardrail_that_registers_again_counts_afresh_about_others_too() {
    let mut bus = start();
    bus.call("guard", "report", state_change(9, "guardrail", "governance", "sandboxed"));
    bus.call("guard", "report", event("register", 1, json!({ "agentId": "guard", "heartbeatIntervalSec": 9 })));
    bus.call("guard", "report", state_change(2, "guardrail", "governance", "quarantined"));
    assert_eq!(snapshot_field(&mut bus, "governance"), "quarantined");
}

#[test]
fn an_id_that_has_been_gone_for_a_week_is_forgotten_unless_it_is_restricted_or_one_of_the_crew() {
    let mut bus = start();
    for agent_id in ["ana:gone", "ana:restricted"] {
        report_ok(&mut bus, event("register", 1, json!({ "agentId": agent_id, "heartbeatIntervalSec": 1 })));
    }
    bus.call("guard", "govern", json!({ "agent_id": "ana:restricted", "to": "sandboxed" }));

    bus.advance_ms(10_000);
    bus.suspend_ms(7 * 86_400_000);
    bus.advance_ms(10_000);

    let list = bus.call("bo", "list", json!({}));
    let agent_ids: Vec<_> = list["agents"].as_array().unwrap().iter().map(|agent| &agent["agentId"]).collect();
    assert_eq!(agent_ids, ["ana", "ana:restricted"]);
}
