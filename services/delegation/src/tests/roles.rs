//! The limits of an AgentTask.

use super::*;

fn assign(bus: &mut Bus, agent: &str, terms: Value) {
    bus.announce(
        agent,
        AgentChange::CapabilitiesChanged {
            capabilities: Vec::new(),
            role_limits: serde_json::from_value(terms).unwrap(),
        },
    );
}

#[test]
fn a_fix_needs_evidence_and_has_only_so_much_time_and_so_many_iterations() {
    let mut bus = bus(&[json!({})]);
    assign(&mut bus, "ana", json!({ "max_iterations": 2, "timeout_seconds": 1, "before_and_after": true }));
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({ "ttl_ms": 2000 }), "t-1 claimed"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 1 }), "invalid"),
        ],
    );
    bus.advance_ms(1_000);
    check(&mut bus, &[("ana", "renew", json!({ "id": "t-1", "fence": 1 }), "stale_fence")]);
    bus.advance_ms(1_000);
    let evidence = json!({ "before": "red", "after": "green" });
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 2, "evidence": evidence }), "t-1 verifying"),
            ("judy", "verify", verdict("t-1", 2, false), "t-1 failed"),
        ],
    );
}

#[test]
fn a_judge_sees_only_the_artifact_checks_first_and_does_no_work() {
    let mut bus = bus(&[json!({ "context": "private", "criteria": "Short." }), json!({})]);
    assign(&mut bus, "judy", json!({ "max_iterations": 2, "timeout_seconds": 1, "isolated": true }));
    bus.call("ana", "claim", json!({}));
    bus.call("ana", "submit", json!({ "id": "t-1", "fence": 1, "summary": "private" }));
    let seen =
        [("show", json!({ "id": "t-1" })), ("board", json!({}))].map(|(verb, body)| bus.call("judy", verb, body));
    assert!(seen[0]["task"]["criteria"] == "Short." && !json!(seen).to_string().contains("private"));
    let examine = || json!({ "id": "t-1", "fence": 1, "checks": "green" });
    check(
        &mut bus,
        &[
            ("judy", "list", json!({}), "forbidden"),
            ("judy", "add", json!({ "title": "fix it" }), "forbidden"),
            ("judy", "verify", verdict("t-1", 1, true), "forbidden"),
            ("judy", "examine", examine(), "t-1 verifying"),
        ],
    );
    bus.advance_ms(1_001);
    check(
        &mut bus,
        &[
            ("judy", "verify", verdict("t-1", 1, true), "stale_fence"),
            ("judy", "examine", examine(), "t-1 verifying"),
            ("judy", "examine", examine(), "budget_exceeded"),
            ("judy", "verify", verdict("t-1", 1, true), "t-1 done"),
        ],
    );
}

#[test]
fn triage_gives_up_after_three_repairs_and_the_chief_is_asked() {
    let mut bus = bus(&[json!({})]);
    assign(&mut bus, "ana", json!({ "max_iterations": 5, "timeout_seconds": 1800, "max_failures": 3 }));
    for (fence, state) in [(1, "t-1 ready"), (2, "t-1 ready"), (3, "t-1 failed")] {
        bus.call("ana", "claim", json!({}));
        check(&mut bus, &[("ana", "fail", json!({ "id": "t-1", "fence": fence, "reason": "Still red." }), state)]);
    }
    bus.advance_ms(3_000);
    let is_asked = |tell: &ServiceMessage| matches!(tell, ServiceMessage::ForwardedRequest { body, .. } if body["escalation_type"] == "repeated_failure");
    assert!(bus.take_sent_messages().iter().any(is_asked));
}

#[test]
fn an_idle_agent_that_observes_gets_one_task_to_look_and_change_nothing() {
    let mut bus = bus(&[]);
    let beat = || json!({ "name": "ana", "idle_behavior": "observe" });
    assert_eq!(
        [(); 2].map(|()| bus.call("bus-registry", "beat", beat())["task_id"].clone()),
        [json!("t-1"), json!(null)]
    );
    let task = &bus.call("ana", "claim", json!({}))["task"];
    assert!(task["read_only"] == true && task["context"].as_str().unwrap().contains("propose no work"));
}
