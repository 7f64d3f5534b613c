//! The limits that a work role puts on an agent, and the work that an idle agent gets.

use crewbus_protocol::service_message::{AgentChange, ServiceMessage};
use serde_json::{Value, json};

use super::{TaskService, attempt, expect, failing_verdict, passing_verdict, service_with_tasks};

fn set_role_limits(service: &mut TaskService, agent: &str, limits: Value) {
    let role_limits = serde_json::from_value(limits).unwrap();
    service.announce(agent, AgentChange::CapabilitiesChanged { capabilities: Vec::new(), role_limits });
}

fn is_repeated_failure_alarm(message: &ServiceMessage) -> bool {
    matches!(message, ServiceMessage::ForwardedRequest { body, .. } if body["escalation_type"] == "repeated_failure")
}

#[test]
fn a_fix_needs_evidence_and_has_only_so_much_time_and_so_many_iterations() {
    let service = &mut service_with_tasks(&[json!({})]);
    set_role_limits(service, "ana", json!({ "max_iterations": 2, "timeout_seconds": 1, "before_and_after": true }));
    expect(service, "ana", "claim", json!({ "ttl_ms": 2000 }), "t-1 claimed");
    expect(service, "ana", "submit", attempt("t-1", 1), "invalid");

    service.advance_ms(1_000);
    expect(service, "ana", "renew", attempt("t-1", 1), "stale_fence");

    service.advance_ms(1_000);
    let with_evidence = json!({ "id": "t-1", "fence": 2, "evidence": { "before": "red", "after": "green" } });
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "submit", with_evidence, "t-1 verifying");
    expect(service, "judy", "verify", failing_verdict("t-1", 2), "t-1 failed");
}

#[test]
fn a_judge_sees_only_the_artifact_checks_first_and_does_no_work() {
    let service = &mut service_with_tasks(&[json!({ "context": "private", "criteria": "Short." }), json!({})]);
    set_role_limits(service, "judy", json!({ "max_iterations": 2, "timeout_seconds": 1, "isolated": true }));
    service.call("ana", "claim", json!({}));
    service.call("ana", "submit", json!({ "id": "t-1", "fence": 1, "summary": "private" }));

    let shown = service.call("judy", "show", json!({ "id": "t-1" }));
    let board = service.call("judy", "board", json!({}));
    assert_eq!(shown["task"]["criteria"], "Short.");
    assert!(!shown.to_string().contains("private"));
    assert!(!board.to_string().contains("private"));
    expect(service, "judy", "list", json!({}), "forbidden");
    expect(service, "judy", "add", json!({ "title": "fix it" }), "forbidden");

    let check_results = json!({ "id": "t-1", "fence": 1, "checks": "green" });
    expect(service, "judy", "verify", passing_verdict("t-1", 1), "forbidden");
    expect(service, "judy", "examine", check_results.clone(), "t-1 verifying");

    service.advance_ms(1_001);
    expect(service, "judy", "verify", passing_verdict("t-1", 1), "stale_fence");
    expect(service, "judy", "examine", check_results.clone(), "t-1 verifying");
    expect(service, "judy", "examine", check_results, "budget_exceeded");
    expect(service, "judy", "verify", passing_verdict("t-1", 1), "t-1 done");
}

#[test]
fn triage_gives_up_after_three_repairs_and_the_chief_is_asked() {
    let service = &mut service_with_tasks(&[json!({})]);
    set_role_limits(service, "ana", json!({ "max_iterations": 5, "timeout_seconds": 1800, "max_failures": 3 }));
    for (fence, expected) in [(1, "t-1 ready"), (2, "t-1 ready"), (3, "t-1 failed")] {
        service.call("ana", "claim", json!({}));
        expect(service, "ana", "fail", json!({ "id": "t-1", "fence": fence, "reason": "Still red." }), expected);
    }

    service.advance_ms(3_000);
    assert!(service.take_sent_messages().iter().any(is_repeated_failure_alarm));
}

#[test]
fn an_idle_agent_that_observes_gets_one_task_to_look_and_change_nothing() {
    let service = &mut service_with_tasks(&[]);
    let scheduled_run = json!({ "name": "ana", "idle_behavior": "observe" });
    let first_reply = service.call("bus-registry", "beat", scheduled_run.clone());
    let second_reply = service.call("bus-registry", "beat", scheduled_run);
    assert_eq!(first_reply["task_id"], "t-1");
    assert_eq!(second_reply["task_id"], Value::Null);

    let task = &service.call("ana", "claim", json!({}))["task"];
    assert_eq!(task["read_only"], true);
    assert!(task["context"].as_str().unwrap().contains("propose no work"));
}
