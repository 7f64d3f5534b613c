//! Reads eval suites, in our own format and in promptfoo's, and the labelled examples that calibrate a grading model.
//!
//! The files and the protocol call a grading model a `judge`.

pub mod examples;
mod own_format;
mod promptfoo;
pub mod replay;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::Result;
use crewbus_local::input::read_text;
use crewbus_protocol::{
    Label, Name,
    conversation::{Message, MessageRole},
    eval::{Assertion, AssertionClass, AssertionType, Case},
    limits,
};
use serde_json::{Value, json};

use super::document::Document;

/// The limit on each file of a suite, and on all the cases that a promptfoo suite expands to.
const MAX_SUITE_BYTES: usize = 16 * limits::MIB;

#[derive(Debug, Default, PartialEq)]
pub struct Suite {
    pub name: Option<String>,
    /// The agent that is tested.
    pub agent_id: Option<Name>,
    /// The prompt that is tested.
    pub prompt_id: Option<Label>,
    /// A case's provider is empty if the file names none.
    pub cases: Vec<Case>,
    /// A promptfoo suite may name providers that this bus does not have. Their cases are skipped, and do not fail.
    pub is_promptfoo: bool,
    pub warnings: Vec<String>,
}

/// Providers to use in place of those that a suite names.
#[derive(Default)]
pub struct Overrides {
    /// The provider that answers the cases.
    pub provider: Option<String>,
    /// The provider that grades the answers.
    pub judge: Option<String>,
}

/// Returns `None` for a file that is not a suite.
pub fn read(path: &Path, overrides: &Overrides) -> Result<Option<Suite>> {
    let document = read_document(path)?;
    if document.has("cases") {
        Ok(Some(own_format::read(document, overrides)?))
    } else if document.has("prompts") && document.has("providers") {
        Ok(Some(promptfoo::read(&document, path, overrides)?))
    } else {
        Ok(None)
    }
}

fn read_document(path: &Path) -> Result<Document> {
    let text = read_text(path, MAX_SUITE_BYTES)?;
    Ok(Document::parse(&text, &path.display().to_string())?)
}

fn user_message(content: String) -> Message {
    Message { role: MessageRole::User, content }
}

fn new_assertion(r#type: AssertionType, value: Value) -> Assertion {
    Assertion { r#type, value, not: false, threshold: None, critical: None, safety: false, weight: None, judge: None }
}

fn needs_grading_model(assertion: &Assertion) -> bool {
    assertion.r#type.class() == AssertionClass::Judge
}

/// Refuses an assertion that lacks its value or its threshold. It could never fail, yet it would count as evidence.
fn require_complete(assertion: &Assertion) -> Result<(), &'static str> {
    let has_no_value = [json!(null), json!(""), json!([])].contains(&assertion.value);
    match assertion.r#type.class() {
        AssertionClass::Lexical | AssertionClass::Judge if has_no_value => Err("it needs a value; add one"),
        AssertionClass::Measured if assertion.threshold.is_none() => Err("it needs a threshold; add one"),
        _ => Ok(()),
    }
}
