//! Reads the examples that calibrate a grading model: answers, each labelled with the grade that it should get.

use std::path::Path;

use anyhow::Result;
use crewbus_protocol::{
    Refusal,
    eval::{Assertion, AssertionType, Case, MAX_CASES},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{new_assertion, read_document, user_message};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExamplesFile {
    /// The rubric of each example that has none of its own.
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
    label: Grade,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Pass,
    Fail,
}

/// Returns a case for each example, in which the provider `judge` grades the example's answer.
pub fn read(path: &Path, judge: &str) -> Result<Vec<Case>> {
    let mut document = read_document(path)?;
    document.rewrite(&["examples.label"], boolean_to_grade);
    document.lowercase(&["examples.label"]);
    document.stringify_integers(&["examples.answer"]);
    let written: ExamplesFile = document.read()?;

    let mut cases = Vec::new();
    for (index, example) in written.examples.into_iter().enumerate() {
        let Some(rubric) = example.rubric.or_else(|| written.rubric.clone()) else {
            let refusal = Refusal::invalid(&format!("examples[{index}]"), "give it, or the whole file, a rubric");
            return Err(document.locate(refusal).into());
        };
        let assertion =
            Assertion { judge: Some(judge.to_owned()), ..new_assertion(AssertionType::LlmRubric, rubric.into()) };
        cases.push(Case {
            eval_id: format!("example {}", index + 1),
            messages: example.question.map(|question| vec![user_message(question)]).unwrap_or_default(),
            assertions: vec![assertion],
            output: Some(example.answer),
            label: Some(example.label == Grade::Pass),
            ..Case::default()
        });
    }
    Ok(cases)
}

/// A label may also be written as `true` or `false`.
fn boolean_to_grade(label: &Value) -> Option<String> {
    let grade = if label.as_bool()? { "pass" } else { "fail" };
    Some(grade.to_owned())
}
