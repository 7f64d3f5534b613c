//! Tasks that one agent delegates to another.

use serde_json::json;

use super::{attempt, expect, failure, passing_verdict, service_with_tasks, take_mail};

#[test]
fn a_delegation_is_recorded_with_its_chain_and_gains_no_rights() {
    let service = &mut service_with_tasks(&[json!({ "criteria": "All of it." })]);
    service.call("ana", "claim", json!({}));
    service.take_published();

    let part = json!({ "title": "part", "to": "bo", "criteria": "Half.", "context": "Why.", "ttl_ms": 9000 });
    service.call("ana", "add", part);
    let published = service.take_published();
    let (_, event) = published.iter().find(|(_, event)| event["kind"] == "agent_delegation").unwrap();
    assert_eq!(event["from_agent_id"], "ana");
    assert_eq!(event["to_agent_id"], "bo");
    assert_eq!(event["task"], "part");
    assert_eq!(event["criteria"], "Half.");
    assert_eq!(event["context"], "Why.");
    assert_eq!(event["ttl_ms"], 9000);

    expect(service, "bo", "claim", json!({}), "t-2 claimed");
    expect(service, "bo", "add", json!({ "title": "back", "to": "ana" }), "delegation_cycle");
    expect(service, "bo", "add", json!({ "title": "rush", "priority": "critical" }), "forbidden");
    expect(service, "bo", "add", json!({ "title": "dated", "due": "2030-01-01T00:00:00Z" }), "forbidden");
    expect(service, "ana", "update", json!({ "id": "t-2", "priority": "high" }), "forbidden");

    let task = &service.call("bo", "add", json!({ "title": "smaller", "to": "cy" }))["task"];
    assert_eq!(task["chain"], json!(["chief", "ana", "bo", "cy"]));
    assert_eq!(task["origin"], json!({ "task_id": "t-1", "title": "work", "criteria": "All of it.", "hops": 2 }));
}

#[test]
fn the_delegator_hears_of_completion_failure_and_abandonment() {
    let service = &mut service_with_tasks(&[]);
    for ttl_ms in [60_000, 60_000, 1_000] {
        service.call("ana", "add", json!({ "title": "part", "to": "bo", "ttl_ms": ttl_ms }));
    }

    service.call("bo", "claim", json!({}));
    service.call("bo", "submit", attempt("t-1", 1));
    service.call("judy", "verify", passing_verdict("t-1", 1));
    assert_eq!(take_mail(service), ["ana verification_request", "ana task_complete"]);

    // `t-2` uses up its attempts, and then `t-3` runs out of time.
    for fence in 2..=5 {
        assert!(take_mail(service).is_empty());
        service.call("bo", "claim", json!({ "id": "t-2" }));
        service.call("bo", "fail", failure("t-2", fence));
    }
    service.advance_ms(1_000);
    assert_eq!(take_mail(service), ["ana task_failed", "ana task_failed"]);
}
