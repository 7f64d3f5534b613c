use crewbus_protocol::{Role, service_message::ServiceMessage};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Evals;

fn start(bus: &mut TestService<Evals>, who: &str, cases: usize, more: Value) -> Value {
    let case = |n: usize| json!({ "eval_id": format!("c{n}"), "prompt_version": 1 + n, "assertions": [{ "type": "is-json" }] });
    let mut body = json!({ "suite": "s", "cases": Vec::from_iter((0..cases).map(case)) });
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    bus.call(who, "start", body)["run_id"].clone()
}

/// `critical` is a failure that blocks.
fn report(bus: &mut TestService<Evals>, run_id: &Value, first: usize, states: &[&str]) -> Value {
    let result = |(index, state): (usize, &&str)| {
        let (critical, state) = (*state == "critical", state.replace("critical", "failed"));
        json!({ "index": index, "eval_id": "", "state": state, "critical": critical, "output": "", "checks": [], "latency_ms": 1 })
    };
    bus.call("bus-runner", "report", json!({ "run_id": run_id, "payer": "ana", "results": Vec::from_iter((first..).zip(states).map(result)), "samples": [] }));
    bus.call("ana", "run", json!({ "run_id": run_id }))
}

#[test]
fn the_gate_passes_only_on_evidence_and_only_the_chiefs_run_opens_it() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    let prompt = json!({ "prompt": { "prompt_id": "p", "version": 4 } });
    for (states, passes, regressions) in [
        (["passed", "passed"], true, json!([])),
        (["passed", "failed"], true, json!(["c1"])),
        (["critical", "passed"], false, json!(["c0"])),
        (["passed", "error"], false, json!([])),
        (["passed", "skipped"], false, json!([])),
        (["failed", "failed"], false, json!(["c0"])),
    ] {
        let run_id = start(&mut bus, "chief", 2, prompt.clone());
        let run = report(&mut bus, &run_id, 0, &states);
        assert_eq!(
            (&run["gate_passed"], &run["regressions"], &run["stale"]),
            (&json!(passes), &regressions, &json!(["c0"])),
            "{states:?}"
        );
        assert!(
            matches!(&bus.take_sent_messages()[..], [ServiceMessage::PromptGated { gate, .. }] if gate.passed == passes)
        );
    }
    let own = start(&mut bus, "ana", 1, prompt);
    assert_eq!(
        (&report(&mut bus, &own, 0, &["passed"])["gate_passed"], bus.take_sent_messages().len()),
        (&json!(true), 0)
    );
}

#[test]
fn a_silent_runners_cases_go_to_another_and_each_counts_once() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    let run_id = start(&mut bus, "ana", 3, json!({}));
    let claim = |bus: &mut TestService<Evals>| {
        let batch = bus.call("bus-runner", "claim", json!({ "at_most": 2 }));
        Vec::from_iter(batch["cases"].as_array().into_iter().flatten().map(|case| case[0].as_u64().unwrap()))
    };
    assert_eq!([(); 3].map(|()| claim(&mut bus)), [vec![0, 1], vec![2], vec![]]);
    bus.advance_ms(5_000);
    bus.call("bus-runner", "hold", json!({ "run_id": run_id, "indexes": [2] }));
    bus.advance_ms(1_000);
    assert_eq!(claim(&mut bus), [0, 1]);
    report(&mut bus, &run_id, 0, &["passed"]);
    bus.fail_over();
    assert_eq!(claim(&mut bus), [1, 2]);
    let run = report(&mut bus, &run_id, 0, &["failed", "passed", "passed"]);
    assert_eq!([&run["passed"], &run["failed"]], [3, 0]);
    assert_eq!(bus.call("ana", "results", json!({ "run_id": run_id }))["results"].as_array().unwrap().len(), 3);
}

#[test]
fn a_judge_that_passes_everything_may_not_gate_and_a_good_one_may_for_a_month() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    let examples = Vec::from_iter((0..50).map(|n| json!({ "eval_id": n.to_string(), "output": "x", "label": n < 45 })));
    let may_gate = |bus: &mut TestService<Evals>| bus.call("ana", "latest", json!({}))["judges"][0]["may_gate"].clone();
    for (on_the_bad, expected) in [("failed", false), ("passed", true)] {
        let run_id = start(&mut bus, "chief", 0, json!({ "calibrates": "j", "cases": examples }));
        report(&mut bus, &run_id, 0, &[&["passed"; 45][..], &[on_the_bad; 5]].concat());
        assert_eq!(may_gate(&mut bus), expected);
    }
    bus.suspend_ms(30 * 86_400_000);
    assert_eq!(may_gate(&mut bus), false);
}

#[test]
fn a_score_that_falls_only_warns_and_the_record_counts_each_class_of_assertion() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    for (score, regressions) in [(0.9, json!([])), (0.85, json!([])), (0.6, json!(["c0"]))] {
        let run_id = start(&mut bus, "chief", 1, json!({}));
        let checks =
            json!([{ "class": "judge", "passed": true, "score": score }, { "class": "lexical", "passed": true }]);
        let result =
            json!({ "index": 0, "eval_id": "", "state": "passed", "output": "", "checks": checks, "latency_ms": 1 });
        bus.call(
            "bus-runner",
            "report",
            json!({ "run_id": run_id, "payer": "ana", "results": [result], "samples": [] }),
        );
        let (_, run) = bus.take_published().into_iter().find(|(_, event)| event["kind"] == "eval_run").unwrap();
        let counts = ["judge", "lexical"].map(|class| &run["assertions"][class]["passed"]);
        assert_eq!(json!([run["gate_passed"], run["regressions"], counts]), json!([true, regressions, [1, 1]]));
    }
}
