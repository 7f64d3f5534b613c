//! Registering and pausing agents.

use crewbus_protocol::Role;
use crewbus_replica::test_service::TestService;
use serde_json::json;

use crate::Registry;

#[test]
fn names_are_unique_regardless_of_case_and_some_are_reserved() {
    let mut service = TestService::<Registry>::new(&[]);
    for (name, expected) in [
        ("ana", "ok"),
        ("ana", "ok"),
        ("Ana", "invalid"),
        ("Chief", "invalid"),
        ("BUS-x", "invalid"),
        ("crew", "invalid"),
        ("a.b", "invalid"),
    ] {
        assert_eq!(service.call_outcome("chief", "add", json!({ "name": name })), expected, "{name}");
    }
    service.call("chief", "add", json!({ "name": "ana", "capabilities": ["rust", "docs"] }));

    let agents = &service.call("chief", "list", json!({}))["agents"];
    assert_eq!(agents.as_array().unwrap().len(), 1);
    assert_eq!(agents[0]["capabilities"], json!(["docs", "rust"]));
    assert_eq!(agents[0]["liveness"], "active");
    assert_eq!(agents[0]["governance"], "normal");
}

#[test]
fn an_operator_or_the_chief_pauses_and_resumes_and_a_plain_agent_cannot() {
    let mut service = TestService::<Registry>::new(&[("ana", Role::Agent), ("ops", Role::Operator)]);
    service.call("chief", "add", json!({ "name": "ana" }));

    let paused = &service.call("ops", "pause", json!({ "name": "ana", "reason": "too eager" }))["agent"];
    assert_eq!(paused["paused"], true);
    assert_eq!(paused["reason"], "too eager");

    assert_eq!(service.call_outcome("ana", "resume", json!({ "name": "ana" })), "forbidden");
    assert_eq!(service.call("chief", "resume", json!({ "name": "ana" }))["agent"]["paused"], false);
    assert_eq!(service.call("chief", "pause", json!({ "name": "anna" }))["error"]["closest"], "ana");
}
