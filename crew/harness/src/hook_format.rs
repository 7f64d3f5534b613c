//! The JSON of a harness's hooks: the settings that install them, the input that they get, and the output that they
//! give.
//!
//! The harnesses have nearly the same format. [`HookFormat`] describes the differences.

use std::{io, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::permissions::Permission;

const HOOK_TIMEOUT_SECONDS: u64 = 20;
/// Codex allows no longer than this at the end of a session.
const SESSION_END_TIMEOUT_SECONDS: u64 = 3;
/// This is long because Gemini CLI runs the tool if the hook times out.
const PERMISSION_TIMEOUT_SECONDS: u64 = 600;

/// When a hook runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    SessionStart,
    Prompt,
    BeforeTool,
    AfterTool,
    Compaction,
    AwaitingUser,
    TurnEnd,
    TurnFailure,
    SessionEnd,
}

/// One harness's names for events and tools, and the form of its hooks' output.
pub struct HookFormat {
    /// The events for which we install a hook, each with the harness's name for it.
    pub events: &'static [(&'static str, Trigger)],
    /// Further events that we understand, if the user installs the hook.
    pub optional_events: &'static [(&'static str, Trigger)],
    /// The names of its tools that edit files.
    pub edit_tools: &'static [&'static str],
    /// The name of its tool that runs a shell command.
    pub shell_tool: &'static str,
    /// Returns the files that a call of an edit tool changes.
    pub edited_files: fn(&ToolInput) -> Vec<PathBuf>,
    /// 1 if its settings give timeouts in seconds, and 1,000 if in milliseconds.
    pub timeout_units_per_second: u64,
    /// Whether the hook that runs before a tool call can give text to the model.
    pub takes_context_before_tool: bool,
    /// What a hook must print when it has nothing to say, if it cannot stay silent.
    pub empty_output: Option<&'static str>,
    /// Returns the output that stops a tool call, or that keeps a turn from ending.
    pub block_output: fn(event_name: &str, reason: &str) -> Value,
    /// Returns the output of the permission hook. With no `refusal`, the call is allowed.
    pub permission_output: fn(refusal: Option<&str>) -> Value,
}

/// A tool call that crewbus guards.
pub enum ToolCall {
    Shell(String),
    Edit(Vec<PathBuf>),
}

impl HookFormat {
    /// The meaning of one of the harness's events, if we understand it.
    pub fn trigger(&self, event_name: &str) -> Option<Trigger> {
        let mut events = self.events.iter().chain(self.optional_events);
        events.find(|(name, _)| *name == event_name).map(|(_, trigger)| *trigger)
    }

    /// A regular expression for the names of the tools that edit files or run commands.
    pub fn guarded_tools_pattern(&self) -> String {
        format!("{}|{}", self.edit_tools.join("|"), self.shell_tool)
    }

    /// The settings that run `command` at each event. An event has a list of groups of hooks, and ours is one group.
    pub fn settings(&self, command: &str) -> Map<String, Value> {
        let mut settings = Map::new();
        for &(name, trigger) in self.events {
            let mut group = json!({});
            if trigger == Trigger::BeforeTool {
                group["matcher"] = self.guarded_tools_pattern().into();
            }
            let timeout_seconds =
                if trigger == Trigger::SessionEnd { SESSION_END_TIMEOUT_SECONDS } else { HOOK_TIMEOUT_SECONDS };
            group["hooks"] = self.hook_list(command, timeout_seconds);
            settings.insert(name.to_owned(), json!([group]));
        }
        settings
    }

    /// The group that runs `command` as the permission hook.
    pub fn permission_group(&self, command: &str) -> Value {
        json!({ "hooks": self.hook_list(command, PERMISSION_TIMEOUT_SECONDS) })
    }

    fn hook_list(&self, command: &str, timeout_seconds: u64) -> Value {
        json!([{ "type": "command", "command": command, "timeout": timeout_seconds * self.timeout_units_per_second }])
    }

    /// `None` for any other tool, and for a call that names no command or file.
    pub fn tool_call(&self, tool: &str, input: &ToolInput) -> Option<ToolCall> {
        if tool == self.shell_tool {
            return input.script().map(ToolCall::Shell);
        }
        if !self.edit_tools.contains(&tool) {
            return None;
        }
        let files = (self.edited_files)(input);
        if files.is_empty() { None } else { Some(ToolCall::Edit(files)) }
    }

    /// The permissions that a call needs. Their paths are as the model gave them.
    pub fn permissions_for(&self, tool: &str, input: &ToolInput) -> Vec<Permission> {
        match self.tool_call(tool, input) {
            Some(ToolCall::Shell(script)) => vec![Permission::Command(script)],
            Some(ToolCall::Edit(files)) => files.into_iter().map(Permission::Edit).collect(),
            None => vec![Permission::Tool(tool.to_owned())],
        }
    }
}

/// The JSON on a hook's standard input. Harnesses add fields and change their types, so most fields here accept any
/// value.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HookInput {
    pub hook_event_name: String,
    pub session_id: Value,
    cwd: Value,
    /// It is set in a subagent.
    pub agent_id: Value,
    pub tool_name: Value,
    pub tool_input: ToolInput,
    /// Whether a hook has already kept this turn from ending.
    pub stop_hook_active: Value,
    /// Why the turn failed.
    pub error: Value,
    /// Why the session ended.
    pub reason: Value,
}

impl HookInput {
    pub fn session_directory(&self) -> io::Result<PathBuf> {
        std::path::absolute(self.cwd.as_str().unwrap_or("."))
    }

    /// Where the tool runs. A call of the shell tool may name a folder other than the session's.
    pub fn tool_directory(&self, format: &HookFormat) -> io::Result<PathBuf> {
        let directory = self.session_directory()?;
        match self.tool_input.dir_path.as_str() {
            Some(subfolder) if self.tool_name == format.shell_tool => Ok(directory.join(subfolder)),
            _ => Ok(directory),
        }
    }
}

/// The arguments of a tool call that matter to us.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ToolInput {
    file_path: Value,
    notebook_path: Value,
    command: Value,
    dir_path: Value,
}

impl ToolInput {
    /// Input of an unknown shape counts as empty.
    pub fn from_json(input: &Value) -> Self {
        Self::deserialize(input).unwrap_or_default()
    }

    /// The call's command as a line of shell. The harness may give it as a list of words.
    pub fn script(&self) -> Option<String> {
        match &self.command {
            Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
            command => command.as_str().map(str::to_owned),
        }
    }

    /// The file that the call names, as a list of one or none.
    pub fn named_files(&self) -> Vec<PathBuf> {
        match self.file_path.as_str().or(self.notebook_path.as_str()) {
            Some(path) => vec![path.into()],
            None => Vec::new(),
        }
    }
}

/// A [`HookFormat::block_output`] in Claude Code's form, which Codex also uses.
pub fn claude_style_block_output(event_name: &str, reason: &str) -> Value {
    if event_name == "Stop" {
        return json!({ "decision": "block", "reason": reason });
    }
    json!({ "hookSpecificOutput": {
        "hookEventName": event_name, "permissionDecision": "deny", "permissionDecisionReason": reason,
    } })
}

/// A [`HookFormat::permission_output`] in Claude Code's form, which Codex also uses.
pub fn claude_style_permission_output(refusal: Option<&str>) -> Value {
    let decision = match refusal {
        Some(message) => json!({ "behavior": "deny", "message": message }),
        None => json!({ "behavior": "allow" }),
    };
    json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": decision } })
}
