use super::*;

#[test]
fn names_are_unique_regardless_of_case_and_some_are_reserved() {
    let mut bus = TestService::<Registry>::new(&[]);
    for (name, expected) in [
        ("ana", "ok"),
        ("ana", "ok"),
        ("Ana", "invalid"),
        ("Chief", "invalid"),
        ("BUS-x", "invalid"),
        ("crew", "invalid"),
        ("a.b", "invalid"),
    ] {
        assert_eq!(bus.call_outcome("chief", "add", json!({ "name": name })), expected, "{name}");
    }
    bus.call("chief", "add", json!({ "name": "ana", "capabilities": ["rust", "docs"] }));
    let agents = bus.call("chief", "list", json!({}))["agents"].clone();
    assert_eq!(agents.as_array().unwrap().len(), 1);
    assert_eq!(agents[0]["capabilities"], json!(["docs", "rust"]));
    assert_eq!((&agents[0]["liveness"], &agents[0]["governance"]), (&json!("active"), &json!("normal")));
}

#[test]
fn only_those_in_charge_pause_and_resume() {
    let mut bus = TestService::<Registry>::new(&[("ana", Role::Agent), ("ops", Role::Operator)]);
    bus.call("chief", "add", json!({ "name": "ana" }));
    let paused = bus.call("ops", "pause", json!({ "name": "ana", "reason": "too eager" }));
    assert_eq!((&paused["agent"]["paused"], &paused["agent"]["reason"]), (&json!(true), &json!("too eager")));
    assert_eq!(bus.call_outcome("ana", "resume", json!({ "name": "ana" })), "forbidden");
    assert_eq!(bus.call("chief", "resume", json!({ "name": "ana" }))["agent"]["paused"], false);
    assert_eq!(bus.call("chief", "pause", json!({ "name": "anna" }))["error"]["closest"], "ana");
}
