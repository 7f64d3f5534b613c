//! The limits of an AgentTask.

use super::*;

fn assign(bus: &mut Bus, agent: &str, terms: Value) {
    bus.news(agent, Change::Described { capabilities: Vec::new(), terms: serde_json::from_value(terms).unwrap() });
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
    bus.pass(1_000);
    check(&mut bus, &[("ana", "renew", json!({ "id": "t-1", "fence": 1 }), "stale_fence")]);
    bus.pass(1_000);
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
    bus.pass(1_001);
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
