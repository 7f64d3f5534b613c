//! Reads eval suites, ours and promptfoo's, and the labelled examples that calibrate a judge.

mod promptfoo;
mod sheet;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use crewbus_local::input::read_text;
use crewbus_protocol::{
    Label, Name, Refusal,
    conversation::{Message, MessageRole},
    eval::{Assertion, AssertionClass, AssertionType, Case, MAX_CASES},
    limits,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::import::definitions::document::Document;

const MAX_BYTES: usize = 16 * limits::MIB;

/// An eval suite's file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct File {
    /// Its name; by default the file's path.
    suite: Option<String>,
    /// Who is tested, and pays.
    agent_id: Option<Name>,
    /// Its latest version is each case's system prompt.
    prompt_id: Option<Label>,
    /// By default the agent's provider and model.
    provider: Option<String>,
    judge: Option<String>,
    #[serde(default)]
    parameters: Map<String, Value>,
    #[schemars(length(min = 1, max = MAX_CASES))]
    cases: Vec<Written>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Written {
    eval_id: String,
    feature_id: Option<Label>,
    prompt_version: Option<u32>,
    /// Earlier turns.
    #[serde(default)]
    messages: Vec<Message>,
    input: String,
    #[schemars(length(min = 1, max = 50))]
    assertions: Vec<Assertion>,
    threshold: Option<f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Examples {
    /// For each example that has none of its own.
    rubric: Option<String>,
    #[schemars(length(max = MAX_CASES))]
    examples: Vec<Example>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Example {
    rubric: Option<String>,
    question: Option<String>,
    answer: String,
    label: Verdict,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Pass,
    Fail,
}

#[derive(Debug, Default, PartialEq)]
pub struct Suite {
    pub name: Option<String>,
    pub agent_id: Option<Name>,
    pub prompt_id: Option<Label>,
    /// A case's provider is empty if the file names none.
    pub cases: Vec<Case>,
    /// promptfoo's files name providers that may not be here, and their cases are then skipped.
    pub is_foreign: bool,
    pub warnings: Vec<String>,
}

/// What the command line puts in place of a file's own.
#[derive(Clone, Default, clap::Args)]
pub struct Overrides {
    /// Ask this provider, as NAME or NAME:MODEL, in place of the suite's
    #[arg(long)]
    pub provider: Option<String>,
    /// Have this provider grade the rubrics
    #[arg(long, value_name = "PROVIDER")]
    pub judge: Option<String>,
}

fn said(content: String) -> Message {
    Message { role: MessageRole::User, content }
}

fn assertion(r#type: AssertionType, value: Value) -> Assertion {
    Assertion { r#type, value, not: false, threshold: None, critical: None, safety: false, weight: None, judge: None }
}

fn open(path: &Path) -> Result<Document> {
    Ok(Document::parse(&read_text(path, MAX_BYTES)?, &path.display().to_string())?)
}

/// One that can never fail would pass for evidence.
fn fault(one: &Assertion) -> Option<&'static str> {
    let is_empty = [json!(null), json!(""), json!([])].contains(&one.value);
    match one.r#type.class() {
        AssertionClass::Lexical | AssertionClass::Judge if is_empty => Some("it needs a value; add one"),
        AssertionClass::Measured if one.threshold.is_none() => Some("it needs a threshold; add one"),
        _ => None,
    }
}

fn read_own(mut document: Document, overrides: &Overrides) -> Result<Suite, Refusal> {
    document.fold(&["cases.assertions.type", "cases.messages.role"]);
    document.spell_out(&["cases.eval_id", "cases.input"]);
    let File { suite, agent_id, prompt_id, provider, judge, parameters, cases } = document.read()?;
    let (provider, mut seen, mut all) =
        (overrides.provider.clone().or(provider).unwrap_or_default(), BTreeSet::new(), Vec::new());
    for (at, Written { eval_id, feature_id, prompt_version, mut messages, input, mut assertions, threshold }) in
        cases.into_iter().enumerate()
    {
        let invalid = |field: &str, why| document.place(Refusal::invalid(&format!("cases[{at}].{field}"), why));
        if !seen.insert(eval_id.clone()) {
            return Err(invalid("eval_id", "another case has it; give each its own"));
        }
        for (at, one) in assertions.iter_mut().enumerate() {
            fault(one).map_or(Ok(()), |why| Err(invalid(&format!("assertions[{at}]"), why)))?;
            one.judge = overrides
                .judge
                .clone()
                .or(one.judge.take())
                .or(judge.clone())
                .filter(|_| one.r#type.class() == AssertionClass::Judge);
        }
        messages.push(said(input));
        let (provider, parameters) = (provider.clone(), parameters.clone());
        all.push(Case {
            eval_id,
            feature_id,
            prompt_version,
            provider,
            messages,
            parameters,
            assertions,
            threshold,
            ..Case::default()
        });
    }
    Ok(Suite { name: suite, agent_id, prompt_id, cases: all, ..Suite::default() })
}

/// `None` for a file that is no suite.
pub fn read(path: &Path, overrides: &Overrides) -> Result<Option<Suite>> {
    let document = open(path)?;
    Ok(match () {
        () if document.has("cases") => Some(read_own(document, overrides)?),
        () if document.has("prompts") && document.has("providers") => {
            Some(promptfoo::read(&document, path, overrides)?)
        }
        () => None,
    })
}

pub fn examples(path: &Path, judge: &str) -> Result<Vec<Case>> {
    let mut document = open(path)?;
    document.change(&["examples.label"], |label| Some(if label.as_bool()? { "pass" } else { "fail" }.to_owned()));
    document.fold(&["examples.label"]);
    document.spell_out(&["examples.answer"]);
    let all: Examples = document.read()?;
    let case = |(at, Example { rubric, question, answer, label })| {
        let lacking = || document.place(Refusal::invalid(&format!("examples[{at}]"), "give it, or the file, a rubric"));
        let rubric = rubric.or(all.rubric.clone()).ok_or_else(lacking)?;
        Ok(Case {
            eval_id: format!("example {}", at + 1_usize),
            messages: question.into_iter().map(said).collect(),
            assertions: vec![Assertion {
                judge: Some(judge.to_owned()),
                ..assertion(AssertionType::LlmRubric, rubric.into())
            }],
            output: Some(answer),
            label: Some(label == Verdict::Pass),
            ..Case::default()
        })
    };
    all.examples.into_iter().enumerate().map(case).collect()
}
