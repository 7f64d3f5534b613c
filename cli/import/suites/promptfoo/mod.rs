//! Reads a configuration of promptfoo, another eval tool. Each of its tests runs with every prompt and every provider.
//!
//! No code in a configuration is ever run. A case that would need code is marked as skipped, and an assertion that
//! would need it is marked as unsupported.

mod assertions;
mod loader;
mod provider;
mod spreadsheet;
mod templates;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use crewbus_protocol::{
    Code,
    eval::{Assertion, Case, MAX_CASES},
    limits, sha256, shorten,
};
use serde_json::{Map, Value, json};

use self::{assertions::AssertionReader, loader::Loader, provider::Provider, templates::Templates};
use super::{MAX_SUITE_BYTES, Overrides, Suite, needs_grading_model};
use crate::import::document::Document;

/// The top-level keys that we do not support. Each gives a warning.
const IGNORED_KEYS: [&str; 5] = ["scenarios", "extensions", "redteam", "env", "nunjucksFilters"];
const MAX_TITLE_CHARS: usize = 50;
const MAX_SKIP_REASON_CHARS: usize = 300;

/// A test's variables, by name.
type Variables = Map<String, Value>;
/// Why a case cannot be run here. It is shown in the case's result.
type SkipReason = String;

pub fn read(document: &Document, path: &Path, overrides: &Overrides) -> Result<Suite> {
    let config = Value::Object(document.fields.clone());
    let folder = path.parent().unwrap_or(path);
    let cases = read_cases(&config, folder, overrides).context(document.file.clone())?;

    let ignored = IGNORED_KEYS.iter().filter(|key| document.has(key));
    let warnings = ignored.map(|key| format!("the key {key} is not supported, and is left out")).collect();
    Ok(Suite { cases, is_promptfoo: true, warnings, ..Suite::default() })
}

fn read_cases(config: &Value, folder: &Path, overrides: &Overrides) -> Result<Vec<Case>> {
    let loader = Loader::new(folder);
    let prompts = loader.load_prompts(&config["prompts"])?;
    let default_test = loader.load(&config["defaultTest"])?;
    let providers = match &overrides.provider {
        Some(name) => vec![json!(name)],
        None => loader.load_list(&config["providers"])?,
    };
    let mut tests = loader.load_list(&config["tests"])?;
    if tests.is_empty() {
        tests.push(json!({}));
    }

    let expander = TestExpander { loader, templates: Templates::new(), overrides, prompts, providers, default_test };
    let mut cases = BoundedCases::default();
    for test in &tests {
        expander.expand(test, &mut cases)?;
    }
    Ok(cases.cases)
}

/// Turns tests into cases. It holds the parts of the configuration that all tests share.
struct TestExpander<'a> {
    loader: Loader<'a>,
    templates: Templates,
    overrides: &'a Overrides,
    prompts: Vec<Value>,
    providers: Vec<Value>,
    default_test: Value,
}

/// A test that has been merged with `defaultTest`, with one choice of values for its variables.
struct TestVariant<'a> {
    title: String,
    variables: Variables,
    options: &'a Value,
    /// The assertions as they are written, from which the ids of the cases are made.
    written_assertions: &'a [Value],
    assertions: Vec<Assertion>,
    threshold: Option<f64>,
}

