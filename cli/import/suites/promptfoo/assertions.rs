//! Converts promptfoo's assertions into ours.

use anyhow::Result;
use crewbus_protocol::eval::{Assertion, AssertionType};
use serde_json::Value;

use super::{Variables, as_list, loader::Loader, provider::Provider, templates::Templates};
use crate::import::suites::{needs_grading_model, new_assertion, require_complete};

/// Reads the assertions of one test, with one choice of values for its variables.
pub struct AssertionReader<'a> {
    pub loader: &'a Loader<'a>,
    pub templates: &'a Templates,
    pub variables: &'a Variables,
    /// The provider, as it is written, that grades an assertion which names none of its own.
    pub default_judge: &'a Value,
}

impl AssertionReader<'_> {
    pub fn read_all(&self, entries: &[Value]) -> Result<Vec<Assertion>> {
        let mut assertions = Vec::new();
        for entry in entries {
            let type_name = entry["type"].as_str().unwrap_or("an assertion with no type").trim().to_lowercase();
            // A set with no threshold passes only if all its members do, so they can stand in its place.
            if type_name == "assert-set" && entry["threshold"].is_null() {
                assertions.extend(self.read_all(as_list(&entry["assert"]))?);
                continue;
            }

            let assertion = self.read(entry, &type_name)?;
            if assertion.weight == Some(0.0) {
                // In promptfoo, such an assertion only takes a measurement, and cannot fail.
                continue;
            }
            if require_complete(&assertion).is_ok() {
                // In promptfoo any failure fails the run, so here each one blocks the gate.
                assertions.push(Assertion { safety: true, ..assertion });
            } else {
                assertions.push(unsupported(&format!("an empty {type_name}")));
            }
        }
        Ok(assertions)
    }

    fn read(&self, entry: &Value, type_name: &str) -> Result<Assertion> {
        let mut assertion = self.read_type_and_value(entry, type_name)?;
        assertion.not = type_name.starts_with("not-");
        assertion.threshold = entry["threshold"].as_f64();
        assertion.weight = entry["weight"].as_f64();
        if needs_grading_model(&assertion) {
            let judge = Provider::read(&entry["provider"]).or_else(|_| Provider::read(self.default_judge));
            assertion.judge = judge.ok().map(|provider| provider.name);
        }
        Ok(assertion)
    }

    /// An assertion is unsupported if we lack its type, if it needs code, or if its value cannot be rendered.
    fn read_type_and_value(&self, entry: &Value, type_name: &str) -> Result<Assertion> {
        let Ok(assertion_type) = type_name.trim_start_matches("not-").parse::<AssertionType>() else {
            return Ok(unsupported(type_name));
        };
        if !entry["transform"].is_null() {
            return Ok(unsupported(type_name));
        }
        let template = self.loader.load(&entry["value"])?;
        match self.templates.render(&template, self.variables) {
            Ok(value) => Ok(new_assertion(assertion_type, value)),
            Err(_) => Ok(unsupported(type_name)),
        }
    }
}

fn unsupported(description: &str) -> Assertion {
    new_assertion(AssertionType::Unsupported, description.into())
}
