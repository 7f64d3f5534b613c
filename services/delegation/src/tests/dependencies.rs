//! Tasks that wait for other tasks.

use serde_json::json;

use super::{attempt, expect, service_with_tasks};

#[test]
fn a_parent_waits_for_its_children_and_cycles_are_refused() {
    let service = &mut service_with_tasks(&[json!({}), json!({ "after": ["t-1"] })]);
    expect(service, "ana", "add", json!({ "title": "part", "parent": "t-1" }), "forbidden");
    expect(service, "ana", "claim", json!({}), "t-1 claimed");

    expect(service, "ana", "add", json!({ "title": "part", "parent": "t-1", "after": ["t-2"] }), "delegation_cycle");
    expect(service, "ana", "add", json!({ "title": "part", "after": ["t-3"] }), "not_found");
    expect(service, "ana", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "delegation_cycle");
    expect(service, "ana", "add", json!({ "title": "part", "check_command": "true" }), "forbidden");
    expect(service, "ana", "add", json!({ "title": "part", "check": "None" }), "forbidden");

    expect(service, "ana", "add", json!({ "title": "part", "parent": "t-1", "to": "bo" }), "t-3 ready");
    expect(service, "ana", "submit", attempt("t-1", 1), "task_blocked");
    expect(service, "ana", "release", attempt("t-1", 1), "t-1 blocked");

    expect(service, "bo", "cancel", json!({ "id": "t-3" }), "forbidden");
    expect(service, "ana", "cancel", json!({ "id": "t-3" }), "t-3 canceled");
    expect(service, "ana", "show", json!({ "id": "t-1" }), "t-1 ready");
    let child = &service.call("bo", "show", json!({ "id": "t-3" }))["task"];
    assert_eq!(child["chain"], json!(["chief", "ana", "bo"]));
}

#[test]
fn a_canceled_blocker_leaves_its_dependent_for_the_chief() {
    let service = &mut service_with_tasks(&[json!({}), json!({ "after": ["t-1"] })]);
    expect(service, "chief", "cancel", json!({ "id": "t-1" }), "t-1 canceled");
    expect(service, "ana", "claim", json!({}), "nothing_ready");

    let board = service.call("chief", "board", json!({}));
    assert_eq!(board["stuck"][0]["note"], "it waits for t-1, which was canceled or reverted");
    expect(service, "chief", "reopen", json!({ "id": "t-2" }), "t-2 ready");
}
