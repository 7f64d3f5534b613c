//! Fills a test's variables into promptfoo's templates, such as `The capital of {{country}}?`.

use crewbus_protocol::{conversation::Message, eval::MAX_CASE_BYTES};
use minijinja::{Environment, UndefinedBehavior, value::Serde};
use serde_json::Value;

use super::{SkipReason, Variables, loader::is_file_reference};
use crate::import::suites::user_message;

const MAX_TEMPLATE_STEPS: u64 = 50_000;
/// A template is not rendered if its result might be larger than this.
const MAX_RENDERED_BYTES: usize = 100 * MAX_CASE_BYTES;
/// How many times the variables are filled into each other, which limits how long a chain of references can be.
const VARIABLE_PASSES: usize = 3;
/// The options of a test that hold JavaScript.
const TRANSFORM_OPTIONS: [&str; 3] = ["transform", "transformVars", "postprocess"];

pub struct Templates {
    environment: Environment<'static>,
}

impl Templates {
    pub fn new() -> Self {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_fuel(Some(MAX_TEMPLATE_STEPS));
        Self { environment }
    }

    /// Renders every text inside a value.
    pub fn render(&self, value: &Value, variables: &Variables) -> Result<Value, SkipReason> {
        match value {
            Value::String(text) => self.render_text(text, variables).map(Value::String),
            Value::Array(items) => items.iter().map(|item| self.render(item, variables)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| Ok((key.clone(), self.render(field, variables)?))).collect()
            }
            other => Ok(other.clone()),
        }
    }

    fn render_text(&self, text: &str, variables: &Variables) -> Result<String, SkipReason> {
        refuse_code(text)?;
        if !text.contains("{{") && !text.contains("{%") {
            return Ok(text.to_owned());
        }

        let longest_variable = variables.values().filter_map(Value::as_str).map(str::len).max().unwrap_or(0);
        if text.matches("{{").count() * longest_variable > MAX_RENDERED_BYTES {
            return Err("its template would grow too large".to_owned());
        }
        self.environment.render_str(text, Serde(variables)).map_err(|error| {
            let names: Vec<_> = variables.keys().collect();
            format!("its template cannot be filled from {names:?}: {error}")
        })
    }

    /// Fills the variables into each other. One that cannot be rendered stays as it is written.
    pub fn render_variables(&self, mut variables: Variables) -> Variables {
        for _ in 0..VARIABLE_PASSES {
            let mut rendered = Variables::new();
            for (name, value) in &variables {
                rendered.insert(name.clone(), self.render(value, &variables).unwrap_or_else(|_| value.clone()));
            }
            variables = rendered;
        }
        variables
    }

    /// Renders a prompt as the messages to send. `options` are those of the test.
    pub fn render_prompt(
        &self,
        prompt: &Value,
        variables: &Variables,
        options: &Value,
    ) -> Result<Vec<Message>, SkipReason> {
        if TRANSFORM_OPTIONS.iter().any(|key| !options[key].is_null()) {
            return Err("it has a transform, which is JavaScript".to_owned());
        }
        for text in variables.values().filter_map(Value::as_str) {
            refuse_code(text)?;
        }

        match self.render(prompt, variables)? {
            Value::String(text) => {
                let prefix = options["prefix"].as_str().unwrap_or_default();
                let suffix = options["suffix"].as_str().unwrap_or_default();
                Ok(vec![user_message(format!("{prefix}{text}{suffix}"))])
            }
            messages => serde_json::from_value(messages)
                .map_err(|_| "its prompt is neither a text nor a list of text messages".to_owned()),
        }
    }
}

fn refuse_code(text: &str) -> Result<(), SkipReason> {
    if is_file_reference(text) {
        return Err(format!("{text} is code"));
    }
    Ok(())
}
