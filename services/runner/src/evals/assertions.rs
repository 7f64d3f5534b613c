//! Grades the assertions that need no model: those on an answer's structure, text, latency and cost.

use crewbus_protocol::{
    eval::{Assertion, AssertionType},
    schema,
    tools::compile_user_schema,
    value_to_text,
};
use crewbus_providers::{Response, extract_json};
use regex::Regex;
use serde_json::Value;

use super::grade::Grade;

/// An error means that the assertion itself is faulty, and says nothing about the answer.
pub fn grade_without_model(assertion: &Assertion, response: &Response, latency_ms: u64) -> Result<Grade, String> {
    let answer = response.content.as_str();
    let expected = &assertion.value;
    let contains = |text: &String| answer.contains(text.as_str());
    let contains_in_any_case = |text: &String| answer.to_lowercase().contains(&text.to_lowercase());

    let holds = match assertion.r#type {
        AssertionType::IsJson => matches_schema(serde_json::from_str(answer).ok(), expected)?,
        AssertionType::ContainsJson => matches_schema(extract_json(answer), expected)?,
        AssertionType::Equals => equals(answer, expected),
        AssertionType::Contains => contains(&value_to_text(expected)),
        AssertionType::Icontains => contains_in_any_case(&value_to_text(expected)),
        AssertionType::StartsWith => answer.starts_with(&value_to_text(expected)),
        AssertionType::Regex => matches_regex(answer, &value_to_text(expected))?,
        AssertionType::ContainsAny => search_terms(expected).iter().any(contains),
        AssertionType::IcontainsAny => search_terms(expected).iter().any(contains_in_any_case),
        AssertionType::ContainsAll => search_terms(expected).iter().all(contains),
        AssertionType::IcontainsAll => search_terms(expected).iter().all(contains_in_any_case),
        AssertionType::Latency => latency_ms as f64 <= required_threshold(assertion)?,
        AssertionType::Cost => match response.usage.total().and_then(|usage| usage.cost_usd) {
            Some(cost_usd) => cost_usd <= required_threshold(assertion)?,
            None => return Ok(Grade::skipped(assertion, "the provider reports no cost")),
        },
        AssertionType::LlmRubric | AssertionType::GEval | AssertionType::Unsupported => {
            return Ok(Grade::skipped(assertion, &format!("crewbus cannot run {}", value_to_text(expected))));
        }
    };

    let passed = if assertion.not { !holds } else { holds };
    Ok(Grade::new(assertion, passed, || failure_reason(assertion)))
}

/// Whether there is JSON, and it matches the schema. A null schema allows any JSON. A faulty schema is an error even if
/// there is no JSON.
fn matches_schema(json: Option<Value>, schema: &Value) -> Result<bool, String> {
    if schema.is_null() {
        return Ok(json.is_some());
    }
    let validator = compile_user_schema("value", schema).map_err(|refusal| refusal.message)?;
    Ok(json.is_some_and(|json| schema::validate(&validator, &json).is_ok()))
}

/// An expected value other than a string may be written as JSON in any layout.
fn equals(answer: &str, expected: &Value) -> bool {
    if answer == value_to_text(expected) {
        return true;
    }
    !expected.is_string() && serde_json::from_str::<Value>(answer).is_ok_and(|json| json == *expected)
}

fn matches_regex(answer: &str, pattern: &str) -> Result<bool, String> {
    let regex = Regex::new(pattern).map_err(|error| error.to_string())?;
    Ok(regex.is_match(answer))
}

/// The texts to look for, which are given as a list or as one text with commas between them.
fn search_terms(value: &Value) -> Vec<String> {
    let mut terms: Vec<String> = match value.as_array() {
        Some(items) => items.iter().map(value_to_text).collect(),
        None => value_to_text(value).split(',').map(|term| term.trim().to_owned()).collect(),
    };
    terms.retain(|term| !term.is_empty());
    terms
}

fn required_threshold(assertion: &Assertion) -> Result<f64, &'static str> {
    assertion.threshold.ok_or("it needs a threshold")
}

fn failure_reason(assertion: &Assertion) -> String {
    let negation = if assertion.not { "not-" } else { "" };
    let expected = match assertion.threshold {
        Some(threshold) => threshold.to_string(),
        None if assertion.value.is_null() => String::new(),
        None => value_to_text(&assertion.value),
    };
    format!("it fails {negation}{} {expected}", assertion.r#type)
}
