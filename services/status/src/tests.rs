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

fn event(event_type: &str, seq: u64, mut fields: Value) -> Value {
    let common = json!({
        "aspVersion": "0.1", "type": event_type, "agentId": "ana", "eventId": format!("{event_type} {seq} {}", fields["source"]),
        "seq": seq, "ts": "2026-01-05T09:00:00Z",
    });
    for (key, value) in common.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(key).or_insert(value.clone());
    }
    fields
}

fn change(seq: u64, source: &str, dimension: &str, to: &str) -> Value {
    event(
        "state_change",
        seq,
        json!({ "source": source, "dimension": dimension, "from": "x-guess", "to": to, "taskId": "t" }),
    )
}

fn register(event_id: &str) -> Value {
    event("register", 1, json!({ "heartbeatIntervalSec": 2, "eventId": event_id }))
}

fn bus() -> Bus {
    let mut bus = TestService::new(&[
        ("ana", Role::Agent),
        ("bo", Role::Agent),
        ("guard", Role::Guardrail),
        ("init", Role::Supervisor),
    ]);
    assert_eq!(bus.call_outcome("ana", "report", register("first")), "ok");
    bus.take_published();
    bus
}

fn show(bus: &mut Bus, field: &str) -> Value {
    bus.call("bo", "show", json!({ "agent_id": "ana" }))["agent"][field].clone()
}

#[test]
fn silence_makes_an_agent_unreachable_and_its_next_event_brings_it_back() {
    let mut bus = bus();
    bus.advance_ms(4_000);
    bus.call(
        "ana",
        "report",
        event("heartbeat", 2, json!({ "activity": "tool-call", "metrics": { "tokensIn": 1.0 } })),
    );
    assert!(
        matches!(bus.take_published()[..], [(OutboundSubject::Status(_), _)]),
        "a plain heartbeat is streamed and not recorded"
    );
    bus.advance_ms(4_999);
    bus.call("ana", "report", event("heartbeat", 2, json!({})));
    bus.call("bo", "report", change(1, "peer", "health", "degraded"));
    assert_eq!(
        [show(&mut bus, "lifecycle"), show(&mut bus, "health"), show(&mut bus, "activity")],
        ["online", "healthy", "tool-call"]
    );
    bus.advance_ms(1);
    assert_eq!((show(&mut bus, "lifecycle"), show(&mut bus, "stale")), (json!("unreachable"), json!(true)));
    bus.call("ana", "report", event("heartbeat", 3, json!({ "lifecycle": "busy" })));
    assert_eq!((show(&mut bus, "lifecycle"), show(&mut bus, "stale")), (json!("busy"), json!(false)));
}

#[test]
fn nobody_is_judged_for_our_outage_or_the_machines_sleep() {
    for disturb in [TestService::fail_over, |bus: &mut Bus| bus.suspend_ms(3_600_000)] {
        let mut bus = bus();
        bus.advance_ms(4_900);
        disturb(&mut bus);
        bus.advance_ms(5_000);
        assert_eq!(show(&mut bus, "lifecycle"), "online");
        bus.advance_ms(2_000);
        assert_eq!(show(&mut bus, "lifecycle"), "unreachable");
    }
}

#[test]
fn each_source_sets_only_what_is_its_to_set() {
    let mut bus = bus();
    for (agent, body, expected) in [
        ("bo", event("heartbeat", 2, json!({})), "forbidden"),
        ("bo", event("heartbeat", 2, json!({ "agentId": "bo" })), "unknown_agent"),
        ("bo", change(1, "guardrail", "governance", "quarantined"), "forbidden"),
        ("ana", change(2, "server", "lifecycle", "idle"), "invalid"),
        ("ana", change(2, "self", "lifecycle", "unreachable"), "invalid"),
        ("ana", change(2, "self", "lifecycle", "asleep"), "invalid"),
        ("ana", change(2, "self", "lifecycle", "crashed"), "forbidden"),
        ("ana", change(2, "self", "task", "completed"), "ok"),
        ("ana", change(3, "self", "task", "working"), "task_finished"),
        ("guard", change(1, "guardrail", "lifecycle", "offline"), "forbidden"),
        ("guard", change(1, "guardrail", "governance", "quarantined"), "ok"),
        ("ana", register("second"), "ok"),
        ("ana", change(4, "self", "governance", "normal"), "forbidden"),
        ("chief", change(1, "operator", "governance", "normal"), "ok"),
        ("guard", change(2, "guardrail", "governance", "sandboxed"), "ok"),
        ("init", change(1, "supervisor", "lifecycle", "crashed"), "ok"),
    ] {
        assert_eq!(bus.call_outcome(agent, "report", body.clone()), expected, "{agent} {body}");
    }
    bus.advance_ms(60_000);
    assert_eq!([show(&mut bus, "lifecycle"), show(&mut bus, "governance")], ["crashed", "sandboxed"]);
}

