use crewbus_protocol::{Code, Role, ServiceName, error::success_reply, service_message::ServiceMessage};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Mail;

fn bus() -> TestService<Mail> {
    TestService::new(&[("ana", Role::Agent), ("reviewer", Role::Agent), ("cy", Role::Agent)])
}

fn message(n: u128, to: &str, message_type: &str, payload: Value) -> Value {
    json!({
        "message_id": Uuid::from_u128(n), "timestamp": "2026-01-05T09:00:00Z", "from_agent": "ana", "to_agent": to,
        "message_type": message_type, "payload": payload,
    })
}

fn unread(bus: &mut TestService<Mail>, agent: &str) -> usize {
    bus.call(agent, "inbox", json!({}))["messages"].as_array().unwrap().len()
}

/// The verb and body that the last message was turned into, and its ticket.
fn asked(bus: &mut TestService<Mail>) -> (String, Value, String) {
    let [ServiceMessage::ForwardedRequest { request_key: ticket, verb, body, .. }] = &bus.take_sent_messages()[..]
    else {
        panic!("one request is passed on")
    };
    (verb.clone(), body.clone(), ticket.clone())
}

#[test]
fn a_message_stays_unread_until_it_is_acknowledged_and_is_never_delivered_twice() {
    let mut bus = bus();
    let hello = message(1, "crew", "status_update", json!({ "summary": "hello", "mine": [1] }));
    let waiting = bus.start_call("cy", "inbox", json!({ "wait_ms": 1000 }));
    assert_eq!(bus.call("ana", "send", hello.clone())["acted"], false);
    assert_eq!(bus.reply_at(&waiting)["messages"], json!([hello]));
    bus.fail_over();
    for reader in ["cy", "reviewer"] {
        assert_eq!(unread(&mut bus, reader), 1);
        assert_eq!(bus.call(reader, "ack", json!({ "message_ids": [hello["message_id"]] }))["acknowledged"], 1);
    }
    bus.advance_ms(700_000);
    bus.call("ana", "send", message(2, "chief", "status_update", json!({})));
    assert_eq!(bus.call_outcome("ana", "send", hello), "ok");
    assert_eq!(["ana", "cy", "reviewer"].map(|agent| unread(&mut bus, agent)), [0, 0, 0]);
}

#[test]
fn the_sender_is_the_credential_and_the_recipient_must_exist() {
    let mut bus = bus();
    assert_eq!(bus.call_outcome("cy", "send", message(1, "reviewer", "status_update", json!({}))), "forbidden");
    let error = &bus.call("ana", "send", message(2, "reviewr", "status_update", json!({})))["error"];
    assert_eq!((&error["code"], &error["closest"]), (&json!("unknown_agent"), &json!("reviewer")));
}

#[test]
fn a_message_is_delivered_only_if_its_action_succeeds() {
    let mut bus = bus();
    let refused = Code::StaleFence.because("too late").to_json();
    for (n, reply, expected, delivered) in [(1, refused, "stale_fence", 0), (2, success_reply(&json!({})), "ok", 1)] {
        let done = message(n, "cy", "task_complete", json!({ "task_id": "t-1", "fence": 3, "commit": null }));
        assert_eq!(bus.call_outcome("ana", "send", done.clone()), "waiting");
        let (_, _, ticket) = asked(&mut bus);
        bus.fail_over();
        let repeat = bus.start_call("ana", "send", done);
        bus.deliver_message(ServiceName::Delegation, ServiceMessage::ForwardedReply { request_key: ticket, reply });
        assert_eq!((outcome(&bus.reply_at(&repeat)), unread(&mut bus, "cy")), (expected, delivered));
    }
}

