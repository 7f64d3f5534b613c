//! What a worker runs as its agent, and with which model.

use std::{ffi::OsString, rc::Rc};

use crewbus_harness::Harness;
use crewbus_protocol::definition::Definition;

use crate::{
    executor::{CommandExecutor, Executor, HarnessExecutor, ModelExecutor},
    profile::Profile,
    reviewer_kind::ReviewerKind,
};

#[derive(Clone)]
pub enum AgentProgram {
    /// The program's absolute path, and then its arguments.
    Command(Vec<OsString>),
    Harness(HarnessProgram),
    /// A model with no files and no tools.
    Provider {
        name: String,
        model: Option<String>,
    },
}

#[derive(Clone)]
pub struct HarnessProgram {
    pub harness: Harness,
    /// The absolute path of the harness's program.
    pub path: OsString,
    /// The model that the settings name.
    pub model: Option<String>,
    /// The user's own arguments.
    pub args: Vec<OsString>,
    /// The commands that it may run when there is no sandbox, besides the check.
    pub allowed_commands: Vec<String>,
    /// Whether it may do anything, even when there is no sandbox.
    pub auto_approve: bool,
}

impl AgentProgram {
    /// Whether the agent works on files, in a slot. If it does not, it gets only tasks that name no files, and its
    /// output is the task's result.
    pub fn needs_slot(&self) -> bool {
        !matches!(self, Self::Provider { .. })
    }

    /// The same program or model as a judge's reviewer, if it can be one.
    pub fn as_reviewer(&self) -> Option<ReviewerKind> {
        match self {
            Self::Command(command) => Some(ReviewerKind::Command(command.clone())),
            Self::Harness(_) => None,
            Self::Provider { name, model } => Some(ReviewerKind::Model(with_model(name, model.as_deref()))),
        }
    }

    /// The model that the worker's own arguments or settings name, or else the one in its definition. That is left out
    /// if the definition is for another harness or provider, which has other models.
    pub fn model(&self, definition: &Definition) -> Option<String> {
        let defined_harness = definition.runtime.as_ref().and_then(|runtime| Harness::from_name(runtime.as_str()));
        match self {
            Self::Command(_) => definition.model.clone(),
            Self::Harness(program) => {
                let is_defined_for_it = defined_harness.is_none_or(|defined| defined == program.harness);
                let defined = definition.model.clone().filter(|_| is_defined_for_it);
                model_in_args(&program.args).or_else(|| program.model.clone()).or(defined)
            }
            Self::Provider { name, model } => {
                let is_defined_for_it = match &definition.provider {
                    Some(provider) => provider.eq_ignore_ascii_case(name),
                    None => defined_harness.is_none(),
                };
                model.clone().or_else(|| definition.model.clone().filter(|_| is_defined_for_it))
            }
        }
    }

    pub fn executor(&self, profile: &Profile) -> Rc<dyn Executor> {
        let model = self.model(&profile.definition);
        match self.clone() {
            Self::Command(command) => Rc::new(CommandExecutor { command }),
            Self::Harness(program) => Rc::new(HarnessExecutor {
                harness: program.harness,
                program: program.path,
                // Some harnesses refuse a flag that is given twice.
                model: model.filter(|_| model_in_args(&program.args).is_none()),
                args: [program.harness.subagent_flags(&profile.definition.metadata), program.args].concat(),
                allowed_commands: program.allowed_commands,
                auto_approve: program.auto_approve,
            }),
            Self::Provider { name, .. } => Rc::new(ModelExecutor {
                provider: with_model(&name, model.as_deref()),
                system_prompt: Some(profile.instructions()).filter(|text| !text.is_empty()),
            }),
        }
    }
}

/// Returns `NAME:MODEL`, or `NAME`.
fn with_model(provider: &str, model: Option<&str>) -> String {
    match model {
        Some(model) => format!("{provider}:{model}"),
        None => provider.to_owned(),
    }
}

/// The value of `--model` or `-m` among a harness's arguments.
fn model_in_args(args: &[OsString]) -> Option<String> {
    let mut words = args.iter().map(|arg| arg.to_string_lossy());
    while let Some(word) = words.next() {
        if word == "--model" || word == "-m" {
            return words.next().map(String::from);
        }
        if let Some(model) = word.strip_prefix("--model=") {
            return Some(model.to_owned());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn codex(model: Option<&str>, args: &[&str]) -> AgentProgram {
        AgentProgram::Harness(HarnessProgram {
            harness: Harness::from_name("codex").unwrap(),
            path: "codex".into(),
            model: model.map(str::to_owned),
            args: args.iter().map(OsString::from).collect(),
            allowed_commands: Vec::new(),
            auto_approve: false,
        })
    }

    fn definition(mut fields: Value) -> Definition {
        fields["agent_id"] = json!("ana");
        fields["model"] = json!("defined");
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn the_definitions_model_is_used_unless_the_worker_names_one_or_it_is_for_another_program() {
        let ollama = || AgentProgram::Provider { name: "ollama".to_owned(), model: None };
        for (program, fields, expected) in [
            (codex(None, &[]), json!({}), Some("defined")),
            (codex(None, &[]), json!({ "runtime": "codex" }), Some("defined")),
            (codex(None, &[]), json!({ "runtime": "claude-code" }), None),
            (codex(Some("set"), &[]), json!({}), Some("set")),
            (codex(Some("set"), &["--quiet", "-m", "given"]), json!({}), Some("given")),
            (codex(None, &["--model=given"]), json!({}), Some("given")),
            (ollama(), json!({ "provider": "ollama" }), Some("defined")),
            (ollama(), json!({ "provider": "openai" }), None),
            (ollama(), json!({ "runtime": "claude-code" }), None),
            (AgentProgram::Command(Vec::new()), json!({ "runtime": "claude-code" }), Some("defined")),
        ] {
            assert_eq!(program.model(&definition(fields.clone())).as_deref(), expected, "{fields}");
        }
    }
}
