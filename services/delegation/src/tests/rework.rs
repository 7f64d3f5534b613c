//! Sending a change back with the Chief's comments.

use crewbus_protocol::limits::{MAX_FREE_RETURNS, MAX_REWORK_COMMENTS};
use serde_json::{Value, json};

use super::{
    TaskService, commit, empty_replay, expect, failure, open_stack, service_with_tasks, show, stack_id,
    stacks::{expect_replay, finish, offer, replayed, service_with_two_done_tasks},
    start_run,
};

fn rework(id: &str) -> Value {
    json!({ "id": id, "note": "Name it better." })
}

fn rework_of_commit(id: &str, commit_digit: u8) -> Value {
    json!({ "id": id, "note": "Name it better.", "commit": commit(commit_digit) })
}

fn comment(text: &str) -> Value {
    json!({ "path": "a.py", "line": 3, "quote": "x = 1", "text": text })
}

/// Replays the stack on `commit(0)`, keeping some tasks and giving the others back.
#[track_caller]
fn replay_returning(service: &mut TaskService, kept: &[Value], returned: &[&str]) {
    let mut replay = empty_replay(service, 0);
    replay["tasks"] = json!(kept);
    replay["returned"] = returned.iter().map(|id| json!({ "id": id, "reason": "it goes back" })).collect();
    expect(service, "judy", "replayed", replay, "ok");
}

#[test]
fn a_submission_goes_back_at_once_to_its_author_with_the_comments_and_fresh_attempts() {
    let service = &mut service_with_tasks(&[json!({})]);
    start_run(service, "ana");
    service.call("ana", "claim", json!({}));
    service.call("ana", "fail", failure("t-1", 1));
    service.call("ana", "claim", json!({ "id": "t-1" }));
    expect(service, "chief", "rework", rework("t-1"), "stale_fence");
    service.call("ana", "submit", json!({ "id": "t-1", "fence": 2, "commit": commit(1) }));

    expect(service, "chief", "rework", json!({ "id": "t-1", "comments": [comment("Why 1?")] }), "t-1 ready");

    let task = show(service, "t-1");
    assert_eq!(task["attempts"], 0);
    assert_eq!(task["history"][1]["outcome"], "returned");
    assert_eq!(task["history"][1]["commit"], commit(1));
    assert_eq!(task["reworks"][0]["fence"], 2);
    assert_eq!(task["reworks"][0]["comments"], json!([comment("Why 1?")]));
    expect(service, "bo", "claim", json!({}), "nothing_ready");
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
}

#[test]
fn a_done_task_leaves_its_stack_at_the_next_replay_and_later_tasks_stay() {
    let service = &mut service_with_two_done_tasks();
    let approval = offer(service);

    expect(service, "chief", "rework", rework_of_commit("t-1", 1), "t-1 done");
    assert_eq!(show(service, "t-1")["shipping"], "rework");
    expect(service, "chief", "rework", rework("t-1"), "already_decided");
    expect(service, "chief", "ship", approval, "stale_fence");
    let page = service.call("chief", "stack", json!({ "stack": stack_id() }));
    assert_eq!(page["stack"]["is_stale"], true);
    assert_eq!(page["tasks"][0]["awaits_rework"], true);

    expect_replay(service, &[replayed("t-1", 6, false), replayed("t-2", 7, false)], "invalid");
    replay_returning(service, &[replayed("t-2", 7, false)], &["t-1"]);

    let task = show(service, "t-1");
    assert_eq!(task["state"], "ready");
    assert_eq!(task["attempts"], 0);
    assert_eq!(task["reworks"][0]["commit"], commit(1));
    assert_eq!(show(service, "t-2")["shipping"], "unshipped");

    finish(service, "t-1", 7, 8);
    assert_eq!(show(service, "t-1")["reworks"][0]["note"], "Name it better.");
}

