use crewbus_protocol::{
    Code, Role, ServiceName, error::success_reply, service_message::ServiceMessage, subject::OutboundSubject,
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Desk;

const ID: &str = "abcdef00-0000-4000-8000-000000000001";

fn bus() -> TestService<Desk> {
    TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)])
}

fn question(labels: &[&str]) -> Value {
    let options: Vec<_> =
        labels.iter().map(|label| json!({ "label": label, "description": "", "tradeoff": "" })).collect();
    json!({
        "escalation_id": ID, "timestamp": "2026-01-05T09:00:00Z", "from_agent": "ana", "escalation_type": "scope_change",
        "situation": { "summary": "Drop XML?", "impact": "Two days." }, "options": options,
    })
}

fn with(mut question: Value, field: &str, value: Value) -> Value {
    question[field] = value;
    question
}

#[test]
fn the_chief_alone_decides_once_and_the_asker_hears() {
    let mut bus = bus();
    assert_eq!(bus.call("ana", "raise", question(&["drop", "keep"]))["escalation"]["state"], "open");
    assert_eq!(bus.take_published(), [(OutboundSubject::Chief, question(&["drop", "keep"]))]);
    let waiting = bus.start_call("ana", "decision", json!({ "id": ID, "wait_ms": 1000 }));
    for (agent, verb, body, expected) in [
        ("ana", "decision", json!({ "id": ID }), "undecided"),
        ("bo", "show", json!({ "id": ID }), "forbidden"),
        ("ana", "decide", json!({ "id": ID, "label": "drop" }), "forbidden"),
        ("chief", "decide", json!({ "id": ID, "label": "maybe" }), "invalid"),
        ("chief", "decide", json!({ "id": "ABCD", "label": "Keep" }), "ok"),
        ("chief", "decide", json!({ "id": "abcd", "label": "drop" }), "already_decided"),
        ("ana", "withdraw", json!({ "id": ID }), "already_decided"),
    ] {
        assert_eq!(bus.call_outcome(agent, verb, body.clone()), expected, "{agent} {verb} {body}");
    }
    assert_eq!(bus.reply_at(&waiting)["escalation"]["decision"]["label"], "keep");
    let [ServiceMessage::DeliverMail(message)] = &bus.take_sent_messages()[..] else {
        panic!("the asker gets one message")
    };
    assert_eq!((message.to_agent.as_str(), &message.payload.other["decision"]["label"]), ("ana", &json!("keep")));
    let mut listed =
        |agent, all| bus.call(agent, "list", json!({ "all": all }))["escalations"].as_array().unwrap().len();
    assert_eq!([listed("chief", false), listed("chief", true), listed("ana", true), listed("bo", true)], [0, 1, 1, 0]);
}

#[test]
fn a_question_that_cannot_be_answered_or_poses_as_decided_is_refused() {
    let good = || question(&["a", "b"]);
    for (body, expected) in [
        (question(&["only"]), "invalid"),
        (question(&["same", "Same"]), "invalid"),
        (with(good(), "decision", json!({ "label": "a" })), "invalid"),
        (with(good(), "from_agent", json!("bo")), "forbidden"),
    ] {
        assert_eq!(bus().call_outcome("ana", "raise", body.clone()), expected, "{body}");
    }
}

#[test]
fn a_question_about_a_task_is_raised_only_if_the_task_is_blocked() {
    for (reply, expected, open) in
        [(Code::NotFound.because("no such task").to_json(), "not_found", 0), (success_reply(&json!({})), "ok", 1)]
    {
        let mut bus = bus();
        let asked = bus.start_call("ana", "raise", with(question(&["a", "b"]), "task_id", json!("t-1")));
        let [ServiceMessage::ForwardedRequest { request_key: ticket, .. }] = &bus.take_sent_messages()[..] else {
            panic!("delegation is asked")
        };
        assert!(bus.take_published().is_empty());
        bus.deliver_message(
            ServiceName::Delegation,
            ServiceMessage::ForwardedReply { request_key: ticket.clone(), reply },
        );
        assert_eq!((outcome(&bus.reply_at(&asked)), bus.take_published().len()), (expected, open));
    }
}

fn asked_by(agent: &str, n: u128, question: Value) -> Value {
    with(with(question, "from_agent", json!(agent)), "escalation_id", json!(Uuid::from_u128(n << 100)))
}

fn open(bus: &mut TestService<Desk>) -> Vec<Value> {
    bus.call("chief", "list", json!({}))["escalations"].as_array().unwrap().clone()
}

