use crewbus_protocol::{Role, ServiceName, service_message::ServiceMessage};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use super::Bridge;

fn bus() -> TestService<Bridge> {
    TestService::new(&[("acme", Role::Guest), ("rival", Role::Guest), ("other", Role::Adapter)])
}

/// Delegation answers the one request that it was passed, with a task in this state.
fn delegation_answers(bus: &mut TestService<Bridge>, id: &str, state: &str) {
    let [ServiceMessage::ForwardedRequest { request_key: ticket, caller, .. }] = &bus.take_sent_messages()[..] else {
        panic!("one request is passed on")
    };
    assert_eq!((caller.name.as_str(), caller.credential().as_str()), ("acme", "bus-a2a"));
    let mut task = json!({
        "id": id, "title": "Do", "state": state, "attempts": 0, "delegator": "acme", "priority": "normal",
        "deferred": false, "created_at": bus.now(),
    });
    for list in ["chain", "files", "after", "parents", "waits_for", "questions", "history", "decisions"] {
        task[list] = json!([]);
    }
    let reply = json!({ "ok": true, "task": task }).to_string();
    bus.deliver_message(ServiceName::Delegation, ServiceMessage::ForwardedReply { request_key: ticket.clone(), reply });
}

fn hire(bus: &mut TestService<Bridge>, id: &str) -> Value {
    let sent = bus.start_call("acme", "send", json!({ "message_id": id, "text": "Do" }));
    delegation_answers(bus, id, "ready");
    bus.reply_at(&sent)
}

fn note(bus: &mut TestService<Bridge>, id: &str, revision: u64, stage: &str) -> String {
    bus.call_outcome("bus-a2a", "note", json!({ "id": id, "revision": revision, "standing": { "stage": stage } }))
}

#[test]
fn a_message_adds_one_task_even_across_a_failover_and_after_its_end() {
    let (mut bus, message) = (bus(), json!({ "message_id": "m", "text": "Do" }));
    assert_eq!(bus.call_outcome("acme", "send", message.clone()), "waiting");
    assert_eq!(bus.call_outcome("acme", "send", message.clone()), "unavailable");
    bus.fail_over();
    delegation_answers(&mut bus, "t-1", "ready");
    assert_eq!(bus.call("acme", "send", message.clone())["hire"]["id"], "t-1");
    assert_eq!(note(&mut bus, "t-1", 1, "completed"), "ok");
    assert_eq!(bus.call("acme", "send", message)["hire"]["changes"][1]["standing"]["stage"], "completed");
    assert_eq!(bus.take_sent_messages(), []);
}

#[test]
fn a_hire_is_its_callers_alone_and_an_ended_one_never_changes() {
    let mut bus = bus();
    assert_eq!(outcome(&hire(&mut bus, "t-1")), "ok");
    for verb in ["show", "cancel"] {
        assert_eq!(bus.call_outcome("rival", verb, json!({ "id": "t-1" })), "not_found");
    }
    assert_eq!(bus.call("rival", "list", json!({}))["total"], 0);
    assert_eq!(bus.call_outcome("other", "agenda", json!({})), "forbidden");
    assert_eq!(bus.call_outcome("acme", "directory", json!({})), "forbidden");
    let notes = [(1, "working"), (1, "completed"), (2, "failed"), (3, "working")];
    assert_eq!(
        notes.map(|(revision, stage)| note(&mut bus, "t-1", revision, stage)),
        ["ok", "stale_revision", "ok", "task_finished"]
    );
}

#[test]
fn pages_run_from_the_latest_change_through_open_and_ended_tasks_alike() {
    let mut bus = bus();
    for id in ["t-1", "t-2", "t-3"] {
        hire(&mut bus, id);
        bus.advance_ms(5);
    }
    note(&mut bus, "t-2", 1, "completed");
    let ids = |page: &Value| Value::from_iter(page["hires"].as_array().unwrap().iter().map(|one| one["id"].clone()));
    let first = bus.call("acme", "list", json!({ "page_size": 2 }));
    let second = bus.call("acme", "list", json!({ "page_size": 2, "cursor": first["cursor"] }));
    assert_eq!((ids(&first), ids(&second)), (json!(["t-2", "t-3"]), json!(["t-1"])));
    assert_eq!((&second["cursor"], &second["total"]), (&json!(null), &json!(3)));
    assert_eq!(ids(&bus.call("acme", "list", json!({ "stage": "completed" }))), json!(["t-2"]));
}

#[test]
fn of_two_workers_only_one_may_send_an_errand() {
    let mut bus = bus();
    let errand = |message| json!({ "remote": "far", "fence": 1, "sending": message, "is_answered": false, "sent_at": "2027-01-01T00:00:00Z" });
    let tries = ["a", "b"]
        .map(|message| bus.call_outcome("bus-a2a", "track", json!({ "task_id": "t", "to": errand(message) })));
    assert_eq!(tries, ["ok", "stale_revision"]);
}
