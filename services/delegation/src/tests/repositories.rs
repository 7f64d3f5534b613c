//! Which repository a task is for, if it names none or a plan is applied from elsewhere.

use serde_json::{Value, json};

use super::{TaskService, expect, open_stack, service_with_tasks};

fn open_shop(service: &mut TaskService) {
    expect(service, "judy", "open_stack", json!({ "stack": { "repository": "shop", "base": "main" } }), "ok");
}

/// A service with no tasks, for the repositories `r` and `shop`.
fn service_with_two_repositories() -> TaskService {
    let mut service = service_with_tasks(&[]);
    open_stack(&mut service);
    open_shop(&mut service);
    service
}

/// Adds a task with these fields. Returns its repository, `anywhere`, or the refusal's code.
fn add(service: &mut TaskService, agent: &str, mut fields: Value) -> String {
    fields["title"] = json!("work");
    let reply = service.call(agent, "add", fields);
    reply["task"]["repository"].as_str().or(reply["error"]["code"].as_str()).unwrap_or("anywhere").to_owned()
}

/// Applies a plan whose one task has the id `docs`.
fn apply_plan(service: &mut TaskService, task: Value) -> Value {
    service.call("chief", "import", json!({ "tasks": [{ "id": "docs", "task": task }], "update": true }))
}

fn show(service: &mut TaskService, id: &str) -> Value {
    service.call("chief", "show", json!({ "id": id }))["task"].clone()
}

#[test]
fn a_crew_that_starts_later_does_not_get_the_tasks_that_were_added_for_the_first() {
    let service = &mut service_with_tasks(&[]);
    open_stack(service);
    assert_eq!(add(service, "chief", json!({})), "r");
    assert_eq!(add(service, "chief", json!({ "to": "ana" })), "r");
    assert_eq!(add(service, "chief", json!({ "needs": ["gpu"] })), "r");

    open_shop(service);
    expect(service, "ana", "claim", json!({ "repository": "shop" }), "nothing_ready");
    expect(service, "ana", "claim", json!({ "repository": "r" }), "t-1 claimed");
}

#[test]
fn with_several_repositories_a_task_must_say_where_or_by_whom_it_is_done() {
    let service = &mut service_with_two_repositories();
    assert_eq!(add(service, "chief", json!({})), "invalid");
    assert_eq!(add(service, "chief", json!({ "needs": ["gpu"] })), "invalid");
    assert_eq!(apply_plan(service, json!({ "title": "work", "to": "ana" }))["error"]["field"], "repository");

    assert_eq!(add(service, "chief", json!({ "to": "ana" })), "anywhere");
    assert_eq!(add(service, "chief", json!({ "parent": "t-1" })), "invalid");
    expect(service, "chief", "update", json!({ "id": "t-1", "anyone": true }), "invalid");
}

#[test]
fn a_part_of_a_task_is_for_the_same_repository_and_branch() {
    let service = &mut service_with_tasks(&[json!({ "repository": "shop", "base": "next" })]);
    open_stack(service);
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    assert_eq!(add(service, "ana", json!({ "to": "bo" })), "shop");
    assert_eq!(add(service, "chief", json!({ "parent": "t-1", "to": "bo" })), "shop");

    let tasks = json!([
        { "id": "grandchild", "task": { "title": "work", "parent": "child" } },
        { "id": "child", "task": { "title": "work", "parent": "t-1" } },
    ]);
    expect(service, "chief", "import", json!({ "tasks": tasks }), "ok");
    for id in ["t-2", "t-3", "child", "grandchild"] {
        assert_eq!(show(service, id)["repository"], "shop", "{id}");
        assert_eq!(show(service, id)["base"], "next", "{id}");
    }
}

#[test]
fn a_plans_task_keeps_its_repository_when_the_plan_is_applied_from_outside() {
    let service = &mut service_with_tasks(&[]);
    open_shop(service);
    apply_plan(service, json!({ "title": "Document it", "repository": "shop", "base": "next" }));

    assert_eq!(apply_plan(service, json!({ "title": "Document it" }))["updated"], 0);
    assert_eq!(apply_plan(service, json!({ "title": "Document it well" }))["updated"], 1);
    assert_eq!(apply_plan(service, json!({ "title": "Document it well", "repository": "shop" }))["updated"], 0);
    assert_eq!(show(service, "docs")["repository"], "shop");
    assert_eq!(show(service, "docs")["base"], "next");
}

#[test]
fn a_plan_may_not_use_the_id_of_another_repositorys_task() {
    let service = &mut service_with_two_repositories();
    apply_plan(service, json!({ "title": "Document the shop", "repository": "shop" }));
    let other_task = json!({ "title": "Document r", "repository": "r" });

    assert_eq!(apply_plan(service, other_task.clone())["error"]["field"], "id");
    assert_eq!(show(service, "docs")["title"], "Document the shop");
    expect(service, "chief", "cancel", json!({ "id": "docs" }), "docs canceled");
    assert_eq!(apply_plan(service, other_task)["error"]["field"], "id");
}

#[test]
fn with_several_repositories_a_plan_may_not_take_over_a_task_that_has_none() {
    let service = &mut service_with_tasks(&[]);
    apply_plan(service, json!({ "title": "Document something", "to": "ana" }));
    open_stack(service);
    open_shop(service);

    assert_eq!(apply_plan(service, json!({ "title": "Document r", "repository": "r" }))["error"]["field"], "id");
    assert_eq!(show(service, "docs")["title"], "Document something");
}

#[test]
fn tasks_that_were_added_before_any_judge_ran_stay_with_the_first_repository_that_has_one() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    open_stack(service);
    expect(service, "bo", "claim", json!({ "repository": "shop" }), "nothing_ready");
    expect(service, "ana", "claim", json!({ "repository": "r" }), "t-1 claimed");

    open_shop(service);
    expect(service, "bo", "claim", json!({ "repository": "shop" }), "nothing_ready");
    assert_eq!(show(service, "t-2")["repository"], "r");
    expect(service, "cy", "claim", json!({ "repository": "r" }), "t-2 claimed");
}