#[test]
fn each_type_stands_for_its_verb() {
    let mut bus = bus();
    let options = json!([{ "description": "a" }, { "label": "b", "tradeoffs": "slow" }]);
    let question = json!({ "escalation_type": "scope_change", "summary": "s", "details": "d", "options": options });
    let cases = [
        ("status_update", json!({ "task_id": "t", "summary": "half" }), "progress", "/note", json!("half")),
        (
            "verification_request",
            json!({ "task_id": "t", "commit": "a".repeat(40), "fence": 1 }),
            "submit",
            "/fence",
            json!(1),
        ),
        ("task_failed", json!({ "task_id": "t", "fence": 1, "details": "no" }), "fail", "/reason", json!("no")),
        ("blocker_detected", json!({ "task_id": "t", "blocked_by": "u" }), "block", "/blocked_by", json!(["u"])),
        (
            "verification_result",
            json!({ "task_id": "t", "fence": 1, "passed": false, "details": "red" }),
            "verify",
            "/evidence",
            json!("red"),
        ),
        ("escalation", question, "raise", "/options/0/label", json!("1")),
        ("assumption_failed", json!({ "assumption_id": "A1" }), "refute", "/id", json!("a1")),
    ];
    for ((message_type, payload, verb, field, value), n) in cases.into_iter().zip(1..) {
        bus.call("ana", "send", message(n, "chief", message_type, payload));
        let (asked, body, _) = asked(&mut bus);
        assert_eq!((asked.as_str(), body.pointer(field)), (verb, Some(&value)), "{message_type}");
    }
    assert_eq!(bus.call("ana", "send", message(8, "cy", "task_failed", json!({ "task_id": "t" })))["acted"], false);
    assert_eq!(
        bus.call_outcome("ana", "send", message(9, "cy", "task_failed", json!({ "task_id": "t", "fence": "x" }))),
        "invalid"
    );
}

#[test]
fn a_conflict_is_shown_until_both_parties_have_read_it() {
    let mut bus = bus();
    let alert = message(1, "cy", "conflict_alert", json!({ "resources": ["src/db"] }));
    assert_eq!(bus.call("ana", "send", alert.clone())["acted"], true);
    for reader in ["ana", "cy"] {
        let conflicts = &bus.call("chief", "summary", json!({}))["conflicts"];
        assert_eq!(conflicts, &json!([{ "between": ["ana", "cy"], "resources": ["src/db"] }]));
        bus.call(reader, "ack", json!({ "message_ids": [alert["message_id"]] }));
    }
    assert_eq!(
        bus.call("chief", "summary", json!({})),
        json!({ "ok": true, "unread": {}, "conflicts": [], "loops": [] })
    );
}

#[test]
fn the_sender_hears_once_of_an_urgent_message_that_is_still_unread() {
    let mut bus = bus();
    for (n, to) in [(1, "cy"), (2, "reviewer")] {
        let mut urgent = message(n, to, "status_update", json!({ "summary": "Stop" }));
        urgent["priority"] = json!("critical");
        bus.call("ana", "send", urgent);
    }
    bus.call("reviewer", "ack", json!({ "message_ids": [Uuid::from_u128(2)] }));
    bus.suspend_ms(299_000);
    assert_eq!(unread(&mut bus, "ana"), 0);
    for _ in 0..2 {
        bus.fail_over();
        bus.suspend_ms(600_000);
    }
    let messages = &bus.call("ana", "inbox", json!({}))["messages"];
    assert_eq!((&messages[0]["payload"]["unread_by"], &messages[1]), (&json!(["cy"]), &Value::Null));
}

#[test]
fn an_exchange_goes_on_past_its_turns_only_if_work_was_done_or_the_chief_speaks() {
    let (mut bus, mut n) = (bus(), 0);
    let mut say = |bus: &mut TestService<Mail>, from: &str, to: &str| {
        n += 1;
        let mut words = message(n, to, "status_update", json!({}));
        words["from_agent"] = json!(from);
        bus.start_call(from, "send", words)
    };
    for (progressed, expected, loops) in [(true, "ok", json!([])), (false, "forbidden", json!([["ana", "cy"]]))] {
        let turns = [("ana", "cy"), ("cy", "ana")].into_iter().cycle().take(21);
        let last = turns.map(|(from, to)| say(&mut bus, from, to)).last().unwrap();
        let (verb, _, ticket) = asked(&mut bus);
        bus.deliver_message(
            ServiceName::Delegation,
            ServiceMessage::ForwardedReply {
                request_key: ticket,
                reply: success_reply(&json!({ "progressed": progressed })),
            },
        );
        assert_eq!((verb.as_str(), outcome(&bus.reply_at(&last))), ("progressed", expected));
        assert_eq!(bus.call("chief", "summary", json!({}))["loops"], loops);
    }
    say(&mut bus, "chief", "ana");
    let again = say(&mut bus, "ana", "cy");
    assert_eq!(outcome(&bus.reply_at(&again)), "ok");
}
