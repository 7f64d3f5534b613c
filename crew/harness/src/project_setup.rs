//! The settings that `crewbus init` adds to a project for one harness: our hooks, our MCP server, and what the harness
//! may do without asking.

use crewbus_exec::shell::{is_subshell_marker, simple_commands};

use crate::{
    definition::{ProjectFiles, ProjectOptions},
    harnesses::Harness,
};

/// How to set up one harness in a project.
pub struct ProjectSetup {
    pub harness: Harness,
    /// How to run crewbus.
    pub crewbus_program: String,
    /// Whether to let the harness edit files, call our tools and run `allowed_commands` without asking.
    pub grants_permissions: bool,
    /// The beginnings of the shell commands that the harness may run.
    pub allowed_commands: Vec<String>,
}

impl ProjectSetup {
    /// The settings for each file. They name variables but hold none of their values, so they are safe to commit.
    pub fn project_files(&self) -> ProjectFiles {
        let definition = self.harness.definition();
        let quoted_program = shlex::try_quote(&self.crewbus_program).unwrap_or_default();
        let hook_command = format!("{quoted_program} hook {}", self.harness.id());

        definition.project_files(&ProjectOptions {
            crewbus_program: &self.crewbus_program,
            hooks: definition.hook_format().settings(&hook_command),
            grants_permissions: self.grants_permissions,
            allowed_commands: &self.allowed_commands,
        })
    }
}

/// Splits a script into its simple commands, because a harness matches its permission rules against each one
/// separately.
pub fn split_commands(script: &str) -> Vec<String> {
    let commands = simple_commands(script).into_iter().filter(|words| !is_subshell_marker(words));
    commands.filter_map(|words| shlex::try_join(words.iter().map(String::as_str)).ok()).collect()
}
