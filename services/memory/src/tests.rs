use crewbus_protocol::{Role, ServiceName, error::success_reply, service_message::ServiceMessage};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Memory;

fn bus() -> TestService<Memory> {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    bus.call("ana", "assume", json!({ "id": "api", "claim": "It pages.", "fresh_ms": 60_000 }));
    bus
}

fn confirm(bus: &mut TestService<Memory>, basis: &str) -> Value {
    bus.call("ana", "confirm", json!({ "id": "api", "basis": basis, "evidence": "seen" }))["assumption"]["state"]
        .clone()
}

/// The one request that another service was sent: its verb, body and ticket.
fn asked(bus: &mut TestService<Memory>) -> (String, Value, String) {
    let [ServiceMessage::ForwardedRequest { request_key: ticket, verb, body, .. }] = &bus.take_sent_messages()[..]
    else {
        panic!("one request is passed on")
    };
    (verb.clone(), body.clone(), ticket.clone())
}

#[test]
fn only_a_run_verifies_and_that_goes_stale() {
    let mut bus = bus();
    assert_eq!(["docs", "run", "docs"].map(|basis| confirm(&mut bus, basis)), ["documented", "verified", "verified"]);
    assert_eq!(bus.call_outcome("ana", "assume", json!({ "id": "api", "claim": "It streams." })), "invalid");
    assert_eq!(
        bus.call_outcome("ana", "assume", json!({ "id": "api", "claim": "It pages.", "fresh_ms": 90_000 })),
        "forbidden"
    );
    bus.fail_over();
    bus.suspend_ms(60_000);
    assert_eq!(["docs", "run"].map(|basis| confirm(&mut bus, basis)), ["stale", "verified"]);
}

#[test]
fn a_failure_holds_its_tasks_before_the_chief_is_asked_and_only_a_run_clears_it() {
    let mut bus = bus();
    let report = bus.start_call("ana", "refute", json!({ "id": "api", "evidence": "404" }));
    let (verb, _, ticket) = asked(&mut bus);
    assert_eq!((verb.as_str(), outcome(&bus.reply_at(&report))), ("hold", "waiting"));
    bus.fail_over();
    let reply = success_reply(&json!({ "is_holding": true, "count": 1, "tasks": ["t-1"] }));
    bus.deliver_message(ServiceName::Delegation, ServiceMessage::ForwardedReply { request_key: ticket, reply });
    let (verb, question, _) = asked(&mut bus);
    assert_eq!((verb.as_str(), &question["affects"]), ("raise", &json!(["t-1"])));
    let labels: Vec<_> = question["options"].as_array().unwrap().iter().map(|option| &option["label"]).collect();
    assert_eq!(labels, ["workaround", "build", "wait", "drop"]);

    assert_eq!((confirm(&mut bus, "docs"), bus.take_sent_messages().len()), (json!("failed"), 0));
    assert_eq!(confirm(&mut bus, "run"), "verified");
    assert!(
        matches!(&bus.take_sent_messages()[..], [ServiceMessage::ForwardedRequest { verb, .. }, ServiceMessage::ClearAlarm { .. }] if verb == "resume")
    );
}

#[test]
fn a_failure_that_the_chief_has_settled_is_not_asked_again() {
    let mut bus = bus();
    let report = bus.start_call("ana", "refute", json!({ "id": "api" }));
    let (ticket, reply) = (asked(&mut bus).2, success_reply(&json!({ "is_holding": false, "count": 0, "tasks": [] })));
    bus.deliver_message(ServiceName::Delegation, ServiceMessage::ForwardedReply { request_key: ticket, reply });
    assert_eq!((&bus.reply_at(&report)["assumption"]["state"], bus.take_sent_messages().len()), (&json!("failed"), 0));
}

#[test]
fn marks_make_an_observation_advisory_then_quarantined_and_then_clear_it() {
    let mut bus = TestService::<Memory>::new(&[("ana", Role::Agent), ("jo", Role::Judge)]);
    bus.call("ana", "remember", json!({ "about": "API/paging", "kind": "Triage", "text": "It starts at 0." }));
    let mark = |bus: &mut TestService<Memory>, verdict: &str, times| {
        for _ in 0..times {
            let id = bus.call("ana", "record", json!({ "kind": "triage" }))["decision"]["id"].clone();
            assert_eq!(bus.call_outcome("jo", "mark", json!({ "id": id, "verdict": verdict })), "ok");
        }
        let seen = &bus.call("jo", "recall", json!({ "about": "api/" }))["observations"][0];
        format!("{} {} {} {}", seen["agent_id"], seen["standing"], seen["confidence"], seen["samples"]).replace('"', "")
    };
    assert_eq!(mark(&mut bus, "accepted", 0), "ana advisory null 0");
    assert_eq!(mark(&mut bus, "accepted", 1), "ana authoritative 1.0 1");
    assert_eq!(mark(&mut bus, "corrected", 3), "ana advisory 0.25 4");
    assert_eq!(mark(&mut bus, "corrected", 1), "ana quarantined 0.2 5");
    assert_eq!(mark(&mut bus, "accepted", 3), "ana authoritative 0.5 8");
}

#[test]
fn nobody_marks_its_own_decision_and_only_the_chief_changes_a_mark() {
    let mut bus = TestService::<Memory>::new(&[("ana", Role::Judge), ("jo", Role::Judge), ("bo", Role::Agent)]);
    bus.call("ana", "record", json!({ "kind": "triage", "latency_ms": 1_000, "usage": { "tokens_in": 5 } }));
    assert!(
        matches!(&bus.take_sent_messages()[..], [ServiceMessage::UsageReported { samples, .. }] if samples[0].usage.tokens_in == 5)
    );
    for (who, verdict, expected) in [
        ("ana", "accepted", "self_verification"),
        ("bo", "accepted", "forbidden"),
        ("jo", "accepted", "ok"),
        ("jo", "corrected", "already_decided"),
        ("chief", "corrected", "ok"),
    ] {
        assert_eq!(bus.call_outcome(who, "mark", json!({ "id": "d-1", "verdict": verdict })), expected, "{who}");
    }
    let row = &bus.call("bo", "measure", json!({ "by": ["agent", "kind"] }))["rows"][0];
    assert_eq!([&row["accepted"], &row["corrected"], &row["decisions"]], [0, 1, 1]);
    assert!((900..1_100).contains(&row["p95_ms"].as_u64().unwrap()));
    bus.fail_over();
    bus.advance_ms(3_000);
    let [ServiceMessage::CalibrationAdded { added, .. }] = &bus.take_sent_messages()[..] else {
        panic!("the registry is told once")
    };
    assert_eq!(
        json!(added.days.values().next())["triage"],
        json!({ "decisions": 1, "errors": 0, "accepted": 0, "corrected": 1 })
    );
}
