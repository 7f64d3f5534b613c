//! Tests of the rules. They use the names on the wire, where an inbound task is a `hire` and its status is its `standing`.

use crewbus_protocol::{Role, ServiceName, service_message::ServiceMessage};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use super::A2aAdapter;

/// `acme` and `rival` are outside callers, and `other` is another adapter.
fn start_service() -> TestService<A2aAdapter> {
    TestService::new(&[("acme", Role::Guest), ("rival", Role::Guest), ("other", Role::Adapter)])
}

/// Plays `delegation`, and answers the one request that was forwarded to it with a task that is ready.
fn reply_as_delegation(service: &mut TestService<A2aAdapter>, task_id: &str) {
    let messages = service.take_sent_messages();
    let [ServiceMessage::ForwardedRequest { request_key, caller, .. }] = &messages[..] else {
        panic!("exactly one request is forwarded")
    };
    assert_eq!(caller.name.as_str(), "acme");
    assert_eq!(caller.credential().as_str(), "bus-a2a");

    let mut task = json!({
        "id": task_id, "title": "Do", "state": "ready", "attempts": 0, "delegator": "acme", "priority": "normal",
        "deferred": false, "created_at": service.now(),
    });
    for list in ["chain", "files", "after", "parents", "waits_for", "questions", "history", "decisions"] {
        task[list] = json!([]);
    }
    let reply = json!({ "ok": true, "task": task }).to_string();
    let message = ServiceMessage::ForwardedReply { request_key: request_key.clone(), reply };
    service.deliver_message(ServiceName::Delegation, message);
}

/// Has `acme` give the crew a task, and returns the reply.
fn add_task(service: &mut TestService<A2aAdapter>, task_id: &str) -> Value {
    let reply_subject = service.start_call("acme", "send", json!({ "message_id": task_id, "text": "Do" }));
    reply_as_delegation(service, task_id);
    service.reply_at(&reply_subject)
}

/// Plays the adapter's jobs, and returns the outcome.
fn update_status(service: &mut TestService<A2aAdapter>, task_id: &str, revision: u64, stage: &str) -> String {
    let request = json!({ "id": task_id, "revision": revision, "standing": { "stage": stage } });
    service.call_outcome("bus-a2a", "note", request)
}

fn listed_ids(page: &Value) -> Vec<&str> {
    page["hires"].as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap()).collect()
}

#[test]
fn a_repeated_message_adds_one_task_even_after_a_failover_or_the_end_of_the_task() {
    let mut service = start_service();
    let message = json!({ "message_id": "m", "text": "Do" });
    assert_eq!(service.call_outcome("acme", "send", message.clone()), "waiting");
    assert_eq!(service.call_outcome("acme", "send", message.clone()), "unavailable");

    service.fail_over();
    reply_as_delegation(&mut service, "t-1");
    assert_eq!(service.call("acme", "send", message.clone())["hire"]["id"], "t-1");

    assert_eq!(update_status(&mut service, "t-1", 1, "completed"), "ok");
    assert_eq!(service.call("acme", "send", message)["hire"]["changes"][1]["standing"]["stage"], "completed");
    assert_eq!(service.take_sent_messages(), []);
}

#[test]
fn a_caller_reaches_only_its_own_tasks() {
    let mut service = start_service();
    assert_eq!(outcome(&add_task(&mut service, "t-1")), "ok");

    for verb in ["show", "cancel"] {
        assert_eq!(service.call_outcome("rival", verb, json!({ "id": "t-1" })), "not_found");
    }
    assert_eq!(service.call("rival", "list", json!({}))["total"], 0);
    assert_eq!(service.call_outcome("other", "agenda", json!({})), "forbidden");
    assert_eq!(service.call_outcome("acme", "directory", json!({})), "forbidden");
}

#[test]
fn a_status_changes_only_from_the_latest_revision_and_never_after_the_end() {
    let mut service = start_service();
    add_task(&mut service, "t-1");

    assert_eq!(update_status(&mut service, "t-1", 1, "working"), "ok");
    assert_eq!(update_status(&mut service, "t-1", 1, "completed"), "stale_revision");
    assert_eq!(update_status(&mut service, "t-1", 2, "failed"), "ok");
    assert_eq!(update_status(&mut service, "t-1", 3, "working"), "task_finished");
}

#[test]
fn a_list_has_open_and_ended_tasks_with_the_latest_change_first() {
    let mut service = start_service();
    for task_id in ["t-1", "t-2", "t-3"] {
        add_task(&mut service, task_id);
        service.advance_ms(5);
    }
    update_status(&mut service, "t-2", 1, "completed");

    let first_page = service.call("acme", "list", json!({ "page_size": 2 }));
    assert_eq!(listed_ids(&first_page), ["t-2", "t-3"]);

    let second_page = service.call("acme", "list", json!({ "page_size": 2, "cursor": first_page["cursor"] }));
    assert_eq!(listed_ids(&second_page), ["t-1"]);
    assert_eq!(second_page["cursor"], Value::Null);
    assert_eq!(second_page["total"], 3);

    let completed = service.call("acme", "list", json!({ "stage": "completed" }));
    assert_eq!(listed_ids(&completed), ["t-2"]);
}

#[test]
fn only_one_of_two_workers_may_send_an_outbound_task() {
    let mut service = start_service();
    let mut record_sending = |message_id: &str| {
        let task = json!({
            "remote": "far", "fence": 1, "sending": message_id, "is_answered": false, "sent_at": "2027-01-01T00:00:00Z",
        });
        service.call_outcome("bus-a2a", "track", json!({ "task_id": "t", "to": task }))
    };

    assert_eq!(record_sending("a"), "ok");
    assert_eq!(record_sending("b"), "stale_revision");
}
