//! Importing tasks, and applying a plan again.

use serde_json::{Value, json};

use super::{attempt, expect, passing_verdict, service_with_tasks};

/// One task of an import.
fn entry(id: &str, after: &[&str], parents: &[&str]) -> Value {
    json!({ "id": id, "task": { "title": id, "after": after }, "parents": parents })
}

/// A plan with the tasks `a` and `b`, which updates them if they exist.
fn plan(title_of_a: &str, b_after: &[&str]) -> Value {
    let a = json!({ "id": "a", "task": { "title": title_of_a } });
    let b = json!({ "id": "b", "task": { "title": "B", "after": b_after } });
    json!({ "update": true, "tasks": [a, b] })
}

#[test]
fn an_import_is_whole_or_not_at_all_and_can_be_repeated() {
    let service = &mut service_with_tasks(&[]);
    let unknown_blocker = json!({ "tasks": [entry("a", &[], &[]), entry("b", &["c"], &[])] });
    expect(service, "chief", "import", unknown_blocker, "not_found");
    let repeated_id = json!({ "tasks": [entry("a", &[], &[]), entry("a", &[], &[])] });
    expect(service, "chief", "import", repeated_id, "invalid");
    let cycle = json!({ "tasks": [entry("a", &["b"], &["b"]), entry("b", &[], &[])] });
    expect(service, "chief", "import", cycle, "delegation_cycle");
    expect(service, "chief", "show", json!({ "id": "a" }), "not_found");

    let graph = json!({ "tasks": [entry("e.1", &["t-7"], &["e"]), entry("e", &[], &[]), entry("t-7", &[], &[])] });
    let first_import = service.call("chief", "import", graph.clone());
    assert_eq!(first_import, json!({ "ok": true, "imported": 3, "skipped": 0, "updated": 0, "busy": [] }));
    for (id, fence) in [("t-7", 1), ("e.1", 2), ("e", 3)] {
        expect(service, "ana", "claim", json!({}), &format!("{id} claimed"));
        expect(service, "bo", "claim", json!({}), "nothing_ready");
        service.call("ana", "submit", attempt(id, fence));
        service.call("chief", "verify", passing_verdict(id, fence));
    }

    let second_import = service.call("chief", "import", graph);
    assert_eq!(second_import, json!({ "ok": true, "imported": 0, "skipped": 3, "updated": 0, "busy": [] }));
    expect(service, "chief", "add", json!({ "title": "next" }), "t-8 ready");
    let done = service.call("ana", "list", json!({ "state": "done" }));
    assert_eq!(done["tasks"].as_array().unwrap().len(), 3);
}

#[test]
fn no_imported_id_is_given_out_again() {
    let service = &mut service_with_tasks(&[]);
    let ids = ["t-9223372036854775806", "t-4294967296", "t-4294967295"];
    let tasks = ids.map(|id| json!({ "id": id, "task": { "title": id } }));
    service.call("chief", "import", json!({ "tasks": tasks }));

    expect(service, "ana", "add", json!({ "title": "a" }), "t-4294967297 ready");
    expect(service, "ana", "add", json!({ "title": "b" }), "t-4294967298 ready");
}

#[test]
fn a_plan_updates_only_the_tasks_that_it_changes_and_none_that_is_under_way() {
    let service = &mut service_with_tasks(&[]);
    service.call("chief", "import", plan("A", &["a"]));
    service.call("chief", "update", json!({ "id": "b", "priority": "high" }));

    let unchanged = service.call("chief", "import", plan("A", &["a"]));
    assert_eq!(unchanged["updated"], 0);
    assert_eq!(service.call("ana", "show", json!({ "id": "b" }))["task"]["priority"], "high");

    expect(service, "ana", "claim", json!({}), "a claimed");
    let changed = service.call("chief", "import", plan("Another", &[]));
    assert_eq!(changed["updated"], 1);
    assert_eq!(changed["busy"], json!(["a"]));
    expect(service, "bo", "claim", json!({}), "b claimed");
}