#[test]
fn what_is_built_on_a_reworked_task_waits_for_it_again() {
    let first = json!({ "repository": "r", "base": "main" });
    let later = json!({ "repository": "r", "base": "main", "after": ["t-1"] });
    let service = &mut service_with_tasks(&[first, later.clone(), later]);
    open_stack(service);
    finish(service, "t-1", 0, 1);
    finish(service, "t-2", 1, 2);
    expect(service, "bo", "claim", json!({}), "t-3 claimed");

    expect(service, "chief", "rework", rework("t-1"), "t-1 done");
    replay_returning(service, &[], &["t-1", "t-2"]);

    for id in ["t-2", "t-3"] {
        let task = show(service, id);
        assert_eq!(task["waits_for"], json!(["t-1"]), "{task}");
        assert_eq!(task["attempts"], 0, "{task}");
    }
    finish(service, "t-1", 0, 3);
    assert_eq!(show(service, "t-2")["state"], "ready");
    assert_eq!(show(service, "t-3")["state"], "ready");
}

#[test]
fn reworks_never_use_up_a_task_and_it_lists_the_latest() {
    let service = &mut service_with_tasks(&[json!({ "repository": "r", "base": "main" })]);
    open_stack(service);
    let last_round = MAX_FREE_RETURNS + 4;
    for round in 1..=last_round {
        finish(service, "t-1", 0, 1);
        expect(service, "chief", "rework", json!({ "id": "t-1", "note": round.to_string() }), "t-1 done");
        replay_returning(service, &[], &["t-1"]);
    }

    let task = show(service, "t-1");
    assert_eq!(task["state"], "ready");
    assert_eq!(task["attempts"], 0);
    assert_eq!(task["reworks"].as_array().unwrap().len(), 3);
    assert_eq!(task["reworks"][2]["note"], last_round.to_string());
}

#[test]
fn comments_apply_only_to_the_patch_that_was_read() {
    let service = &mut service_with_two_done_tasks();
    expect_replay(service, &[replayed("t-1", 6, false), replayed("t-2", 7, true)], "ok");

    expect(service, "chief", "rework", rework_of_commit("t-2", 2), "stale_fence");
    expect(service, "chief", "rework", rework_of_commit("t-2", 7), "t-2 done");
    expect(service, "chief", "rework", rework_of_commit("t-1", 1), "t-1 done");
}

#[test]
fn a_rework_needs_the_chief_and_some_words_but_not_too_many() {
    let service = &mut service_with_two_done_tasks();
    for (agent, body, expected) in [
        ("ana", rework("t-1"), "forbidden"),
        ("judy", rework("t-1"), "forbidden"),
        ("chief", rework("t-9"), "not_found"),
        ("chief", json!({ "id": "t-1" }), "invalid"),
        ("chief", json!({ "id": "t-1", "note": " \n" }), "invalid"),
        ("chief", json!({ "id": "t-1", "comments": [comment("")] }), "invalid"),
        ("chief", json!({ "id": "t-1", "comments": vec![comment("no"); MAX_REWORK_COMMENTS + 1] }), "too_large"),
        ("chief", json!({ "id": "t-1", "comments": vec![comment(&"x".repeat(1_000)); 50] }), "too_large"),
        ("chief", json!({ "id": "t-1", "comments": vec![comment("no"); MAX_REWORK_COMMENTS] }), "t-1 done"),
    ] {
        expect(service, agent, "rework", body, expected);
    }
}

#[test]
fn a_task_that_is_shipped_or_reverted_cannot_be_reworked() {
    let service = &mut service_with_two_done_tasks();
    expect(service, "chief", "revert", json!({ "id": "t-2" }), "t-2 done");
    expect(service, "chief", "rework", rework("t-2"), "task_finished");

    replay_returning(service, &[replayed("t-1", 1, false)], &[]);
    let approval = offer(service);
    expect(service, "chief", "ship", approval.clone(), "ok");
    let landed = json!([{ "id": "t-1", "commit": commit(1) }]);
    expect(
        service,
        "judy",
        "shipped",
        json!({ "stack": stack_id(), "offer": approval["offer"], "landed": landed }),
        "ok",
    );
    expect(service, "chief", "rework", rework("t-1"), "task_finished");
}
