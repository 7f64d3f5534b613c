//! Submissions that the judge cannot merge, because they conflict or because the base is red.

use serde_json::{Value, json};

use super::{TaskService, commit, empty_replay, expect, open_stack, service_with_tasks, start_run};
use crate::state::KEEP_FOR_AUTHOR_TIMEOUT;

/// Has `ana` claim `t-1` and submit a commit. Returns the attempt's fence.
fn claim_and_submit(service: &mut TaskService, commit_digit: u8) -> Value {
    let claimed = service.call("ana", "claim", json!({ "id": "t-1" }));
    let fence = claimed["task"]["fence"].clone();
    let submission = json!({ "id": "t-1", "fence": fence, "commit": commit(commit_digit) });
    expect(service, "ana", "submit", submission, "t-1 verifying");
    fence
}

/// The body of a `return` request for `t-1`.
fn conflict(fence: &Value) -> Value {
    json!({ "id": "t-1", "fence": fence, "reason": "it conflicts" })
}

/// The body of a `triage` request.
fn red_base(commit_digit: u8) -> Value {
    json!({ "repository": "r", "cause": "red_base", "commit": commit(commit_digit), "evidence": "it fails" })
}

fn count_held_submissions(service: &mut TaskService) -> usize {
    let board = service.call("judy", "board", json!({ "repository": "r" }));
    board["held"].as_array().unwrap().len()
}

#[test]
fn a_returned_submission_is_free_unless_it_is_the_same_commit_again() {
    let service = &mut service_with_tasks(&[json!({})]);
    for (commit_digit, expected_attempts) in [(1, 0), (2, 0), (2, 1)] {
        let fence = claim_and_submit(service, commit_digit);
        expect(service, "bo", "return", conflict(&fence), "forbidden");
        expect(service, "judy", "return", conflict(&fence), "t-1 ready");

        let shown = service.call("chief", "show", json!({ "id": "t-1" }));
        assert_eq!(shown["task"]["attempts"], expected_attempts);
    }
}

#[test]
fn a_task_that_was_sent_back_does_not_queue_behind_the_others_again() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    let fence = claim_and_submit(service, 1);
    service.call("bo", "claim", json!({}));
    expect(service, "bo", "submit", json!({ "id": "t-2", "fence": 2, "commit": commit(2) }), "t-2 verifying");
    service.call("judy", "return", conflict(&fence));
    claim_and_submit(service, 3);

    let board = service.call("judy", "board", json!({}));
    assert_eq!([&board["to_judge"][0]["id"], &board["to_judge"][1]["id"]], ["t-1", "t-2"]);
}

#[test]
fn a_returned_task_is_kept_for_its_author_for_a_time() {
    let service = &mut service_with_tasks(&[json!({})]);
    start_run(service, "ana");
    let fence = claim_and_submit(service, 1);
    service.call("judy", "return", conflict(&fence));
    expect(service, "bo", "claim", json!({}), "nothing_ready");

    service.advance_ms(KEEP_FOR_AUTHOR_TIMEOUT.as_millis() as u64 + 1_000);
    expect(service, "bo", "claim", json!({}), "t-1 claimed");
}

#[test]
fn a_red_base_has_one_triage_task_and_canceling_it_waives_that_commit() {
    let service = &mut service_with_tasks(&[json!({ "repository": "r" })]);
    open_stack(service);
    claim_and_submit(service, 9);
    expect(service, "ana", "triage", red_base(1), "forbidden");
    expect(service, "judy", "triage", red_base(1), "t-2 ready");
    expect(service, "judy", "triage", red_base(2), "t-2 ready");
    assert_eq!(count_held_submissions(service), 1);

    service.call("chief", "cancel", json!({ "id": "t-2" }));
    assert_eq!(count_held_submissions(service), 0);
    expect(service, "judy", "triage", red_base(1), "already_decided");
    expect(service, "judy", "triage", red_base(2), "t-3 ready");

    // A base that passes again by itself is not waived, so its next failure gets a new triage task.
    let replay = empty_replay(service, 2);
    expect(service, "judy", "replayed", replay, "ok");
    expect(service, "judy", "triage", red_base(2), "t-4 ready");
}
