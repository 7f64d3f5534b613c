//! Chains, routing, and the order of work.

use super::*;

fn offer(bus: &mut Bus, agent: &str, offer: Value) {
    bus.announce(agent, AgentChange::AvailabilityChanged(serde_json::from_value::<Availability>(offer).unwrap()));
}

#[test]
fn a_delegation_is_recorded_with_its_chain_and_gains_no_standing() {
    let mut bus = bus(&[json!({ "criteria": "All of it." })]);
    bus.call("ana", "claim", json!({}));
    bus.take_published();
    bus.call(
        "ana",
        "add",
        json!({ "title": "part", "to": "bo", "criteria": "Half.", "context": "Why.", "ttl_ms": 9000 }),
    );
    let (_, record) = bus.take_published().into_iter().find(|(_, event)| event["kind"] == "agent_delegation").unwrap();
    let fields = ["from_agent_id", "to_agent_id", "task", "criteria", "context", "ttl_ms"].map(|field| &record[field]);
    assert_eq!(json!(fields), json!(["ana", "bo", "part", "Half.", "Why.", 9000]));
    check(
        &mut bus,
        &[
            ("bo", "claim", json!({}), "t-2 claimed"),
            ("bo", "add", json!({ "title": "back", "to": "ana" }), "delegation_cycle"),
            ("bo", "add", json!({ "title": "rush", "priority": "critical" }), "forbidden"),
            ("bo", "add", json!({ "title": "dated", "due": "2030-01-01T00:00:00Z" }), "forbidden"),
            ("ana", "update", json!({ "id": "t-2", "priority": "high" }), "forbidden"),
        ],
    );
    let task = &bus.call("bo", "add", json!({ "title": "smaller", "to": "cy" }))["task"];
    assert_eq!(task["chain"], json!(["chief", "ana", "bo", "cy"]));
    assert_eq!(task["origin"], json!({ "task_id": "t-1", "title": "work", "criteria": "All of it.", "hops": 2 }));
}

#[test]
fn the_delegator_hears_of_completion_failure_and_abandonment() {
    let mut bus = bus(&[]);
    for ttl_ms in [60_000, 60_000, 1_000] {
        bus.call("ana", "add", json!({ "title": "part", "to": "bo", "ttl_ms": ttl_ms }));
    }
    bus.call("bo", "claim", json!({}));
    bus.call("bo", "submit", json!({ "id": "t-1", "fence": 1 }));
    bus.call("judy", "verify", verdict("t-1", 1, true));
    assert_eq!(mail(&mut bus), ["ana verification_request", "ana task_complete"]);
    for fence in 2..=5 {
        assert_eq!(mail(&mut bus).len(), 0);
        bus.call("bo", "claim", json!({ "id": "t-2" }));
        bus.call("bo", "fail", json!({ "id": "t-2", "fence": fence, "reason": "no" }));
    }
    bus.advance_ms(1_000);
    assert_eq!(mail(&mut bus), ["ana task_failed", "ana task_failed"]);
}

#[test]
fn work_goes_only_to_an_agent_that_is_able_and_has_room() {
    let mut bus = bus(&[json!({ "needs": ["sql"] }), json!({ "needs": ["sql"] })]);
    offer(&mut bus, "bo", json!({ "capabilities": ["sql"], "unavailable": "rate-limited" }));
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({}), "nothing_ready"),
            ("ana", "claim", json!({ "id": "t-1" }), "forbidden"),
            ("bo", "claim", json!({ "id": "t-1" }), "nothing_ready"),
        ],
    );
    let [first, second] = [(); 2].map(|()| bus.start_call("bo", "claim", json!({ "wait_ms": 1000 })));
    offer(&mut bus, "bo", json!({ "capabilities": ["sql"], "capacity": 1 }));
    assert_eq!([&first, &second].map(|claim| summary(&bus.reply_at(claim))), ["t-1 claimed", "waiting"]);
    bus.call("bo", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }));
    assert_eq!(summary(&bus.reply_at(&second)), "t-2 claimed", "a blocked task frees its agent");
}

#[test]
fn within_a_priority_the_longest_chain_starts_first() {
    let mut bus = bus(&[
        json!({}),
        json!({}),
        json!({ "after": ["t-2"] }),
        json!({ "estimate_ms": 4 * 3_600_000 }),
        json!({ "priority": "high" }),
    ]);
    let order = [(); 4].map(|()| bus.call("ana", "claim", json!({}))["task"]["id"].clone());
    assert_eq!(order, ["t-5", "t-4", "t-2", "t-1"]);
}

#[test]
fn a_plan_changes_only_what_it_describes_anew_and_nothing_under_way() {
    let mut bus = bus(&[]);
    let plan = |title: &str, after: &[&str]| json!({ "update": true, "tasks": [{ "id": "a", "task": { "title": title } }, { "id": "b", "task": { "title": "B", "after": after } }] });
    bus.call("chief", "import", plan("A", &["a"]));
    bus.call("chief", "update", json!({ "id": "b", "priority": "high" }));
    assert_eq!(bus.call("chief", "import", plan("A", &["a"]))["updated"], 0);
    assert_eq!(bus.call("ana", "show", json!({ "id": "b" }))["task"]["priority"], "high");
    check(&mut bus, &[("ana", "claim", json!({}), "a claimed")]);
    let reply = bus.call("chief", "import", plan("Another", &[]));
    assert_eq!((&reply["updated"], &reply["busy"]), (&json!(1), &json!(["a"])));
    check(&mut bus, &[("bo", "claim", json!({}), "b claimed")]);
}
