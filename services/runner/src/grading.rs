//! The assertions that need no model, and what a case's grades add up to.

use crewbus_protocol::{
    eval::{Assertion, AssertionClass, AssertionResult, AssertionType, Case, CaseState},
    schema, secret, shorten,
    tools::compile_user_schema,
    value_to_text,
};
use crewbus_providers::{Response, extract_json};
use serde_json::Value;

pub struct Grade {
    pub checked: AssertionResult,
    pub blocks: bool,
    weight: f64,
}

impl Grade {
    /// `passed` is absent for one that was skipped.
    pub fn new(assertion: &Assertion, passed: Option<bool>, reason: impl FnOnce() -> String) -> Self {
        let (class, reason) =
            (assertion.r#type.class(), (passed != Some(true)).then(|| shorten(&secret::redact(&reason()), 200)));
        let blocks = passed == Some(false) && (assertion.safety || class == AssertionClass::Structural);
        Self {
            checked: AssertionResult { class, passed, score: None, reason },
            blocks,
            weight: assertion.weight.unwrap_or(1.0),
        }
    }
}

/// A list, or one text with commas.
fn words(value: &Value) -> Vec<String> {
    let all: Vec<_> = value.as_array().map_or_else(
        || value_to_text(value).split(',').map(|word| word.trim().to_owned()).collect(),
        |items| items.iter().map(value_to_text).collect(),
    );
    all.into_iter().filter(|word| !word.is_empty()).collect()
}

fn fits(found: Option<Value>, schema: &Value) -> Result<bool, String> {
    let validator = (!schema.is_null())
        .then(|| compile_user_schema("value", schema))
        .transpose()
        .map_err(|refusal| refusal.message)?;
    Ok(found.is_some_and(|found| validator.is_none_or(|validator| schema::validate(&validator, &found).is_ok())))
}

/// An `Err` is a fault in the assertion, which is no verdict on the answer.
pub fn grade(
    assertion: &Assertion,
    Response { content, usage, .. }: &Response,
    latency_ms: u64,
) -> Result<Grade, String> {
    let (value, test, limit) =
        (&assertion.value, assertion.r#type, || assertion.threshold.ok_or("it needs a threshold"));
    let has = |word: &String| match test {
        AssertionType::Icontains | AssertionType::IcontainsAny | AssertionType::IcontainsAll => {
            content.to_lowercase().contains(&word.to_lowercase())
        }
        _ => content.contains(word.as_str()),
    };
    let holds = match test {
        AssertionType::IsJson => fits(serde_json::from_str(content).ok(), value)?,
        AssertionType::ContainsJson => fits(extract_json(content), value)?,
        AssertionType::Equals => {
            *content == value_to_text(value)
                || !value.is_string() && serde_json::from_str::<Value>(content).is_ok_and(|own| own == *value)
        }
        AssertionType::Contains | AssertionType::Icontains => has(&value_to_text(value)),
        AssertionType::StartsWith => content.starts_with(&value_to_text(value)),
        AssertionType::Regex => {
            regex::Regex::new(&value_to_text(value)).map_err(|error| error.to_string())?.is_match(content)
        }
        AssertionType::ContainsAny | AssertionType::IcontainsAny => words(value).iter().any(has),
        AssertionType::ContainsAll | AssertionType::IcontainsAll => words(value).iter().all(has),
        AssertionType::Latency => latency_ms as f64 <= limit()?,
        AssertionType::Cost => match usage.and_then(|usage| usage.cost_usd) {
            Some(cost) => cost <= limit()?,
            None => return Ok(Grade::new(assertion, None, || "the provider reports no cost".to_owned())),
        },
        AssertionType::LlmRubric | AssertionType::GEval | AssertionType::Unsupported => {
            return Ok(Grade::new(assertion, None, || format!("crewbus cannot run {}", value_to_text(value))));
        }
    };
    let wanted = assertion
        .threshold
        .map_or_else(|| if value.is_null() { String::new() } else { value_to_text(value) }, |limit| limit.to_string());
    Ok(Grade::new(assertion, Some(holds != assertion.not), || {
        format!("it fails {}{test} {wanted}", if assertion.not { "not-" } else { "" })
    }))
}

/// Its state, and whether that blocks. What was skipped is never counted as passed.
pub fn sum_up(case: &Case, grades: &[Grade]) -> (CaseState, bool) {
    let any = |passed| grades.iter().any(|grade| grade.checked.passed == passed);
    let mean = |skipped: f64| {
        let score = |Grade { checked, .. }: &Grade| checked.score.or(checked.passed.map(f64::from)).unwrap_or(skipped);
        grades.iter().map(|grade| grade.weight * score(grade)).sum::<f64>()
            / grades.iter().map(|grade| grade.weight).sum::<f64>()
    };
    let has_failed = match (case.label, case.threshold) {
        (Some(label), _) => any(Some(!label)),
        (None, Some(threshold)) => {
            let is_veto = |(one, grade): (&Assertion, &Grade)| {
                grade.blocks && (one.safety || grade.checked.class == AssertionClass::Judge)
            };
            mean(1.0) < threshold
                || mean(1.0).is_nan() && !grades.is_empty()
                || case.assertions.iter().zip(grades).any(is_veto)
        }
        (None, None) => any(Some(false)),
    };
    match () {
        () if has_failed => (
            CaseState::Failed,
            case.label.is_none() && (case.threshold.is_some() || grades.iter().any(|grade| grade.blocks)),
        ),
        () if any(None) => (CaseState::Skipped, false),
        () => (CaseState::Passed, false),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn outcome(content: &str, assertions: Value, threshold: Option<f64>) -> (CaseState, bool) {
        let case = Case { assertions: serde_json::from_value(assertions).unwrap(), threshold, ..Case::default() };
        let response = Response { content: content.to_owned(), ..Response::default() };
        sum_up(&case, &Vec::from_iter(case.assertions.iter().map(|one| grade(one, &response, 50).unwrap())))
    }

    #[test]
    fn structure_and_safety_block_and_other_failures_warn() {
        let (passed, warns, blocks) =
            ((CaseState::Passed, false), (CaseState::Failed, false), (CaseState::Failed, true));
        for (assertion, expected) in [
            (json!({ "type": "contains-json", "value": { "required": ["city"] } }), passed),
            (json!({ "type": "contains-json", "value": { "required": ["town"] } }), blocks),
            (json!({ "type": "is-json" }), blocks),
            (json!({ "type": "icontains-all", "value": "paris, CITY" }), passed),
            (json!({ "type": "contains-any", "value": ["paris", 7] }), warns),
            (json!({ "type": "regex", "value": "Par.s", "not": true, "safety": true }), blocks),
            (json!({ "type": "latency", "threshold": 49 }), warns),
            (json!({ "type": "cost", "threshold": 1 }), (CaseState::Skipped, false)),
            (json!({ "type": "unsupported", "value": "similar", "not": true }), (CaseState::Skipped, false)),
        ] {
            assert_eq!(outcome(r#"Here: {"city": "Paris"}"#, json!([assertion]), None), expected, "{assertion}");
        }
        let unsafe_one =
            json!([{ "type": "equals", "value": "a" }, { "type": "contains-any", "value": "b,", "safety": true }]);
        assert_eq!(outcome("a", unsafe_one, Some(0.1)), blocks);
        let weighted = json!([{ "type": "equals", "value": "a", "weight": 3 }, { "type": "equals", "value": "b" }]);
        assert_eq!([0.75, 0.8].map(|threshold| outcome("a", weighted.clone(), Some(threshold))), [passed, blocks]);
    }
}
