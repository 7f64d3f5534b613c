//! The audits, one in each file. Each collects the fixes that it calls for, and passes if there are none.

mod coordination;
mod definitions;
mod evals;
mod liveness;
mod observability;
mod prompts;
mod tools;

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use super::evidence::Evidence;
use crate::text::joined;

/// How many agents, tools or other culprits one fix names. The rest are only counted.
const MAX_NAMED_CULPRITS: usize = 8;

/// The result of one audit.
#[derive(Serialize)]
pub struct Audit {
    pub name: &'static str,
    /// The lowest conformance level that requires it.
    pub level: u8,
    pub passed: bool,
    pub summary: String,
    /// What must be done for it to pass.
    #[serde(rename = "needs")]
    pub fixes: Vec<String>,
    pub evidence: Value,
}

impl Audit {
    fn new(name: &'static str, level: u8, summary: String, fixes: Fixes, evidence: Value) -> Self {
        Self { name, level, passed: fixes.sentences.is_empty(), summary, fixes: fixes.sentences, evidence }
    }
}

pub fn run_all(evidence: &Evidence) -> Vec<Audit> {
    vec![
        definitions::audit(evidence),
        tools::audit(evidence),
        prompts::audit(evidence),
        evals::audit(evidence),
        coordination::audit(evidence),
        observability::audit(evidence),
        liveness::audit(evidence),
    ]
}

/// The fixes that one audit has found to be needed.
#[derive(Default)]
struct Fixes {
    sentences: Vec<String>,
}

impl Fixes {
    fn add(&mut self, sentence: &str) {
        self.sentences.push(sentence.to_owned());
    }

    /// Adds a fix if there are any culprits. `sentence` is given a list of them.
    fn add_for<T: Display>(&mut self, culprits: impl IntoIterator<Item = T>, sentence: impl FnOnce(&str) -> String) {
        let culprits: Vec<_> = culprits.into_iter().collect();
        if culprits.is_empty() {
            return;
        }

        let mut list = joined(culprits.iter().take(MAX_NAMED_CULPRITS));
        if culprits.len() > MAX_NAMED_CULPRITS {
            list += &format!(" and {} more", culprits.len() - MAX_NAMED_CULPRITS);
        }
        self.sentences.push(sentence(&list));
    }

    /// Keeps an audit of agents from passing merely because there are none.
    fn require_an_agent(&mut self, evidence: &Evidence) {
        if evidence.agents.is_empty() {
            self.add("register an agent, with `crewbus agent apply`");
        }
    }
}
