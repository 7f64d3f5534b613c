//! What the bus asks the Chief of its own accord.

use super::*;

/// What the next `ms` bring: each question as its type and labels, and `clear` for each withdrawal.
fn alarms(bus: &mut Bus, ms: u64) -> Vec<String> {
    bus.advance_ms(ms);
    let alarm = |tell| match tell {
        ServiceMessage::ForwardedRequest { verb, body, .. } if verb == "raise" => {
            let labels = body["options"].as_array().unwrap().iter().map(|option| &option["label"]);
            let words = [&body["escalation_type"]].into_iter().chain(labels).map(|word| word.as_str().unwrap());
            Some(words.collect::<Vec<_>>().join(" "))
        }
        ServiceMessage::ClearAlarm { .. } => Some("clear".to_owned()),
        _ => None,
    };
    bus.take_sent_messages().into_iter().filter_map(alarm).collect()
}

fn assert_quiet(bus: &mut Bus, ms: u64) {
    assert_eq!(alarms(bus, ms), [""; 0]);
}

#[test]
fn a_failed_task_is_raised_once_and_withdrawn_when_it_is_reopened() {
    let mut bus = bus(&[json!({})]);
    bus.announce("bo", AgentChange::RunStarted("run".parse().unwrap()));
    for fence in 1..=4 {
        assert_quiet(&mut bus, 300);
        bus.call("ana", "claim", json!({}));
        bus.call("ana", "fail", json!({ "id": "t-1", "fence": fence, "reason": "no" }));
    }
    bus.fail_over();
    // A new leader's countdowns allow for reconnecting.
    assert_eq!(alarms(&mut bus, 3_000), ["repeated_failure retry reassign cancel leave"]);
    bus.fail_over();
    assert_quiet(&mut bus, 60_000);
    bus.call("chief", "reopen", json!({ "id": "t-1" }));
    assert_eq!(alarms(&mut bus, 300), ["clear"]);
}

#[test]
fn a_crew_that_cannot_move_is_raised_only_once_all_else_is_done() {
    let mut bus = bus(&[json!({ "needs": ["cobol"] }), json!({})]);
    assert_quiet(&mut bus, 30_000);
    bus.call("chief", "cancel", json!({ "id": "t-2" }));
    assert_eq!(alarms(&mut bus, 30_000), ["prioritization_decision reassign cancel leave"]);
    bus.call("chief", "update", json!({ "id": "t-1", "anyone": true }));
    assert_eq!(alarms(&mut bus, 300), ["clear"]);
}

#[test]
fn a_date_is_raised_when_its_chain_no_longer_fits() {
    // The story begins at 08:00.
    let hour = 3_600_000;
    let last = json!({ "after": ["t-1"], "estimate_ms": hour, "due": "2027-01-15T11:00:00Z" });
    let mut bus = bus(&[json!({ "estimate_ms": hour }), last]);
    assert_quiet(&mut bus, 300);
    bus.suspend_ms(hour - 10_000);
    assert_quiet(&mut bus, 300);
    assert_eq!(alarms(&mut bus, 12_000), ["timeline_impact postpone expedite drop"]);
    bus.call("chief", "move", json!({ "from": "2027-01-15T11:00:00Z", "to": "2027-01-16T11:00:00Z" }));
    assert_eq!(alarms(&mut bus, 300), ["clear"]);
}

#[test]
fn two_pressing_chains_that_need_one_file_are_raised() {
    let head = json!({ "files": ["file:r/a"], "priority": "high" });
    let mut bus = bus(&[head.clone(), head, json!({ "after": ["t-1"] })]);
    bus.call("ana", "claim", json!({}));
    leased(&mut bus, "t-1", 1);
    assert_quiet(&mut bus, 11_000);
    assert_eq!(bus.call("chief", "show", json!({ "id": "t-2" }))["overlaps"][0]["task_id"], "t-1");
    bus.call("chief", "add", json!({ "title": "more", "after": ["t-2"] }));
    assert_eq!(alarms(&mut bus, 11_000), ["prioritization_decision keep switch"]);
}

#[test]
fn finished_work_is_offered_for_shipping_until_more_is_added() {
    let mut bus = bus(&[json!({ "repository": "r" })]);
    bus.call("ana", "claim", json!({}));
    bus.call("ana", "submit", json!({ "id": "t-1", "fence": 1, "commit": commit(9) }));
    bus.call("judy", "verify", merged("t-1", 1, 0, 1));
    assert_eq!(alarms(&mut bus, 6_000), ["shippability_assessment merge hold"]);
    bus.call("chief", "add", json!({ "title": "more", "repository": "r" }));
    assert_eq!(alarms(&mut bus, 300), ["clear"]);
}

#[test]
fn the_owner_of_tasks_behind_a_canceled_one_gets_one_choice() {
    let mut bus = bus(&[json!({}), json!({ "after": ["t-1"] }), json!({ "after": ["t-1"] })]);
    (0..2).for_each(|_| _ = bus.call("ana", "add", json!({ "title": "mine", "after": ["t-1"] })));
    bus.call("chief", "cancel", json!({ "id": "t-1" }));
    assert_eq!(mail(&mut bus), ["ana blocker_detected"]);
    assert_eq!(alarms(&mut bus, 300), ["scope_change proceed cancel"]);
    check(
        &mut bus,
        &[
            ("ana", "reopen", json!({ "id": "t-2" }), "forbidden"),
            ("ana", "reopen", json!({ "id": "t-4" }), "t-4 ready"),
        ],
    );
}
