use crewbus_protocol::{Role, service_message::ServiceMessage};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Evals;

const DAY_MS: u64 = 24 * 60 * 60 * 1_000;

type Bus = TestService<Evals>;

fn bus() -> Bus {
    TestService::new(&[("ana", Role::Agent)])
}

/// The cases `c0`, `c1` and so on. `c0` was written for version 1 of the prompt, `c1` for version 2, and so on.
fn cases(count: usize) -> Vec<Value> {
    let mut cases = Vec::new();
    for index in 0..count {
        cases.push(json!({
            "eval_id": format!("c{index}"),
            "prompt_version": 1 + index,
            "assertions": [{ "type": "is-json" }],
        }));
    }
    cases
}

/// Starts a run of the suite `s`, and returns its id.
fn start(bus: &mut Bus, caller: &str, mut request: Value) -> u64 {
    request["suite"] = json!("s");
    let run = bus.call(caller, "start", request);
    run["run_id"].as_u64().unwrap()
}

/// Claims up to two cases, and returns their indexes.
fn claim_two(bus: &mut Bus) -> Vec<u64> {
    let batch = bus.call("bus-runner", "claim", json!({ "at_most": 2 }));
    let Some(cases) = batch["cases"].as_array() else { return Vec::new() };
    cases.iter().map(|indexed_case| indexed_case[0].as_u64().unwrap()).collect()
}

fn report_results(bus: &mut Bus, run_id: u64, results: &[Value]) {
    bus.call("bus-runner", "report", json!({ "run_id": run_id, "payer": "ana", "results": results, "samples": [] }));
}

/// Reports the states of the run's first cases, and returns the run. `critical` stands for a failure that blocks.
fn report(bus: &mut Bus, run_id: u64, states: &[&str]) -> Value {
    let mut results = Vec::new();
    for (index, &state) in states.iter().enumerate() {
        let is_critical = state == "critical";
        results.push(json!({
            "index": index,
            "eval_id": "",
            "state": if is_critical { "failed" } else { state },
            "critical": is_critical,
            "output": "",
            "checks": [],
            "latency_ms": 1,
        }));
    }
    report_results(bus, run_id, &results);
    bus.call("ana", "run", json!({ "run_id": run_id }))
}

fn first_judge_may_gate(bus: &mut Bus) -> bool {
    let overview = bus.call("ana", "latest", json!({}));
    overview["judges"][0]["may_gate"].as_bool().unwrap()
}

#[test]
fn the_gate_passes_only_on_evidence_and_only_the_chiefs_run_opens_it() {
    let mut bus = bus();
    let prompt = json!({ "prompt_id": "p", "version": 4 });

    for (states, should_pass, regressions) in [
        (["passed", "passed"], true, json!([])),
        (["passed", "failed"], true, json!(["c1"])),
        (["critical", "passed"], false, json!(["c0"])),
        (["passed", "error"], false, json!([])),
        (["passed", "skipped"], false, json!([])),
        (["failed", "failed"], false, json!(["c0"])),
    ] {
        let run_id = start(&mut bus, "chief", json!({ "prompt": prompt, "cases": cases(2) }));
        let run = report(&mut bus, run_id, &states);
        assert_eq!(run["gate_passed"], should_pass, "{states:?}");
        assert_eq!(run["regressions"], regressions, "{states:?}");
        assert_eq!(run["stale"], json!(["c0"]), "{states:?}");

        let messages = bus.take_sent_messages();
        assert!(matches!(&messages[..], [ServiceMessage::PromptGated { gate, .. }] if gate.passed == should_pass));
    }

    // An agent's own run can pass, but the `prompts` service is not told.
    let run_id = start(&mut bus, "ana", json!({ "prompt": prompt, "cases": cases(1) }));
    let run = report(&mut bus, run_id, &["passed"]);
    assert_eq!(run["gate_passed"], true);
    assert!(bus.take_sent_messages().is_empty());
}

#[test]
fn a_silent_runners_cases_go_to_another_and_each_counts_once() {
    let mut bus = bus();
    let run_id = start(&mut bus, "ana", json!({ "cases": cases(3) }));
    assert_eq!(claim_two(&mut bus), [0, 1]);
    assert_eq!(claim_two(&mut bus), [2]);
    assert!(claim_two(&mut bus).is_empty());

    // Only the claim on the last case is renewed, so the other two expire.
    bus.advance_ms(5_000);
    bus.call("bus-runner", "hold", json!({ "run_id": run_id, "indexes": [2] }));
    bus.advance_ms(1_000);
    assert_eq!(claim_two(&mut bus), [0, 1]);

    // A new leader knows the results, but not the claims.
    report(&mut bus, run_id, &["passed"]);
    bus.fail_over();
    assert_eq!(claim_two(&mut bus), [1, 2]);

    // The first case already has a result, so its failure is ignored.
    let run = report(&mut bus, run_id, &["failed", "passed", "passed"]);
    assert_eq!(run["passed"], 3);
    assert_eq!(run["failed"], 0);
    let page = bus.call("ana", "results", json!({ "run_id": run_id }));
    assert_eq!(page["results"].as_array().unwrap().len(), 3);
}

#[test]
fn a_judge_that_passes_everything_may_not_gate_and_a_good_one_may_for_a_month() {
    let mut bus = bus();
    // 45 examples should pass, and 5 should fail.
    let example = |index: usize| json!({ "eval_id": index.to_string(), "output": "x", "label": index < 45 });
    let examples: Vec<_> = (0..50).map(example).collect();

    // An example's case passes if the judge agrees with its label.
    for (state_of_last_five, may_gate) in [("failed", false), ("passed", true)] {
        let run_id = start(&mut bus, "chief", json!({ "calibrates": "j", "cases": examples }));
        let mut states = vec!["passed"; 45];
        states.extend([state_of_last_five; 5]);
        report(&mut bus, run_id, &states);
        assert_eq!(first_judge_may_gate(&mut bus), may_gate);
    }

    bus.suspend_ms(30 * DAY_MS);
    assert!(!first_judge_may_gate(&mut bus));
}

#[test]
fn a_score_that_falls_only_warns_and_the_record_counts_each_class_of_assertion() {
    let mut bus = bus();
    for (score, regressions) in [(0.9, json!([])), (0.85, json!([])), (0.6, json!(["c0"]))] {
        let run_id = start(&mut bus, "chief", json!({ "cases": cases(1) }));
        let result = json!({
            "index": 0,
            "eval_id": "",
            "state": "passed",
            "output": "",
            "checks": [{ "class": "judge", "passed": true, "score": score }, { "class": "lexical", "passed": true }],
            "latency_ms": 1,
        });
        report_results(&mut bus, run_id, &[result]);

        let published = bus.take_published();
        let (_, run) = published.iter().find(|(_, event)| event["kind"] == "eval_run").unwrap();
        assert_eq!(run["gate_passed"], true);
        assert_eq!(run["regressions"], regressions);
        assert_eq!(run["assertions"]["judge"]["passed"], 1);
        assert_eq!(run["assertions"]["lexical"]["passed"], 1);
    }
}
