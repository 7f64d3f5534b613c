use crewbus_protocol::{Role, ServiceName, between::Tell, error::success};
use crewbus_replica::story::{Story, outcome};
use serde_json::{Value, json};

use crate::Memory;

fn bus() -> Story<Memory> {
    let mut bus = Story::new(&[("ana", Role::Agent)]);
    bus.call("ana", "assume", json!({ "id": "api", "claim": "It pages.", "fresh_ms": 60_000 }));
    bus
}

fn confirm(bus: &mut Story<Memory>, basis: &str) -> Value {
    bus.call("ana", "confirm", json!({ "id": "api", "basis": basis, "evidence": "seen" }))["assumption"]["state"]
        .clone()
}

/// The one request that another service was sent: its verb, body and ticket.
fn asked(bus: &mut Story<Memory>) -> (String, Value, String) {
    let [Tell::Ask { ticket, verb, body, .. }] = &bus.told()[..] else { panic!("one request is passed on") };
    (verb.clone(), body.clone(), ticket.clone())
}

#[test]
fn only_a_run_verifies_and_that_goes_stale() {
    let mut bus = bus();
    assert_eq!(["docs", "run", "docs"].map(|basis| confirm(&mut bus, basis)), ["documented", "verified", "verified"]);
    assert_eq!(bus.outcome("ana", "assume", json!({ "id": "api", "claim": "It streams." })), "invalid");
    assert_eq!(
        bus.outcome("ana", "assume", json!({ "id": "api", "claim": "It pages.", "fresh_ms": 90_000 })),
        "forbidden"
    );
    bus.fail_over();
    bus.suspend(60_000);
    assert_eq!(["docs", "run"].map(|basis| confirm(&mut bus, basis)), ["stale", "verified"]);
}

#[test]
fn a_failure_holds_its_tasks_before_the_chief_is_asked_and_only_a_run_clears_it() {
    let mut bus = bus();
    let report = bus.begin("ana", "refute", json!({ "id": "api", "evidence": "404" }));
    let (verb, _, ticket) = asked(&mut bus);
    assert_eq!((verb.as_str(), outcome(&bus.reply(&report))), ("hold", "waiting"));
    bus.fail_over();
    let reply = success(&json!({ "is_holding": true, "count": 1, "tasks": ["t-1"] }));
    bus.tell(ServiceName::Delegation, Tell::Answer { ticket, reply });
    let (verb, question, _) = asked(&mut bus);
    assert_eq!((verb.as_str(), &question["affects"]), ("raise", &json!(["t-1"])));
    let labels: Vec<_> = question["options"].as_array().unwrap().iter().map(|option| &option["label"]).collect();
    assert_eq!(labels, ["workaround", "build", "wait", "drop"]);

    assert_eq!((confirm(&mut bus, "docs"), bus.told().len()), (json!("failed"), 0));
    assert_eq!(confirm(&mut bus, "run"), "verified");
    assert!(matches!(&bus.told()[..], [Tell::Ask { verb, .. }, Tell::AllClear { .. }] if verb == "resume"));
}

#[test]
fn a_failure_that_the_chief_has_settled_is_not_asked_again() {
    let mut bus = bus();
    let report = bus.begin("ana", "refute", json!({ "id": "api" }));
    let (ticket, reply) = (asked(&mut bus).2, success(&json!({ "is_holding": false, "count": 0, "tasks": [] })));
    bus.tell(ServiceName::Delegation, Tell::Answer { ticket, reply });
    assert_eq!((&bus.reply(&report)["assumption"]["state"], bus.told().len()), (&json!("failed"), 0));
}
