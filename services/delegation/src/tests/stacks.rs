//! Stacks and their offers.

use crewbus_protocol::limits::MAX_FREE_RETURNS;
use serde_json::{Value, json};

use super::{TaskService, commit, empty_replay, expect, merge_verdict, open_stack, service_with_tasks, stack_id};

/// A service whose stack has `t-1` as `commit(1)` and `t-2` as `commit(2)`.
pub(super) fn service_with_two_done_tasks() -> TaskService {
    let task = json!({ "repository": "r", "base": "main" });
    let mut service = service_with_tasks(&[task.clone(), task]);
    open_stack(&mut service);
    finish(&mut service, "t-1", 0, 1);
    finish(&mut service, "t-2", 1, 2);
    service
}

pub(super) fn finish(service: &mut TaskService, id: &str, head_digit: u8, commit_digit: u8) {
    let fence = service.call("ana", "claim", json!({ "id": id }))["task"]["fence"].as_u64().unwrap();
    service.call("ana", "submit", json!({ "id": id, "fence": fence, "commit": commit(9) }));
    expect(service, "judy", "verify", merge_verdict(id, fence, head_digit, commit_digit), &format!("{id} done"));
}

/// Makes an offer, and returns the body of the request that approves it.
pub(super) fn offer(service: &mut TaskService) -> Value {
    let offer = &service.call("chief", "offer", json!({ "stack": stack_id() }))["stack"]["offer"];
    json!({ "repository": "r", "commit": offer["commit"], "offer": offer["number"] })
}

pub(super) fn replayed(id: &str, commit_digit: u8, is_changed: bool) -> Value {
    json!({ "id": id, "commit": commit(commit_digit), "is_changed": is_changed, "is_checked": true })
}

/// Replays the stack on `commit(5)` with these tasks, and expects this outcome.
#[track_caller]
pub(super) fn expect_replay(service: &mut TaskService, tasks: &[Value], expected: &str) {
    let mut replay = empty_replay(service, 5);
    replay["tasks"] = json!(tasks);
    expect(service, "judy", "replayed", replay, expected);
}

#[test]
fn a_replay_cannot_lose_repeat_or_reorder_a_task() {
    let service = &mut service_with_two_done_tasks();
    let first = replayed("t-1", 6, false);
    let second = replayed("t-2", 7, false);
    expect_replay(service, std::slice::from_ref(&first), "invalid");
    expect_replay(service, &[second.clone(), first.clone()], "invalid");
    expect_replay(service, &[first.clone(), second.clone(), second.clone()], "invalid");
    expect_replay(service, &[first, second], "ok");
}

#[test]
fn an_offer_survives_a_clean_replay_and_lapses_when_a_patch_changes() {
    for (is_changed, expected) in [(false, "ok"), (true, "stale_fence")] {
        let service = &mut service_with_two_done_tasks();
        let approval = offer(service);
        expect_replay(service, &[replayed("t-1", 6, is_changed), replayed("t-2", 7, false)], "ok");
        expect(service, "chief", "ship", approval, expected);
    }
}

#[test]
fn an_offer_lapses_when_one_of_its_tasks_is_reverted() {
    let service = &mut service_with_two_done_tasks();
    let approval = offer(service);
    expect(service, "chief", "revert", json!({ "id": "t-1" }), "t-1 done");
    expect(service, "chief", "ship", approval, "stale_fence");
}

#[test]
fn a_stack_has_one_live_offer() {
    let service = &mut service_with_two_done_tasks();
    let old_approval = offer(service);
    service.call("chief", "add", json!({ "title": "more", "repository": "r", "base": "main" }));
    finish(service, "t-3", 2, 3);

    let new_approval = offer(service);
    expect(service, "chief", "ship", old_approval, "stale_fence");
    expect(service, "ana", "ship", new_approval.clone(), "forbidden");
    expect(service, "chief", "ship", new_approval, "ok");
}

#[test]
fn a_task_goes_back_for_free_only_a_stated_number_of_times() {
    let service = &mut service_with_tasks(&[json!({ "repository": "r", "base": "main" })]);
    open_stack(service);
    for returns in 1..=MAX_FREE_RETURNS + 1 {
        finish(service, "t-1", 0, 1);
        let mut replay = empty_replay(service, 0);
        replay["returned"] = json!([{ "id": "t-1", "reason": "it conflicts" }]);
        expect(service, "judy", "replayed", replay, "ok");

        let attempts = &service.call("chief", "show", json!({ "id": "t-1" }))["task"]["attempts"];
        assert_eq!(*attempts, returns.saturating_sub(MAX_FREE_RETURNS));
    }
}

#[test]
fn no_task_can_be_added_after_one_that_was_taken_out() {
    let service = &mut service_with_two_done_tasks();
    expect(service, "chief", "revert", json!({ "id": "t-2" }), "t-2 done");
    expect(service, "chief", "add", json!({ "title": "more", "after": ["t-2"] }), "task_finished");
    expect(service, "chief", "add", json!({ "title": "more", "after": ["t-1"] }), "t-3 ready");
}
