//! Runs one eval case: gets the model's answer, and grades it by each assertion.

use std::time::Instant;

use crewbus_protocol::{
    eval::{AssertionClass, AssertionResult, Case, CaseResult, CaseState},
    secret, truncate_to_json_bytes,
};
use crewbus_providers::{Request, Response};

use super::{
    assertions::grade_without_model,
    grade::CaseOutcome,
    metered_providers::MeteredProviders,
    model_grader::{CalibratedGraders, grade_with_model},
};
use crate::convert::provider_request;

/// How much of the answer is kept in the result.
const MAX_OUTPUT_BYTES: usize = 1_000;

pub async fn run_case(
    index: usize,
    case: &Case,
    system_prompt: Option<&str>,
    graders: &CalibratedGraders,
    providers: &mut MeteredProviders<'_>,
) -> CaseResult {
    if let Some(reason) = &case.skip {
        return CaseResult::unanswered(index, case, CaseState::Skipped, reason);
    }
    match answer_and_grade(index, case, system_prompt, graders, providers).await {
        Ok(result) => result,
        Err(reason) => CaseResult::unanswered(index, case, CaseState::Error, &reason),
    }
}

/// The error says why the case could not be answered or graded.
async fn answer_and_grade(
    index: usize,
    case: &Case,
    system_prompt: Option<&str>,
    graders: &CalibratedGraders,
    providers: &mut MeteredProviders<'_>,
) -> Result<CaseResult, String> {
    let request = Request { parameters: case.parameters.clone(), ..provider_request(system_prompt, &case.messages) };
    let started_at = Instant::now();
    let response = match &case.output {
        Some(output) => Response { content: output.clone(), ..Response::default() },
        None => providers.call(&case.provider, &request).await?,
    };
    let latency_ms = started_at.elapsed().as_millis() as u64;

    let mut tested_model = response.model.clone();
    let mut grades = Vec::new();
    for assertion in &case.assertions {
        let grade = if assertion.r#type.class() == AssertionClass::Judge {
            grade_with_model(assertion, case, &response.content, graders, providers, &mut tested_model).await?
        } else {
            grade_without_model(assertion, &response, latency_ms)?
        };
        grades.push(grade);
    }

    let outcome = CaseOutcome::of(case, &grades);
    let checks: Vec<_> = grades.into_iter().map(|grade| grade.result).collect();
    Ok(CaseResult {
        index,
        eval_id: case.eval_id.clone(),
        state: outcome.state,
        critical: outcome.blocks_gate,
        reason: main_reason(&checks),
        output: truncate_to_json_bytes(&secret::redact(&response.content), MAX_OUTPUT_BYTES),
        checks,
        latency_ms,
        model: tested_model,
    })
}

/// The reason of the first assertion that failed, or else of the first that was skipped.
fn main_reason(checks: &[AssertionResult]) -> Option<String> {
    let first_failed = checks.iter().find(|check| check.passed == Some(false));
    let first_skipped = checks.iter().find(|check| check.passed.is_none());
    first_failed.or(first_skipped)?.reason.clone()
}
