//! Who may give a verdict, and when it makes a task done.

use serde_json::json;

use super::{attempt, commit, expect, expect_reply, failure, merge_verdict, passing_verdict, service_with_tasks};

#[test]
fn nobody_who_held_an_attempt_may_verify_and_done_releases_the_dependents() {
    let service = &mut service_with_tasks(&[json!({}), json!({ "after": ["t-1"] })]);
    expect(service, "chief", "claim", json!({}), "t-1 claimed");
    expect(service, "chief", "fail", failure("t-1", 1), "t-1 ready");
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "judy", "verify", passing_verdict("t-1", 2), "stale_fence");
    expect(service, "ana", "submit", attempt("t-1", 1), "stale_fence");
    expect(service, "ana", "submit", attempt("t-1", 2), "t-1 verifying");

    expect(service, "ana", "verify", passing_verdict("t-1", 2), "self_verification");
    expect(service, "chief", "verify", passing_verdict("t-1", 2), "self_verification");
    expect(service, "bo", "verify", passing_verdict("t-1", 2), "forbidden");

    let waiting_claim = service.start_call("bo", "claim", json!({ "wait_ms": 1000 }));
    expect(service, "judy", "verify", passing_verdict("t-1", 2), "t-1 done");
    expect(service, "ana", "claim", json!({ "id": "t-1" }), "task_finished");
    expect_reply(service, &waiting_claim, "t-2 claimed");
}

#[test]
fn a_task_can_be_read_at_the_moment_that_its_verdict_is_stored() {
    let service = &mut service_with_tasks(&[json!({})]);
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "submit", attempt("t-1", 1), "t-1 verifying");

    let show = service.start_call_with_next_write("bo", "show", json!({ "id": "t-1" }));
    expect(service, "judy", "verify", passing_verdict("t-1", 1), "t-1 done");
    expect_reply(service, &show, "t-1 done");
}

#[test]
fn a_commit_is_done_only_when_a_judge_merges_it_onto_the_ledgers_head() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    for (id, fence) in [("t-1", 1), ("t-2", 2)] {
        service.call("ana", "claim", json!({}));
        service.call("ana", "submit", json!({ "id": id, "fence": fence, "commit": commit(9) }));
    }

    expect(service, "chief", "verify", passing_verdict("t-1", 1), "t-1 verifying");
    expect(service, "chief", "verify", merge_verdict("t-1", 1, 0, 1), "forbidden");
    expect(service, "judy", "verify", merge_verdict("t-1", 1, 0, 1), "t-1 done");

    // The head has moved from commit 0 to commit 1.
    expect(service, "judy", "verify", merge_verdict("t-2", 2, 0, 2), "stale_fence");
    expect(service, "judy", "verify", merge_verdict("t-2", 2, 1, 2), "t-2 done");
    assert_eq!(service.call("ana", "board", json!({ "repository": "r" }))["head"], commit(2));
}

#[test]
fn only_the_chief_lets_a_task_change_tests() {
    let service = &mut service_with_tasks(&[json!({ "changes_tests": true })]);
    expect(service, "ana", "add", json!({ "title": "mine", "changes_tests": true }), "forbidden");
    expect(service, "ana", "add", json!({ "title": "mine" }), "t-2 ready");
    expect(service, "ana", "update", json!({ "id": "t-2", "changes_tests": true }), "forbidden");
    expect(service, "chief", "update", json!({ "id": "t-2", "changes_tests": true }), "t-2 ready");
}

#[test]
fn a_submission_can_be_answered_only_while_it_is_held() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    let answer = |id: &str| json!({ "id": id, "answer": "Use Postgres." });
    for (id, fence, summary) in [("t-1", 1, "DONE: it works"), ("t-2", 2, "I could not finish this.")] {
        service.call("ana", "claim", json!({ "id": id }));
        service.call("ana", "submit", json!({ "id": id, "fence": fence, "commit": commit(1), "summary": summary }));
    }

    expect(service, "chief", "reply", answer("t-1"), "already_decided");
    expect(service, "bo", "reply", answer("t-2"), "forbidden");
    let task = &service.call("chief", "reply", answer("t-2"))["task"];
    assert_eq!(task["state"], "ready");
    assert_eq!(task["attempts"], 0);
    assert_eq!(task["inquiries"][0]["question"], "I could not finish this.");
    assert_eq!(task["history"][0]["commit"], commit(1));
}
