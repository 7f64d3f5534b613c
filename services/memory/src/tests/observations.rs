//! Observations that agents share.

use crewbus_protocol::Role;
use serde_json::json;

use super::MemoryService;

#[test]
fn an_observation_whose_subject_was_redacted_is_forgotten_by_the_same_subject() {
    let mut service = MemoryService::new(&[("ana", Role::Agent)]);
    let secret = format!("sk-ant-{}", "a1".repeat(16));
    let about = format!("the key {secret}");

    let reply = service.call("ana", "remember", json!({ "about": about, "text": "It has expired." }));
    let stored_subject = reply["observation"]["about"].as_str().unwrap();
    assert!(!stored_subject.contains(&secret));

    assert_eq!(service.call_outcome("ana", "forget", json!({ "about": about })), "ok");
    assert_eq!(service.call("ana", "recall", json!({}))["observations"], json!([]));
}