/// Plays delegation, and gives the verbs that it was asked for.
fn answer_all(bus: &mut TestService<Desk>, reply: &str) -> Vec<String> {
    let mut verbs = Vec::new();
    for tell in bus.take_sent_messages() {
        if let ServiceMessage::ForwardedRequest { request_key: ticket, verb, .. } = tell {
            bus.deliver_message(
                ServiceName::Delegation,
                ServiceMessage::ForwardedReply { request_key: ticket, reply: reply.to_owned() },
            );
            verbs.push(verb);
        }
    }
    verbs
}

#[test]
fn the_same_question_is_one_item_and_its_answer_reaches_every_asker() {
    let mut bus = bus();
    let reworded = with(question(&["Keep", "drop"]), "situation", json!({ "summary": "drop  xml", "impact": "Some." }));
    bus.call("ana", "raise", question(&["drop", "keep"]));
    bus.call("bo", "raise", asked_by("bo", 1, reworded));
    bus.call("bo", "raise", asked_by("bo", 2, question(&["drop", "later"])));
    assert_eq!(open(&mut bus).iter().map(|item| &item["count"]).collect::<Vec<_>>(), [1, 2]);
    let waiting = bus.start_call("bo", "decision", json!({ "id": Uuid::from_u128(1 << 100), "wait_ms": 1000 }));
    bus.call("chief", "decide", json!({ "id": ID, "label": "keep" }));
    assert_eq!(
        (&bus.reply_at(&waiting)["escalation"]["decision"]["label"], bus.take_sent_messages().len()),
        (&json!("keep"), 2)
    );
}

#[test]
fn a_pooled_question_is_withdrawn_with_its_last_asker() {
    let mut bus = bus();
    bus.call("ana", "raise", question(&["a", "b"]));
    bus.call("bo", "raise", asked_by("bo", 1, question(&["a", "b"])));
    let states =
        ["ana", "bo"].map(|agent| bus.call(agent, "withdraw", json!({ "id": ID }))["escalation"]["state"].clone());
    assert_eq!(states, ["open", "withdrawn"]);
}

#[test]
fn an_approval_is_never_pooled_and_is_good_once() {
    let mut bus = bus();
    let approval = || with(question(&["yes", "no"]), "escalation_type", json!("irreversible_action_approval"));
    bus.call("ana", "raise", approval());
    bus.call("ana", "raise", asked_by("ana", 1, approval()));
    for (agent, verb, body, expected) in [
        ("ana", "use", json!({ "id": ID }), "undecided"),
        ("chief", "decide", json!({ "id": ID, "label": "yes" }), "ok"),
        ("bo", "use", json!({ "id": ID }), "forbidden"),
        ("ana", "use", json!({ "id": ID }), "ok"),
        ("ana", "use", json!({ "id": ID }), "already_decided"),
    ] {
        assert_eq!(bus.call_outcome(agent, verb, body), expected, "{agent} {verb}");
        bus.fail_over();
    }
    assert_eq!(open(&mut bus).len(), 1);
}

#[test]
fn a_deadline_reminds_and_decides_nothing() {
    let mut bus = bus();
    bus.call("ana", "raise", with(question(&["a", "b"]), "deadline_for_decision", json!("within 2h")));
    bus.call("chief", "noticed", json!({ "ids": [ID] }));
    let notice = bus.start_call("chief", "unnoticed", json!({ "wait_ms": 1000 }));
    bus.suspend_ms(7_199_000);
    assert_eq!(outcome(&bus.reply_at(&notice)), "waiting");
    bus.suspend_ms(1_000);
    assert_eq!(bus.reply_at(&notice)["escalations"][0]["reminders"], 1);
    bus.suspend_ms(30 * 86_400_000);
    assert_eq!(bus.call_outcome("ana", "decision", json!({ "id": ID })), "undecided");
}

#[test]
fn a_choice_is_carried_out_before_it_is_answered_and_a_refused_step_is_reported() {
    let (mut bus, mut asked) = (bus(), question(&["a", "b"]));
    asked["options"][0]["carries_out"] =
        json!([{ "action": "reassign", "task_id": "t-1", "to": "bo" }, { "action": "retry", "task_id": "t-1" }]);
    bus.call("ana", "raise", asked);
    let decide = json!({ "id": ID, "label": "a", "request_id": "1" });
    assert_eq!(bus.call_outcome("chief", "decide", decide.clone()), "waiting");
    bus.fail_over();
    assert_eq!(answer_all(&mut bus, &Code::NotFound.because("it is gone").to_json()), ["update", "reopen"]);
    assert_eq!(bus.call("chief", "decide", decide)["problems"], json!(["it is gone", "it is gone"]));
}
