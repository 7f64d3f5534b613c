use crewbus_protocol::{Code, Role, ServiceName, between::Tell, error::success, subject::Outbound};
use crewbus_replica::story::{Story, outcome};
use serde_json::{Value, json};

use crate::Desk;

const ID: &str = "abcdef00-0000-4000-8000-000000000001";

fn bus() -> Story<Desk> {
    Story::new(&[("ana", Role::Agent), ("bo", Role::Agent)])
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
    assert_eq!(bus.published(), [(Outbound::Chief, question(&["drop", "keep"]))]);
    let waiting = bus.begin("ana", "decision", json!({ "id": ID, "wait_ms": 1000 }));
    for (agent, verb, body, expected) in [
        ("ana", "decision", json!({ "id": ID }), "undecided"),
        ("bo", "show", json!({ "id": ID }), "forbidden"),
        ("ana", "decide", json!({ "id": ID, "label": "drop" }), "forbidden"),
        ("chief", "decide", json!({ "id": ID, "label": "maybe" }), "invalid"),
        ("chief", "decide", json!({ "id": "ABCD", "label": "Keep" }), "ok"),
        ("chief", "decide", json!({ "id": "abcd", "label": "drop" }), "already_decided"),
        ("ana", "withdraw", json!({ "id": ID }), "already_decided"),
    ] {
        assert_eq!(bus.outcome(agent, verb, body.clone()), expected, "{agent} {verb} {body}");
    }
    assert_eq!(bus.reply(&waiting)["escalation"]["decision"]["label"], "keep");
    let [Tell::Deliver(message)] = &bus.told()[..] else { panic!("the asker gets one message") };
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
        assert_eq!(bus().outcome("ana", "raise", body.clone()), expected, "{body}");
    }
}

#[test]
fn a_question_about_a_task_is_raised_only_if_the_task_is_blocked() {
    for (reply, expected, open) in
        [(Code::NotFound.because("no such task").to_json(), "not_found", 0), (success(&json!({})), "ok", 1)]
    {
        let mut bus = bus();
        let asked = bus.begin("ana", "raise", with(question(&["a", "b"]), "task_id", json!("t-1")));
        let [Tell::Ask { ticket, .. }] = &bus.told()[..] else { panic!("delegation is asked") };
        assert!(bus.published().is_empty());
        bus.tell(ServiceName::Delegation, Tell::Answer { ticket: ticket.clone(), reply });
        assert_eq!((outcome(&bus.reply(&asked)), bus.published().len()), (expected, open));
    }
}
