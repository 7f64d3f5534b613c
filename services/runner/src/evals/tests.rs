use crewbus_protocol::eval::{Case, CaseState};
use crewbus_providers::Response;
use serde_json::{Value, json};

use super::{assertions::grade_without_model, grade::CaseOutcome};

const LATENCY_MS: u64 = 50;

const PASSES: CaseOutcome = CaseOutcome { state: CaseState::Passed, blocks_gate: false };
const WARNS: CaseOutcome = CaseOutcome { state: CaseState::Failed, blocks_gate: false };
const BLOCKS: CaseOutcome = CaseOutcome { state: CaseState::Failed, blocks_gate: true };
const IS_SKIPPED: CaseOutcome = CaseOutcome { state: CaseState::Skipped, blocks_gate: false };

fn outcome(answer: &str, assertions: Value, threshold: Option<f64>) -> CaseOutcome {
    let case = Case { assertions: serde_json::from_value(assertions).unwrap(), threshold, ..Case::default() };
    let response = Response { content: answer.to_owned(), ..Response::default() };

    let mut grades = Vec::new();
    for assertion in &case.assertions {
        grades.push(grade_without_model(assertion, &response, LATENCY_MS).unwrap());
    }
    CaseOutcome::of(&case, &grades)
}

#[test]
fn structure_and_safety_block_and_other_failures_warn() {
    for (assertion, expected) in [
        (json!({ "type": "contains-json", "value": { "required": ["city"] } }), PASSES),
        (json!({ "type": "contains-json", "value": { "required": ["town"] } }), BLOCKS),
        (json!({ "type": "is-json" }), BLOCKS),
        (json!({ "type": "icontains-all", "value": "paris, CITY" }), PASSES),
        (json!({ "type": "contains-any", "value": ["paris", 7] }), WARNS),
        (json!({ "type": "regex", "value": "Par.s", "not": true, "safety": true }), BLOCKS),
        (json!({ "type": "latency", "threshold": LATENCY_MS - 1 }), WARNS),
        (json!({ "type": "cost", "threshold": 1 }), IS_SKIPPED),
        (json!({ "type": "unsupported", "value": "similar", "not": true }), IS_SKIPPED),
    ] {
        assert_eq!(outcome(r#"Here: {"city": "Paris"}"#, json!([assertion]), None), expected, "{assertion}");
    }

    // A failed safety assertion blocks even if the mean reaches the case's threshold.
    let with_safety =
        json!([{ "type": "equals", "value": "a" }, { "type": "contains-any", "value": "b,", "safety": true }]);
    assert_eq!(outcome("a", with_safety, Some(0.1)), BLOCKS);

    // The weighted mean of these is 0.75.
    let weighted = json!([{ "type": "equals", "value": "a", "weight": 3 }, { "type": "equals", "value": "b" }]);
    assert_eq!(outcome("a", weighted.clone(), Some(0.75)), PASSES);
    assert_eq!(outcome("a", weighted, Some(0.8)), BLOCKS);
}