impl TestExpander<'_> {
    /// Adds a case for each combination of the test's variables, each prompt and each provider.
    fn expand(&self, test: &Value, cases: &mut BoundedCases) -> Result<()> {
        ensure!(
            test.is_object(),
            "the test {test} cannot be read; write it out, or name a YAML, JSON or CSV file with file://"
        );
        let options = Value::Object(self.merge_with_default(test, "options")?);
        let written_assertions = [as_list(&self.default_test["assert"]), as_list(&test["assert"])].concat();
        let threshold = test["threshold"].as_f64().or(self.default_test["threshold"].as_f64());
        let uses_own_provider = !test["provider"].is_null() && self.overrides.provider.is_none();

        let written_variables = self.merge_with_default(test, "vars")?;
        let combinations = if options["disableVarExpansion"] == true {
            vec![written_variables]
        } else {
            combinations_of(&written_variables)?
        };

        for variables in combinations {
            let variables = self.resolve_variables(variables)?;
            let variant = TestVariant {
                title: title_of(test, &variables),
                assertions: self.read_assertions(&written_assertions, &variables, &options, threshold)?,
                variables,
                options: &options,
                written_assertions: &written_assertions,
                threshold,
            };
            for prompt_index in 0..self.prompts.len() {
                for listed_provider in &self.providers {
                    let provider = if uses_own_provider { &test["provider"] } else { listed_provider };
                    cases.push(self.new_case(&variant, prompt_index, provider))?;
                }
            }
        }
        Ok(())
    }

    /// The fields that `defaultTest` has under `key`, overridden by those that the test has there.
    fn merge_with_default(&self, test: &Value, key: &str) -> Result<Map<String, Value>> {
        let mut merged = Map::new();
        for source in [&self.default_test, test] {
            if let Value::Object(fields) = self.loader.load(&source[key])? {
                merged.extend(fields);
            }
        }
        Ok(merged)
    }

    /// Loads the variables that name files, and fills in those that refer to other variables.
    fn resolve_variables(&self, mut variables: Variables) -> Result<Variables> {
        for value in variables.values_mut() {
            *value = self.loader.load(value)?;
        }
        Ok(self.templates.render_variables(variables))
    }

    fn read_assertions(
        &self,
        written: &[Value],
        variables: &Variables,
        options: &Value,
        test_threshold: Option<f64>,
    ) -> Result<Vec<Assertion>> {
        let reader = AssertionReader {
            loader: &self.loader,
            templates: &self.templates,
            variables,
            default_judge: &options["provider"],
        };
        let mut assertions = reader.read_all(written)?;
        for assertion in &mut assertions {
            if needs_grading_model(assertion) && self.overrides.judge.is_some() {
                assertion.judge = self.overrides.judge.clone();
            }
            // If the test has a threshold, the mean score alone decides, and no single assertion blocks the gate.
            if test_threshold.is_some() {
                assertion.safety = false;
                assertion.critical = Some(0.0);
            }
        }
        Ok(assertions)
    }

    fn new_case(&self, variant: &TestVariant, prompt_index: usize, provider: &Value) -> Case {
        // The id does not depend on the test's position. So when tests are added or moved, a result is still compared
        // with the last result of the same case.
        let hash = sha256(json!([variant.variables, variant.written_assertions, prompt_index, provider]).to_string());
        let mut case = Case {
            eval_id: format!("{} #{hash:.6}", variant.title),
            assertions: variant.assertions.clone(),
            threshold: variant.threshold,
            ..Case::default()
        };
        if let Err(reason) = self.set_model_call(&mut case, variant, &self.prompts[prompt_index], provider) {
            case.skip = Some(shorten(&reason, MAX_SKIP_REASON_CHARS));
        }
        case
    }

    /// Gives a case its provider and its messages. After an error, the case is unchanged.
    fn set_model_call(
        &self,
        case: &mut Case,
        variant: &TestVariant,
        prompt: &Value,
        provider: &Value,
    ) -> Result<(), SkipReason> {
        let provider = Provider::read(provider)?;
        case.messages = self.templates.render_prompt(prompt, &variant.variables, variant.options)?;
        case.provider = provider.name;
        case.parameters = provider.parameters;
        Ok(())
    }
}

/// The cases so far. A small file can expand to very many, so each one is checked against the limits.
#[derive(Default)]
struct BoundedCases {
    cases: Vec<Case>,
    json_bytes: usize,
}

impl BoundedCases {
    fn push(&mut self, case: Case) -> Result<()> {
        self.json_bytes += json!(case).to_string().len();
        if self.cases.len() == MAX_CASES || self.json_bytes > MAX_SUITE_BYTES {
            let message = format!("it makes over {MAX_CASES} cases or {} MiB; split it", MAX_SUITE_BYTES / limits::MIB);
            bail!(Code::TooLarge.because(message));
        }
        self.cases.push(case);
        Ok(())
    }
}

/// The start of the test's description, or else of its first variable that is a text.
fn title_of(test: &Value, variables: &Variables) -> String {
    let first_text_variable = variables.values().find_map(Value::as_str);
    let text = test["description"].as_str().or(first_text_variable).unwrap_or("test");
    shorten(text.lines().next().unwrap_or_default(), MAX_TITLE_CHARS)
}

/// Every way to choose one value for each variable that is a list of texts.
fn combinations_of(variables: &Variables) -> Result<Vec<Variables>> {
    let mut combinations = vec![variables.clone()];
    for (name, value) in variables {
        let is_list_of_texts = value[0].is_string();
        if !is_list_of_texts {
            continue;
        }
        let choices = as_list(value);
        ensure!(combinations.len() * choices.len() <= MAX_CASES, "its lists of variables make over {MAX_CASES} cases");

        for combination in std::mem::take(&mut combinations) {
            for choice in choices {
                let mut chosen = combination.clone();
                chosen.insert(name.clone(), choice.clone());
                combinations.push(chosen);
            }
        }
    }
    Ok(combinations)
}

/// The items of a list. promptfoo lets a single item be written without brackets.
fn as_list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}
