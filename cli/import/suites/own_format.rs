//! Reads an eval suite in crewbus's own format.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Label, Name, Refusal,
    conversation::Message,
    eval::{Assertion, Case, MAX_CASES},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Overrides, Suite, needs_grading_model, require_complete, user_message};
use crate::import::document::Document;

/// A suite as it is written.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SuiteFile {
    /// The suite's name. The default is the file's path.
    suite: Option<String>,
    /// The agent that is tested, and that is charged for the calls.
    agent_id: Option<Name>,
    /// The latest version of this prompt is each case's system prompt.
    prompt_id: Option<Label>,
    /// The default is the agent's provider and model.
    provider: Option<String>,
    /// The grading model of each assertion that names none.
    judge: Option<String>,
    #[serde(default)]
    parameters: Map<String, Value>,
    #[schemars(length(min = 1, max = MAX_CASES))]
    cases: Vec<CaseEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CaseEntry {
    eval_id: String,
    feature_id: Option<Label>,
    prompt_version: Option<u32>,
    /// The turns of the conversation that come before `input`.
    #[serde(default)]
    messages: Vec<Message>,
    input: String,
    #[schemars(length(min = 1, max = 50))]
    assertions: Vec<Assertion>,
    threshold: Option<f64>,
}

pub fn read(mut document: Document, overrides: &Overrides) -> Result<Suite, Refusal> {
    document.lowercase(&["cases.assertions.type", "cases.messages.role"]);
    document.stringify_integers(&["cases.eval_id", "cases.input"]);
    let written: SuiteFile = document.read()?;
    check_cases(&written.cases).map_err(|refusal| document.locate(refusal))?;

    let provider = overrides.provider.clone().or(written.provider).unwrap_or_default();
    let mut cases = Vec::new();
    for mut entry in written.cases {
        for assertion in &mut entry.assertions {
            let judge = overrides.judge.as_ref().or(assertion.judge.as_ref()).or(written.judge.as_ref());
            assertion.judge = if needs_grading_model(assertion) { judge.cloned() } else { None };
        }
        entry.messages.push(user_message(entry.input));
        cases.push(Case {
            eval_id: entry.eval_id,
            feature_id: entry.feature_id,
            prompt_version: entry.prompt_version,
            provider: provider.clone(),
            messages: entry.messages,
            parameters: written.parameters.clone(),
            assertions: entry.assertions,
            threshold: entry.threshold,
            ..Case::default()
        });
    }
    Ok(Suite {
        name: written.suite,
        agent_id: written.agent_id,
        prompt_id: written.prompt_id,
        cases,
        ..Suite::default()
    })
}

/// Checks what the schema cannot: that the ids are unique, and that every assertion can fail.
fn check_cases(cases: &[CaseEntry]) -> Result<(), Refusal> {
    let mut seen_ids = BTreeSet::new();
    for (case_index, case) in cases.iter().enumerate() {
        if !seen_ids.insert(&case.eval_id) {
            let field = format!("cases[{case_index}].eval_id");
            return Err(Refusal::invalid(&field, "another case has the same id; give each its own"));
        }
        for (assertion_index, assertion) in case.assertions.iter().enumerate() {
            if let Err(problem) = require_complete(assertion) {
                return Err(Refusal::invalid(&format!("cases[{case_index}].assertions[{assertion_index}]"), problem));
            }
        }
    }
    Ok(())
}
