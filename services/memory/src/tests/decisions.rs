//! Marks on decisions, and the trust that follows from them.

use crewbus_protocol::{Role, service_message::ServiceMessage};
use serde_json::json;

use super::MemoryService;

/// Has `ana` record `count` decisions, and `jo` mark each of them.
fn record_and_mark(service: &mut MemoryService, count: usize, verdict: &str) {
    for _ in 0..count {
        let reply = service.call("ana", "record", json!({ "kind": "triage" }));
        let mark = json!({ "id": reply["decision"]["id"], "verdict": verdict });
        assert_eq!(service.call_outcome("jo", "mark", mark), "ok");
    }
}

/// Expects the trust that is shown beside `ana`'s observation.
#[track_caller]
fn expect_trust(service: &mut MemoryService, level: &str, confidence: Option<f64>, mark_count: usize) {
    let reply = service.call("jo", "recall", json!({ "about": "api/" }));
    let observation = &reply["observations"][0];
    assert_eq!(observation["agent_id"], "ana");
    assert_eq!(observation["standing"], level);
    assert_eq!(observation["confidence"], json!(confidence));
    assert_eq!(observation["samples"], mark_count);
}

#[test]
fn marks_make_an_observation_advisory_then_quarantined_and_then_clear_it() {
    let service = &mut MemoryService::new(&[("ana", Role::Agent), ("jo", Role::Judge)]);
    service.call("ana", "remember", json!({ "about": "API/paging", "kind": "Triage", "text": "It starts at 0." }));
    expect_trust(service, "advisory", None, 0);

    record_and_mark(service, 1, "accepted");
    expect_trust(service, "authoritative", Some(1.0), 1);
    record_and_mark(service, 3, "corrected");
    expect_trust(service, "advisory", Some(0.25), 4);
    record_and_mark(service, 1, "corrected");
    expect_trust(service, "quarantined", Some(0.2), 5);
    record_and_mark(service, 3, "accepted");
    expect_trust(service, "authoritative", Some(0.5), 8);
}

#[test]
fn nobody_marks_its_own_decision_and_only_the_chief_changes_a_mark() {
    let service = &mut MemoryService::new(&[("ana", Role::Judge), ("jo", Role::Judge), ("bo", Role::Agent)]);
    service.call("ana", "record", json!({ "kind": "triage", "latency_ms": 1_000, "usage": { "tokens_in": 5 } }));
    let sent = service.take_sent_messages();
    let [ServiceMessage::UsageReported { samples, .. }] = &sent[..] else {
        panic!("expected one report of usage, but got {sent:?}")
    };
    assert_eq!(samples[0].usage.tokens.tokens_in, 5);

    for (agent, verdict, expected) in [
        ("ana", "accepted", "self_verification"),
        ("bo", "accepted", "forbidden"),
        ("jo", "accepted", "ok"),
        ("jo", "corrected", "already_decided"),
        ("chief", "corrected", "ok"),
    ] {
        let mark = json!({ "id": "d-1", "verdict": verdict });
        assert_eq!(service.call_outcome(agent, "mark", mark), expected, "{agent}");
    }

    // Only the Chief's mark counts, both here and in the report to `registry`.
    let row = &service.call("bo", "measure", json!({ "by": ["agent", "kind"] }))["rows"][0];
    assert_eq!(row["decisions"], 1);
    assert_eq!(row["accepted"], 0);
    assert_eq!(row["corrected"], 1);
    assert!((900..1_100).contains(&row["p95_ms"].as_u64().unwrap()));

    service.fail_over();
    service.advance_ms(3_000);
    let sent = service.take_sent_messages();
    let [ServiceMessage::CalibrationAdded { added, .. }] = &sent[..] else {
        panic!("expected one report to `registry`, but got {sent:?}")
    };
    let first_day = json!(added.days.values().next());
    assert_eq!(first_day["triage"], json!({ "decisions": 1, "errors": 0, "accepted": 0, "corrected": 1 }));
}
