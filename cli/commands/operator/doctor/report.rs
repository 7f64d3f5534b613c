//! Collects the results of `doctor`'s examinations.

use anyhow::Result;
use crewbus_protocol::{Code, Refusal};
use serde::Serialize;

/// What an examination found, with a sentence for the user. An examination that finds a fault returns an error instead.
pub enum Finding {
    Ok(String),
    Warning(String),
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Fault,
}

/// One line of the report.
#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub level: Level,
    pub detail: String,
}

#[derive(Default)]
pub struct Report {
    pub checks: Vec<Check>,
    /// This decides the command's exit code.
    pub first_fault_code: Option<Code>,
}

impl Report {
    pub fn add(&mut self, name: &'static str, result: Result<Finding>) {
        let check = match result {
            Ok(Finding::Ok(detail)) => Check { name, level: Level::Ok, detail },
            Ok(Finding::Warning(detail)) => Check { name, level: Level::Warning, detail },
            Err(error) => {
                let code = error.downcast_ref::<Refusal>().map_or(Code::Invalid, |refusal| refusal.code);
                self.first_fault_code.get_or_insert(code);
                Check { name, level: Level::Fault, detail: format!("{error:#}") }
            }
        };

        // One cause, such as a settings file that cannot be read, can fail several examinations. It is reported once.
        if !self.checks.iter().any(|earlier| earlier.detail == check.detail) {
            self.checks.push(check);
        }
    }
}
