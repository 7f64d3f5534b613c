//! Tests of the `mail` service on a real replica. The test replies in place of the other services.

use crewbus_protocol::{Code, Role, ServiceName, error::success_reply, service_message::ServiceMessage};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Mail;

/// A request that the service has forwarded.
struct Forwarded {
    request_key: String,
    verb: String,
    body: Value,
}

fn new_service() -> TestService<Mail> {
    TestService::new(&[("ana", Role::Agent), ("reviewer", Role::Agent), ("cy", Role::Agent)])
}

/// A message from `ana`.
fn message(id: u128, to: &str, message_type: &str, payload: Value) -> Value {
    json!({
        "message_id": Uuid::from_u128(id),
        "timestamp": "2026-01-05T09:00:00Z",
        "from_agent": "ana",
        "to_agent": to,
        "message_type": message_type,
        "payload": payload,
    })
}

fn count_unread(service: &mut TestService<Mail>, agent: &str) -> usize {
    service.call(agent, "inbox", json!({}))["messages"].as_array().unwrap().len()
}

fn acknowledge(service: &mut TestService<Mail>, reader: &str, id: u128) -> Value {
    service.call(reader, "ack", json!({ "message_ids": [Uuid::from_u128(id)] }))
}

fn summary(service: &mut TestService<Mail>) -> Value {
    service.call("chief", "summary", json!({}))
}

/// The one request that the service has forwarded since the last call.
#[track_caller]
fn take_forwarded(service: &mut TestService<Mail>) -> Forwarded {
    match &service.take_sent_messages()[..] {
        [ServiceMessage::ForwardedRequest { request_key, verb, body, .. }] => {
            Forwarded { request_key: request_key.clone(), verb: verb.clone(), body: body.clone() }
        }
        other => panic!("expected one forwarded request, and got {other:?}"),
    }
}

fn reply_as_delegation(service: &mut TestService<Mail>, request: Forwarded, reply: String) {
    let message = ServiceMessage::ForwardedReply { request_key: request.request_key, reply };
    service.deliver_message(ServiceName::Delegation, message);
}

#[test]
fn a_message_stays_unread_until_it_is_acknowledged_and_is_never_delivered_twice() {
    let service = &mut new_service();
    let hello = message(1, "crew", "status_update", json!({ "summary": "hello", "mine": [1] }));
    let waiting = service.start_call("cy", "inbox", json!({ "wait_ms": 1000 }));
    assert_eq!(service.call("ana", "send", hello.clone())["acted"], false);
    assert_eq!(service.reply_at(&waiting)["messages"], json!([hello]));

    service.fail_over();
    for reader in ["cy", "reviewer"] {
        assert_eq!(count_unread(service, reader), 1);
        assert_eq!(acknowledge(service, reader, 1)["acknowledged"], 1);
    }

    // After this much time and one more request, the replica no longer remembers the first.
    service.advance_ms(700_000);
    service.call("ana", "send", message(2, "chief", "status_update", json!({})));
    assert_eq!(service.call_outcome("ana", "send", hello), "ok");
    for agent in ["ana", "cy", "reviewer"] {
        assert_eq!(count_unread(service, agent), 0, "{agent}");
    }
}

#[test]
fn the_sender_must_be_the_caller_and_the_recipient_must_exist() {
    let service = &mut new_service();
    let from_ana = message(1, "reviewer", "status_update", json!({}));
    assert_eq!(service.call_outcome("cy", "send", from_ana), "forbidden");

    let misspelled = message(2, "reviewr", "status_update", json!({}));
    let error = &service.call("ana", "send", misspelled)["error"];
    assert_eq!(error["code"], "unknown_agent");
    assert_eq!(error["closest"], "reviewer");
}

#[test]
fn a_message_is_delivered_only_if_its_action_succeeds() {
    /// Submits a task by mail, with a takeover before `delegation` replies. Returns the reply to the sender's repeat.
    fn submit(service: &mut TestService<Mail>, id: u128, delegation_reply: String) -> Value {
        let submission = message(id, "cy", "task_complete", json!({ "task_id": "t-1", "fence": 3, "commit": null }));
        assert_eq!(service.call_outcome("ana", "send", submission.clone()), "waiting");
        let forwarded = take_forwarded(service);

        service.fail_over();
        let repeat = service.start_call("ana", "send", submission);
        reply_as_delegation(service, forwarded, delegation_reply);
        service.reply_at(&repeat)
    }

    let service = &mut new_service();
    let refused = submit(service, 1, Code::StaleFence.because("too late").to_json());
    assert_eq!(outcome(&refused), "stale_fence");
    assert_eq!(count_unread(service, "cy"), 0);

    let accepted = submit(service, 2, success_reply(&json!({})));
    assert_eq!(outcome(&accepted), "ok");
    assert_eq!(count_unread(service, "cy"), 1);
}

