//! The settings with which `init` attaches a harness: its hooks, our MCP server, and what it may do without asking.

use crewbus_exec::shell::{SUBSHELL, simple_commands};
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::Harness;

/// The settings that each file should have, by its path from the top of the project.
pub type ProjectFiles = IndexMap<&'static str, Value>;

pub struct Profile {
    pub harness: Harness,
    /// How to run crewbus.
    pub program: String,
    /// The beginnings of the shell commands that it may run.
    pub commands: Vec<String>,
}

/// A harness matches its rules against each simple command of a line.
pub fn commands_of(script: &str) -> Vec<String> {
    let commands = simple_commands(script).into_iter().filter(|words| !SUBSHELL.contains(&words[0].as_str()));
    commands.filter_map(|words| shlex::try_join(words.iter().map(String::as_str)).ok()).collect()
}

impl Profile {
    pub(crate) fn hooks(&self) -> Map<String, Value> {
        let program = shlex::try_quote(&self.program).unwrap_or_default();
        self.harness.definition().hook_format().settings(&format!("{program} hook {}", self.harness.id()))
    }

    /// They name variables and hold no value of one, so they are safe to commit.
    pub fn project_files(&self, with_permissions: bool) -> ProjectFiles {
        self.harness.definition().project_files(self, with_permissions)
    }
}
