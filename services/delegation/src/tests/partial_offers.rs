//! Shipping a part of a stack.

use serde_json::{Value, json};

use super::{
    TaskService, commit, empty_replay, expect, open_stack, service_with_tasks, show, stack_id,
    stacks::{expect_replay, finish, replayed, service_with_two_done_tasks},
    take_mail,
};

/// A service whose stack has `t-1`, `t-2` and `t-3` as commits 1 to 3. `t-2` comes after `t-1`.
fn service_with_a_dependent() -> TaskService {
    let task = json!({ "repository": "r", "base": "main" });
    let dependent = json!({ "repository": "r", "base": "main", "after": ["t-1"] });
    let mut service = service_with_tasks(&[task.clone(), dependent, task]);
    open_stack(&mut service);
    for number in 1..=3 {
        finish(&mut service, &format!("t-{number}"), number - 1, number);
    }
    service
}

fn read_stack(service: &mut TaskService) -> Value {
    service.call("chief", "stack", json!({ "stack": stack_id() }))
}

/// The ids of the tasks in the live offer, from the bottom up.
fn offered(service: &mut TaskService) -> Vec<Value> {
    let page = read_stack(service);
    let tasks = page["tasks"].as_array().unwrap();
    tasks.iter().filter(|task| task["is_offered"] == true).map(|task| task["id"].clone()).collect()
}

fn offer_except(ids: &[&str]) -> Value {
    json!({ "stack": stack_id(), "except": ids })
}

/// The body of an `approve` request for the tasks with these numbers, each as it was first merged.
fn approval(numbers: &[u8]) -> Value {
    let tasks: Vec<_> =
        numbers.iter().map(|number| json!({ "id": format!("t-{number}"), "commit": commit(*number) })).collect();
    json!({ "stack": stack_id(), "tasks": tasks })
}

/// The body of a replay that has split the stack for its offer, and has put the tasks with these numbers in this order.
fn reordering(service: &mut TaskService, numbers: &[u8], staying: &[&str]) -> Value {
    let offer = &read_stack(service)["stack"]["offer"]["number"];
    let staying: Vec<_> = staying.iter().map(|id| json!({ "id": id, "reason": "it does not pass\nOutput" })).collect();
    let mut replay = empty_replay(service, 0);
    replay["tasks"] = numbers.iter().map(|number| replayed(&format!("t-{number}"), number + 5, false)).collect();
    replay["reordered"] = json!({ "offer": offer, "staying": staying });
    replay
}

#[track_caller]
fn expect_reordering(service: &mut TaskService, numbers: &[u8], staying: &[&str], expected: &str) {
    let replay = reordering(service, numbers, staying);
    expect(service, "judy", "replayed", replay, expected);
}

#[test]
fn an_offer_leaves_out_what_needs_a_task_that_is_left_out() {
    let service = &mut service_with_a_dependent();
    assert_eq!(read_stack(service)["tasks"][1]["needs"], json!(["t-1"]));

    expect(service, "chief", "offer", offer_except(&["t-1"]), "ok");
    assert_eq!(offered(service), ["t-3"]);
    expect(service, "chief", "offer", offer_except(&["t-2"]), "ok");
    assert_eq!(offered(service), ["t-1", "t-3"]);
    expect(service, "chief", "offer", offer_except(&[]), "ok");
    assert_eq!(offered(service), ["t-1", "t-2", "t-3"]);
}

#[test]
fn an_idle_crew_does_not_replace_a_partial_offer_with_a_whole_one() {
    let service = &mut service_with_a_dependent();
    expect(service, "chief", "offer", offer_except(&["t-1"]), "ok");

    for _ in 0..3 {
        service.advance_ms(60_000);
    }

    assert_eq!(offered(service), ["t-3"]);
}

#[test]
fn only_the_chief_approves_and_only_what_was_read_and_can_ship_alone() {
    let service = &mut service_with_a_dependent();
    let mut other_patch = approval(&[1]);
    other_patch["tasks"][0]["commit"] = json!(commit(7));
    for (agent, body, expected) in [
        ("ana", approval(&[1]), "forbidden"),
        ("judy", approval(&[1]), "forbidden"),
        ("chief", approval(&[]), "invalid"),
        ("chief", approval(&[2, 3]), "invalid"),
        ("chief", approval(&[1, 1]), "stale_fence"),
        ("chief", approval(&[1, 4]), "stale_fence"),
        ("chief", other_patch, "stale_fence"),
        ("chief", approval(&[3, 1]), "ok"),
        ("chief", approval(&[1, 2, 3]), "already_decided"),
    ] {
        expect(service, agent, "approve", body, expected);
    }
    assert_eq!(offered(service), ["t-1", "t-3"]);
}

