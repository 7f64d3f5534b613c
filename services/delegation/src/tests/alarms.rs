//! The escalations that the service raises by itself, and withdraws when their cause is gone.

use crewbus_protocol::service_message::ServiceMessage;
use serde_json::{Value, json};

use super::{
    HOUR_MS, TaskService, commit, expect, failure, grant_files, merge_verdict, open_stack, service_with_tasks,
    start_run, take_mail,
};

/// Long enough for the scan for alarms that follows a change.
const SCAN_MS: u64 = 300;

/// Moves the clock on, and returns each alarm that has been raised, and `clear` for each that has been withdrawn.
fn alarms_after(service: &mut TaskService, ms: u64) -> Vec<String> {
    service.advance_ms(ms);
    let mut alarms = Vec::new();
    for message in service.take_sent_messages() {
        match message {
            ServiceMessage::ForwardedRequest { verb, body, .. } if verb == "raise" => alarms.push(describe(&body)),
            ServiceMessage::ClearAlarm { .. } => alarms.push("clear".to_owned()),
            _ => {}
        }
    }
    alarms
}

/// The escalation's type, followed by the labels of its options.
fn describe(escalation: &Value) -> String {
    let mut words = vec![escalation["escalation_type"].as_str().unwrap()];
    for option in escalation["options"].as_array().unwrap() {
        words.push(option["label"].as_str().unwrap());
    }
    words.join(" ")
}

#[track_caller]
fn expect_no_alarms(service: &mut TaskService, ms: u64) {
    let alarms = alarms_after(service, ms);
    assert!(alarms.is_empty(), "{alarms:?}");
}

#[test]
fn a_failed_task_is_raised_once_and_withdrawn_when_it_is_reopened() {
    let service = &mut service_with_tasks(&[json!({})]);
    start_run(service, "bo");
    for fence in 1..=4 {
        expect_no_alarms(service, SCAN_MS);
        service.call("ana", "claim", json!({}));
        service.call("ana", "fail", failure("t-1", fence));
    }

    // This wait is longer, because a new leader's countdowns give agents time to reconnect.
    service.fail_over();
    assert_eq!(alarms_after(service, 3_000), ["repeated_failure retry reassign cancel leave"]);
    service.fail_over();
    expect_no_alarms(service, 60_000);

    service.call("chief", "reopen", json!({ "id": "t-1" }));
    assert_eq!(alarms_after(service, SCAN_MS), ["clear"]);
}

#[test]
fn a_crew_that_cannot_move_is_raised_only_once_all_else_is_done() {
    let service = &mut service_with_tasks(&[json!({ "needs": ["cobol"] }), json!({})]);
    expect_no_alarms(service, 30_000);

    service.call("chief", "cancel", json!({ "id": "t-2" }));
    assert_eq!(alarms_after(service, 30_000), ["prioritization_decision reassign cancel leave"]);

    service.call("chief", "update", json!({ "id": "t-1", "anyone": true }));
    assert_eq!(alarms_after(service, SCAN_MS), ["clear"]);
}

#[test]
fn a_date_is_raised_when_its_chain_no_longer_fits() {
    // The clock starts at 08:00, so these two hours of work must begin within one hour.
    let due = "2027-01-15T11:00:00Z";
    let service = &mut service_with_tasks(&[
        json!({ "estimate_ms": HOUR_MS }),
        json!({ "after": ["t-1"], "estimate_ms": HOUR_MS, "due": due }),
    ]);
    expect_no_alarms(service, SCAN_MS);

    service.suspend_ms(HOUR_MS - 10_000);
    expect_no_alarms(service, SCAN_MS);
    assert_eq!(alarms_after(service, 12_000), ["timeline_impact postpone expedite drop"]);

    service.call("chief", "move", json!({ "from": due, "to": "2027-01-16T11:00:00Z" }));
    assert_eq!(alarms_after(service, SCAN_MS), ["clear"]);
}

#[test]
fn two_urgent_chains_that_need_one_file_are_raised() {
    let urgent = json!({ "files": ["file:r/a"], "priority": "high" });
    let service = &mut service_with_tasks(&[urgent.clone(), urgent, json!({ "after": ["t-1"] })]);
    service.call("ana", "claim", json!({}));
    grant_files(service, "t-1", 1);
    expect_no_alarms(service, 11_000);
    let shown = service.call("chief", "show", json!({ "id": "t-2" }));
    assert_eq!(shown["overlaps"][0]["task_id"], "t-1");

    service.call("chief", "add", json!({ "title": "more", "after": ["t-2"] }));
    assert_eq!(alarms_after(service, 11_000), ["prioritization_decision keep switch"]);
}

#[test]
fn finished_work_is_offered_for_shipping_until_more_is_added() {
    let service = &mut service_with_tasks(&[json!({ "repository": "r" })]);
    open_stack(service);
    service.call("ana", "claim", json!({}));
    service.call("ana", "submit", json!({ "id": "t-1", "fence": 1, "commit": commit(9) }));
    service.call("judy", "verify", merge_verdict("t-1", 1, 0, 1));
    assert_eq!(alarms_after(service, 6_000), ["shippability_assessment merge hold"]);

    service.call("chief", "add", json!({ "title": "more", "repository": "r" }));
    assert_eq!(alarms_after(service, SCAN_MS), ["clear"]);
}

#[test]
fn the_owner_of_tasks_behind_a_canceled_one_gets_one_choice() {
    let service = &mut service_with_tasks(&[json!({}), json!({ "after": ["t-1"] }), json!({ "after": ["t-1"] })]);
    for _ in 0..2 {
        service.call("ana", "add", json!({ "title": "mine", "after": ["t-1"] }));
    }

    service.call("chief", "cancel", json!({ "id": "t-1" }));
    assert_eq!(take_mail(service), ["ana blocker_detected"]);
    assert_eq!(alarms_after(service, SCAN_MS), ["scope_change proceed cancel"]);
    expect(service, "ana", "reopen", json!({ "id": "t-2" }), "forbidden");
    expect(service, "ana", "reopen", json!({ "id": "t-4" }), "t-4 ready");
}