#[test]
fn each_message_type_is_forwarded_as_its_verb() {
    fn forward(message_type: &str, payload: Value) -> Forwarded {
        let service = &mut new_service();
        service.call("ana", "send", message(1, "chief", message_type, payload));
        take_forwarded(service)
    }

    let progress = forward("status_update", json!({ "task_id": "t", "summary": "half" }));
    assert_eq!(progress.verb, "progress");
    assert_eq!(progress.body["note"], "half");

    let submit = forward("verification_request", json!({ "task_id": "t", "commit": "a".repeat(40), "fence": 1 }));
    assert_eq!(submit.verb, "submit");
    assert_eq!(submit.body["fence"], 1);

    let fail = forward("task_failed", json!({ "task_id": "t", "fence": 1, "details": "no" }));
    assert_eq!(fail.verb, "fail");
    assert_eq!(fail.body["reason"], "no");

    let block = forward("blocker_detected", json!({ "task_id": "t", "blocked_by": "u" }));
    assert_eq!(block.verb, "block");
    assert_eq!(block.body["blocked_by"], json!(["u"]));

    let verdict = json!({ "task_id": "t", "fence": 1, "passed": false, "details": "red" });
    let verify = forward("verification_result", verdict);
    assert_eq!(verify.verb, "verify");
    assert_eq!(verify.body["evidence"], "red");

    let options = json!([{ "description": "a" }, { "label": "b", "tradeoffs": "slow" }]);
    let question = json!({ "escalation_type": "scope_change", "summary": "s", "details": "d", "options": options });
    let raise = forward("escalation", question);
    assert_eq!(raise.verb, "raise");
    assert_eq!(raise.body["options"][0]["label"], "1");

    let refute = forward("assumption_failed", json!({ "assumption_id": "A1" }));
    assert_eq!(refute.verb, "refute");
    assert_eq!(refute.body["id"], "a1");
}

#[test]
fn a_message_with_a_missing_field_does_not_act_and_one_with_a_bad_field_is_refused() {
    let service = &mut new_service();
    let no_fence = message(1, "cy", "task_failed", json!({ "task_id": "t" }));
    assert_eq!(service.call("ana", "send", no_fence)["acted"], false);

    let bad_fence = message(2, "cy", "task_failed", json!({ "task_id": "t", "fence": "x" }));
    assert_eq!(service.call_outcome("ana", "send", bad_fence), "invalid");
}

#[test]
fn a_conflict_is_shown_until_both_parties_have_read_it() {
    let service = &mut new_service();
    let alert = message(1, "cy", "conflict_alert", json!({ "resources": ["src/db"] }));
    assert_eq!(service.call("ana", "send", alert)["acted"], true);

    for reader in ["ana", "cy"] {
        assert_eq!(summary(service)["conflicts"], json!([{ "between": ["ana", "cy"], "resources": ["src/db"] }]));
        acknowledge(service, reader, 1);
    }
    assert_eq!(summary(service), json!({ "ok": true, "unread": {}, "conflicts": [], "loops": [] }));
}

#[test]
fn the_sender_is_notified_once_of_an_urgent_message_that_is_still_unread() {
    let service = &mut new_service();
    for (id, to) in [(1, "cy"), (2, "reviewer")] {
        let mut urgent = message(id, to, "status_update", json!({ "summary": "Stop" }));
        urgent["priority"] = json!("critical");
        service.call("ana", "send", urgent);
    }
    acknowledge(service, "reviewer", 2);
    service.suspend_ms(299_000);
    assert_eq!(count_unread(service, "ana"), 0);

    for _ in 0..2 {
        service.fail_over();
        service.suspend_ms(600_000);
    }
    assert_eq!(count_unread(service, "ana"), 1);
    let notice = &service.call("ana", "inbox", json!({}))["messages"][0];
    assert_eq!(notice["payload"]["unread_by"], json!(["cy"]));
}

/// Sends a message with no action, and returns the subject of its reply.
fn start_chat(service: &mut TestService<Mail>, id: u128, from: &str, to: &str) -> String {
    let mut chat = message(id, to, "status_update", json!({}));
    chat["from_agent"] = json!(from);
    service.start_call(from, "send", chat)
}

/// Has `ana` and `cy` take 21 turns, and `delegation` answer the question that the last one causes.
/// Returns the reply to that last message.
fn take_one_turn_too_many(service: &mut TestService<Mail>, first_id: u128, delegation_reply: Value) -> Value {
    for round in 0..10 {
        start_chat(service, first_id + 2 * round, "ana", "cy");
        start_chat(service, first_id + 2 * round + 1, "cy", "ana");
    }
    let last_message = start_chat(service, first_id + 20, "ana", "cy");

    let forwarded = take_forwarded(service);
    assert_eq!(forwarded.verb, "progressed");
    reply_as_delegation(service, forwarded, success_reply(&delegation_reply));
    service.reply_at(&last_message)
}

#[test]
fn an_exchange_goes_on_past_its_turns_only_after_progress_or_a_message_from_the_chief() {
    let service = &mut new_service();
    let reply = take_one_turn_too_many(service, 100, json!({ "progressed": true }));
    assert_eq!(outcome(&reply), "ok");
    assert_eq!(summary(service)["loops"], json!([]));

    let reply = take_one_turn_too_many(service, 200, json!({ "progressed": false }));
    assert_eq!(outcome(&reply), "forbidden");
    assert_eq!(summary(service)["loops"], json!([["ana", "cy"]]));

    start_chat(service, 300, "chief", "ana");
    let after_chief = start_chat(service, 301, "ana", "cy");
    assert_eq!(outcome(&service.reply_at(&after_chief)), "ok");
}
