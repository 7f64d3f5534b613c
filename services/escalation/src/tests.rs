//! Tests of the `escalation` service on a real replica. The test replies in place of `delegation`.

use crewbus_protocol::{
    Code, Role, ServiceName, error::success_reply, service_message::ServiceMessage, subject::OutboundSubject,
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::EscalationService;

const ID: &str = "abcdef00-0000-4000-8000-000000000001";
/// These sort before [`ID`].
const SECOND_ID: Uuid = Uuid::from_u128(1 << 100);
const THIRD_ID: Uuid = Uuid::from_u128(2 << 100);

fn new_service() -> TestService<EscalationService> {
    TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)])
}

/// A question from `ana` with the id [`ID`], and with options that have these labels.
fn question(labels: &[&str]) -> Value {
    let options: Vec<_> =
        labels.iter().map(|label| json!({ "label": label, "description": "", "tradeoff": "" })).collect();
    json!({
        "escalation_id": ID,
        "timestamp": "2026-01-05T09:00:00Z",
        "from_agent": "ana",
        "escalation_type": "scope_change",
        "situation": { "summary": "Drop XML?", "impact": "Two days." },
        "options": options,
    })
}

fn with_field(mut question: Value, field: &str, value: Value) -> Value {
    question[field] = value;
    question
}

/// Has another agent ask the question, or the same agent under another id.
fn raise_as(service: &mut TestService<EscalationService>, agent: &str, id: Uuid, mut question: Value) {
    question["from_agent"] = json!(agent);
    question["escalation_id"] = json!(id);
    service.call(agent, "raise", question);
}

fn list(service: &mut TestService<EscalationService>, agent: &str, request: Value) -> Vec<Value> {
    service.call(agent, "list", request)["escalations"].as_array().unwrap().clone()
}

/// Gives this reply to every request that the service has forwarded, and returns their verbs.
fn reply_as_delegation(service: &mut TestService<EscalationService>, reply: &str) -> Vec<String> {
    let mut verbs = Vec::new();
    for message in service.take_sent_messages() {
        if let ServiceMessage::ForwardedRequest { request_key, verb, .. } = message {
            let answer = ServiceMessage::ForwardedReply { request_key, reply: reply.to_owned() };
            service.deliver_message(ServiceName::Delegation, answer);
            verbs.push(verb);
        }
    }
    verbs
}

#[test]
fn only_the_chief_decides_and_only_once_and_the_asker_gets_the_decision() {
    let service = &mut new_service();
    assert_eq!(service.call("ana", "raise", question(&["drop", "keep"]))["escalation"]["state"], "open");
    assert_eq!(service.take_published(), [(OutboundSubject::Chief, question(&["drop", "keep"]))]);

    let waiting = service.start_call("ana", "decision", json!({ "id": ID, "wait_ms": 1000 }));
    for (agent, verb, body, expected) in [
        ("ana", "decision", json!({ "id": ID }), "undecided"),
        ("bo", "show", json!({ "id": ID }), "forbidden"),
        ("ana", "decide", json!({ "id": ID, "label": "drop" }), "forbidden"),
        ("chief", "decide", json!({ "id": ID, "label": "maybe" }), "invalid"),
        ("chief", "decide", json!({ "id": "ABCD", "label": "Keep" }), "ok"),
        ("chief", "decide", json!({ "id": "abcd", "label": "drop" }), "already_decided"),
        ("ana", "withdraw", json!({ "id": ID }), "already_decided"),
    ] {
        assert_eq!(service.call_outcome(agent, verb, body.clone()), expected, "{agent} {verb} {body}");
    }
    assert_eq!(service.reply_at(&waiting)["escalation"]["decision"]["label"], "keep");

    let [ServiceMessage::DeliverMail(mail)] = &service.take_sent_messages()[..] else {
        panic!("the asker gets one message")
    };
    assert_eq!(mail.to_agent.as_str(), "ana");
    assert_eq!(mail.payload.other["decision"]["label"], "keep");

    assert_eq!(list(service, "chief", json!({ "all": false })).len(), 0);
    assert_eq!(list(service, "chief", json!({ "all": true })).len(), 1);
    assert_eq!(list(service, "ana", json!({ "all": true })).len(), 1);
    assert_eq!(list(service, "bo", json!({ "all": true })).len(), 0);
}

#[test]
fn a_question_that_cannot_be_answered_or_forges_a_field_is_refused() {
    for (body, expected) in [
        (question(&["only"]), "invalid"),
        (question(&["same", "Same"]), "invalid"),
        (with_field(question(&["a", "b"]), "decision", json!({ "label": "a" })), "invalid"),
        (with_field(question(&["a", "b"]), "from_agent", json!("bo")), "forbidden"),
    ] {
        assert_eq!(new_service().call_outcome("ana", "raise", body.clone()), expected, "{body}");
    }
}

#[test]
fn a_question_about_a_task_is_raised_only_if_the_task_is_blocked() {
    let refusal = Code::NotFound.because("no such task").to_json();
    let success = success_reply(&json!({}));
    for (block_reply, expected, published_count) in [(refusal, "not_found", 0), (success, "ok", 1)] {
        let service = &mut new_service();
        let raising = service.start_call("ana", "raise", with_field(question(&["a", "b"]), "task_id", json!("t-1")));
        let [ServiceMessage::ForwardedRequest { request_key, .. }] = &service.take_sent_messages()[..] else {
            panic!("one request is forwarded to `delegation`")
        };
        assert!(service.take_published().is_empty());

        let answer = ServiceMessage::ForwardedReply { request_key: request_key.clone(), reply: block_reply };
        service.deliver_message(ServiceName::Delegation, answer);
        assert_eq!(outcome(&service.reply_at(&raising)), expected);
        assert_eq!(service.take_published().len(), published_count);
    }
}