#[test]
fn an_approval_outlasts_a_clean_replay_but_not_a_changed_patch() {
    let service = &mut service_with_two_done_tasks();
    expect_replay(service, &[replayed("t-1", 6, false), replayed("t-2", 7, true)], "ok");

    expect(service, "chief", "approve", approval(&[1, 2]), "stale_fence");
    expect(service, "chief", "approve", approval(&[1]), "ok");
    assert_eq!(read_stack(service)["stack"]["offer"]["is_checked"], true);
}

#[test]
fn the_approved_part_moves_to_the_bottom_and_ships_alone() {
    let service = &mut service_with_a_dependent();
    expect(service, "chief", "offer", offer_except(&["t-1"]), "ok");
    expect_reordering(service, &[3, 1, 2], &[], "stale_fence");
    expect(service, "chief", "approve", approval(&[3]), "ok");
    assert_eq!(read_stack(service)["stack"]["offer"]["is_checked"], false, "it has passed only on top of the others");

    expect_reordering(service, &[1, 2, 3], &[], "invalid");
    expect_reordering(service, &[3, 2, 1], &[], "invalid");
    expect_reordering(service, &[3, 1, 2], &["t-1"], "invalid");
    expect_reordering(service, &[3, 1, 2], &[], "ok");
    let offer = &read_stack(service)["stack"]["offer"];
    assert_eq!(offer["is_checked"], true);

    let landed = json!([{ "id": "t-3", "commit": commit(8) }]);
    expect(
        service,
        "judy",
        "shipped",
        json!({ "stack": stack_id(), "offer": offer["number"], "landed": landed }),
        "ok",
    );
    assert_eq!(show(service, "t-3")["shipping"], "shipped");
    assert_eq!(show(service, "t-3")["patch_of"], commit(3));
    assert_eq!(read_stack(service)["stack"]["unshipped"], 2);
    expect(service, "chief", "approve", approval(&[1, 2]), "ok");
}

#[test]
fn a_task_that_fails_without_the_rest_stays_behind_and_says_why() {
    let service = &mut service_with_a_dependent();
    expect(service, "chief", "approve", approval(&[1, 3]), "ok");

    expect_reordering(service, &[1, 2, 3], &["t-3", "t-3"], "invalid");
    expect_reordering(service, &[1, 2, 3], &["t-3"], "ok");

    assert_eq!(offered(service), ["t-1"]);
    let page = read_stack(service);
    assert_eq!(page["stack"]["offer"]["is_checked"], true);
    assert_eq!(page["tasks"][2]["stayed_because"], "it does not pass");
}

#[test]
fn the_chief_is_told_when_every_approved_task_has_to_stay() {
    let service = &mut service_with_two_done_tasks();
    expect(service, "chief", "approve", approval(&[2]), "ok");
    take_mail(service);

    expect_reordering(service, &[1, 2], &["t-2"], "ok");

    assert_eq!(take_mail(service), ["chief status_update"]);
    assert_eq!(read_stack(service)["stack"]["offer"], Value::Null);
    assert_eq!(show(service, "t-2")["shipping"], "unshipped");
}

#[test]
fn a_failed_ship_offers_the_same_part_again_with_the_problem() {
    let service = &mut service_with_a_dependent();
    let number = &service.call("chief", "approve", approval(&[1]))["stack"]["offer"]["number"];

    let report = json!({ "stack": stack_id(), "offer": number, "landed": [], "problem": "the push failed" });
    expect(service, "judy", "shipped", report, "ok");
    service.advance_ms(60_000);

    assert_eq!(offered(service), ["t-1"]);
    let offer = &read_stack(service)["stack"]["offer"];
    assert_eq!(offer["is_approved"], false);
    assert_eq!(offer["problem"], "the push failed");
}

#[test]
fn an_approval_lapses_when_one_of_its_tasks_goes_back_with_a_reworked_one() {
    let service = &mut service_with_a_dependent();
    expect(service, "chief", "rework", json!({ "id": "t-1", "note": "Again." }), "t-1 done");
    expect(service, "chief", "approve", approval(&[1, 3]), "stale_fence");
    expect(service, "chief", "approve", approval(&[2, 3]), "ok");

    let mut replay = empty_replay(service, 0);
    replay["tasks"] = json!([replayed("t-3", 8, false)]);
    replay["returned"] = json!([{ "id": "t-1", "reason": "a rework" }, { "id": "t-2", "reason": "it needs t-1" }]);
    expect(service, "judy", "replayed", replay, "ok");
    service.advance_ms(60_000);

    assert_eq!(offered(service), ["t-3"]);
    assert_eq!(read_stack(service)["stack"]["offer"]["is_approved"], false);
}