#[test]
fn old_and_repeated_events_change_nothing_and_a_new_run_counts_afresh() {
    let mut bus = bus();
    for (body, applied) in [
        (change(u64::MAX, "self", "lifecycle", "busy"), true),
        (change(u64::MAX - 1, "self", "lifecycle", "idle"), false),
        (register("first"), false),
        (register("second"), true),
        (event("deregister", 2, json!({})), true),
    ] {
        assert_eq!(bus.call("ana", "report", body.clone())["applied"], applied, "{body}");
    }
    assert_eq!(bus.call_outcome("ana", "report", event("heartbeat", 3, json!({}))), "unknown_agent");
    bus.advance_ms(60_000);
    assert_eq!(show(&mut bus, "lifecycle"), "offline");
}

#[test]
fn work_without_progress_stalls_and_only_a_rise_restarts_the_clock_or_ends_it() {
    let mut bus = bus();
    let send = |bus: &mut Bus, body: Value| assert_eq!(bus.call_outcome("ana", "report", body), "ok");
    let progress = |seq, progress: u64| event("heartbeat", seq, json!({ "progressSeq": progress }));
    send(&mut bus, event("register", 1, json!({ "heartbeatIntervalSec": 300, "stallAfterSec": 10 })));
    send(&mut bus, change(2, "self", "task", "input-required"));
    bus.advance_ms(60_000);
    send(&mut bus, change(3, "self", "task", "working"));
    bus.advance_ms(9_000);
    send(&mut bus, progress(4, 5));
    bus.advance_ms(9_000);
    send(&mut bus, change(5, "self", "task", "retrying"));
    send(&mut bus, progress(6, 5));
    assert_eq!(show(&mut bus, "health"), "healthy");
    bus.advance_ms(1_000);
    bus.fail_over();
    send(&mut bus, progress(7, 5));
    assert_eq!(show(&mut bus, "health"), "stalled");
    send(&mut bus, progress(8, 6));
    assert_eq!(show(&mut bus, "health"), "healthy");
}

#[test]
fn a_task_times_out_late_after_a_takeover_but_never_early_and_stays_so() {
    let mut bus = bus();
    let mut begin = change(2, "self", "task", "queued");
    begin["maxDurationSec"] = json!(3);
    bus.call("ana", "report", begin);
    bus.advance_ms(2_000);
    bus.fail_over();
    bus.advance_ms(2_999);
    assert_eq!(show(&mut bus, "tasks"), json!({ "t": "queued" }));
    bus.advance_ms(3_000);
    assert_eq!(show(&mut bus, "tasks"), json!({ "t": "timed-out" }));
    assert_eq!(bus.call_outcome("ana", "report", change(3, "self", "task", "completed")), "task_finished");
}

#[test]
fn a_quarantine_is_enforced_only_once_both_services_confirm_that_one() {
    let mut bus = bus();
    for to in ["quarantined", "normal", "quarantined"] {
        assert_eq!(bus.call_outcome("guard", "govern", json!({ "agent_id": "ana", "to": to })), "ok");
    }
    for (by, serial, is_enforced) in [(Lease, 1, false), (Delegation, 2, false), (Lease, 2, true)] {
        bus.deliver_message(by, ServiceMessage::QuarantineEnforced { name: "ana".parse().unwrap(), serial, by });
        assert_eq!(show(&mut bus, "quarantineEnforced"), is_enforced);
    }
}

#[test]
fn a_guardrail_that_registers_again_counts_afresh_about_others_too() {
    let mut bus = bus();
    bus.call("guard", "report", change(9, "guardrail", "governance", "sandboxed"));
    bus.call("guard", "report", event("register", 1, json!({ "agentId": "guard", "heartbeatIntervalSec": 9 })));
    bus.call("guard", "report", change(2, "guardrail", "governance", "quarantined"));
    assert_eq!(show(&mut bus, "governance"), "quarantined");
}

#[test]
fn an_id_that_has_been_gone_for_a_week_is_forgotten_unless_it_is_flagged_or_one_of_the_crew() {
    let mut bus = bus();
    for id in ["ana:gone", "ana:flagged"] {
        bus.call("ana", "report", event("register", 1, json!({ "agentId": id, "heartbeatIntervalSec": 1 })));
    }
    bus.call("guard", "govern", json!({ "agent_id": "ana:flagged", "to": "sandboxed" }));
    bus.advance_ms(10_000);
    bus.suspend_ms(7 * 86_400_000);
    bus.advance_ms(10_000);
    let agents = bus.call("bo", "list", json!({}))["agents"].take();
    assert_eq!(
        Vec::from_iter(agents.as_array().unwrap().iter().map(|agent| &agent["agentId"])),
        ["ana", "ana:flagged"]
    );
}