#[test]
fn the_same_question_is_one_escalation_and_its_answer_reaches_every_asker() {
    let service = &mut new_service();
    let situation = json!({ "summary": "drop  xml", "impact": "Some." });
    let reworded = with_field(question(&["Keep", "drop"]), "situation", situation);
    service.call("ana", "raise", question(&["drop", "keep"]));
    raise_as(service, "bo", SECOND_ID, reworded);
    raise_as(service, "bo", THIRD_ID, question(&["drop", "later"]));

    let open = list(service, "chief", json!({}));
    let counts: Vec<_> = open.iter().map(|escalation| &escalation["count"]).collect();
    assert_eq!(counts, [1, 2]);

    let waiting = service.start_call("bo", "decision", json!({ "id": SECOND_ID, "wait_ms": 1000 }));
    service.call("chief", "decide", json!({ "id": ID, "label": "keep" }));
    assert_eq!(service.reply_at(&waiting)["escalation"]["decision"]["label"], "keep");
    assert_eq!(service.take_sent_messages().len(), 2, "each asker gets mail");
}

#[test]
fn a_pooled_question_is_withdrawn_with_its_last_asker() {
    let service = &mut new_service();
    service.call("ana", "raise", question(&["a", "b"]));
    raise_as(service, "bo", SECOND_ID, question(&["a", "b"]));

    assert_eq!(service.call("ana", "withdraw", json!({ "id": ID }))["escalation"]["state"], "open");
    assert_eq!(service.call("bo", "withdraw", json!({ "id": ID }))["escalation"]["state"], "withdrawn");
}

#[test]
fn an_approval_is_never_pooled_and_can_be_used_once() {
    let service = &mut new_service();
    let approval = with_field(question(&["yes", "no"]), "escalation_type", json!("irreversible_action_approval"));
    service.call("ana", "raise", approval.clone());
    raise_as(service, "ana", SECOND_ID, approval);

    for (agent, verb, body, expected) in [
        ("ana", "use", json!({ "id": ID }), "undecided"),
        ("chief", "decide", json!({ "id": ID, "label": "yes" }), "ok"),
        ("bo", "use", json!({ "id": ID }), "forbidden"),
        ("ana", "use", json!({ "id": ID }), "ok"),
        ("ana", "use", json!({ "id": ID }), "already_decided"),
    ] {
        assert_eq!(service.call_outcome(agent, verb, body), expected, "{agent} {verb}");
        service.fail_over();
    }
    assert_eq!(list(service, "chief", json!({})).len(), 1, "the second request is still open");
}

#[test]
fn a_deadline_reminds_and_decides_nothing() {
    let service = &mut new_service();
    service.call("ana", "raise", with_field(question(&["a", "b"]), "deadline_for_decision", json!("within 2h")));
    service.call("chief", "noticed", json!({ "ids": [ID] }));

    let next_notice = service.start_call("chief", "unnoticed", json!({ "wait_ms": 1000 }));
    service.suspend_ms(7_199_000);
    assert_eq!(outcome(&service.reply_at(&next_notice)), "waiting");
    service.suspend_ms(1_000);
    assert_eq!(service.reply_at(&next_notice)["escalations"][0]["reminders"], 1);

    service.suspend_ms(30 * 86_400_000);
    assert_eq!(service.call_outcome("ana", "decision", json!({ "id": ID })), "undecided");
}

#[test]
fn a_choice_is_carried_out_before_it_is_answered_and_a_refused_step_is_reported() {
    let service = &mut new_service();
    let mut with_actions = question(&["a", "b"]);
    with_actions["options"][0]["carries_out"] =
        json!([{ "action": "reassign", "task_id": "t-1", "to": "bo" }, { "action": "retry", "task_id": "t-1" }]);
    service.call("ana", "raise", with_actions);

    let decide = json!({ "id": ID, "label": "a", "request_id": "1" });
    assert_eq!(service.call_outcome("chief", "decide", decide.clone()), "waiting");
    service.fail_over();

    let verbs = reply_as_delegation(service, &Code::NotFound.because("it is gone").to_json());
    assert_eq!(verbs, ["update", "reopen"]);
    assert_eq!(service.call("chief", "decide", decide)["problems"], json!(["it is gone", "it is gone"]));
}

#[test]
fn an_option_that_sends_the_note_as_the_answer_needs_a_note() {
    let service = &mut new_service();
    let mut asked = question(&["answer", "cancel"]);
    asked["options"][0]["carries_out"] = json!([{ "action": "retry", "task_id": "t-1" }]);
    service.call("ana", "raise", asked);

    for (note, expected) in [(None, "invalid"), (Some(" \n"), "invalid"), (Some("Postgres."), "waiting")] {
        let decision = json!({ "id": ID, "label": "answer", "note": note });
        assert_eq!(service.call_outcome("chief", "decide", decision), expected, "{note:?}");
    }
}
