//! Hooks: the commands that a harness runs at each event, with JSON on standard input and output.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::{home::variable, input::read_text};
use crewbus_protocol::limits::MIB;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    Harness, Permission,
    json::text,
    permissions::{Policy, refusal_message},
};

/// Holds the id of a harness that [`Harness::launch`] has given hooks.
pub(crate) const LAUNCHED_VARIABLE: &str = "CREWBUS_HARNESS";
/// Marks those hooks.
pub(crate) const LAUNCHED_FLAG: &str = "--launched";
/// Followed by the path of a [`Policy`].
pub(crate) const PERMISSIONS_FLAG: &str = "--permissions";

const TIMEOUT_SECONDS: u64 = 20;
/// Codex allows no longer at the end of a session.
const SESSION_END_TIMEOUT_SECONDS: u64 = 3;
/// Long, since Gemini CLI runs the tool if the hook times out.
const PERMISSION_TIMEOUT_SECONDS: u64 = 600;
const POLICY_BYTES: usize = 16 * MIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub harness: Harness,
    pub session: String,
    pub directory: PathBuf,
    pub is_in_subagent: bool,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    /// Also after a compaction, where the harness says so.
    Start,
    Prompt,
    /// Before a tool.
    Edit(Vec<PathBuf>),
    Shell(String),
    ToolDone,
    /// The context may be about to be compacted.
    Compacting,
    AwaitingUser,
    TurnOver {
        was_prolonged: bool,
    },
    /// The turn ended in an error from the model's provider. It holds ASP's health for that.
    TurnFailed(String),
    End {
        is_followed: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// Stops a tool call, or prolongs a turn.
    pub objection: Option<String>,
    /// For the model.
    pub context: Vec<String>,
    /// For the user.
    pub warning: Option<String>,
}

impl Answer {
    /// For an event that could not be put to the bus.
    pub fn unguarded(kind: &Kind, why: &str, is_strict: bool, should_warn: bool) -> Self {
        let outcome =
            if is_strict { "edits are refused, since [hooks] strict is set" } else { "editing goes on without leases" };
        let text = format!("crewbus is not reachable, so {outcome}: {why}");
        let is_refused = is_strict && matches!(kind, Kind::Edit(_));
        Self { objection: is_refused.then(|| text.clone()), context: Vec::new(), warning: should_warn.then_some(text) }
    }
}

/// Why `crewbus hook` was run.
#[derive(Debug, PartialEq)]
pub enum Purpose {
    /// To pass an event to the bus.
    Relay,
    /// To allow or refuse a tool call, by the policy in this file.
    Permit(PathBuf),
    /// It is the hook that `init` wrote, in a run that has hooks of its own. Those handle the event.
    Duplicate,
}

impl Purpose {
    /// From the words after `hook`.
    pub fn of(harness: Harness, words: &[OsString]) -> Self {
        let is_launched = || variable(LAUNCHED_VARIABLE).is_some_and(|id| id == harness.id());
        match words {
            [.., flag, file] if flag == PERMISSIONS_FLAG => Self::Permit(file.into()),
            [.., flag] if flag == LAUNCHED_FLAG => Self::Relay,
            _ if is_launched() => Self::Duplicate,
            _ => Self::Relay,
        }
    }
}

/// When a hook runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trigger {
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

/// One harness's names and formats.
pub(crate) struct HookFormat {
    /// The events that our settings ask for.
    pub events: &'static [(&'static str, Trigger)],
    /// Those that are understood if the user adds the hook.
    pub optional_events: &'static [(&'static str, Trigger)],
    pub edit_tools: &'static [&'static str],
    pub shell_tool: &'static str,
    /// The files that an edit tool's input names.
    pub edited_files: fn(&ToolInput) -> Vec<PathBuf>,
    /// How many of its units of timeout make a second.
    pub timeout_units_per_second: u64,
    /// The output that stops a tool call, or prolongs a turn.
    pub objection: fn(&Input, &str) -> Value,
    /// The output of the permission hook, given the reason if it refuses.
    pub permission: fn(Option<&str>) -> Value,
}

impl HookFormat {
    /// The pattern of the tools that edit files or run commands.
    pub fn matcher(&self) -> String {
        format!("{}|{}", self.edit_tools.join("|"), self.shell_tool)
    }

    fn handlers(&self, command: &str, seconds: u64) -> Value {
        json!([{ "type": "command", "command": command, "timeout": seconds * self.timeout_units_per_second }])
    }

    /// For each event, a list of one group that runs `command`.
    pub fn settings(&self, command: &str) -> Map<String, Value> {
        let mut settings = Map::new();
        for &(name, trigger) in self.events {
            let mut group = json!({});
            if trigger == Trigger::BeforeTool {
                group["matcher"] = self.matcher().into();
            }
            let seconds = if trigger == Trigger::SessionEnd { SESSION_END_TIMEOUT_SECONDS } else { TIMEOUT_SECONDS };
            group["hooks"] = self.handlers(command, seconds);
            settings.insert(name.to_owned(), json!([group]));
        }
        settings
    }

    pub fn permission_group(&self, command: &str) -> Value {
        json!({ "hooks": self.handlers(command, PERMISSION_TIMEOUT_SECONDS) })
    }

    fn tool_call(&self, tool: &str, input: &ToolInput) -> Option<Kind> {
        if tool == self.shell_tool {
            return input.script().map(Kind::Shell);
        }
        let files = self.edit_tools.contains(&tool).then(|| (self.edited_files)(input))?;
        (!files.is_empty()).then_some(Kind::Edit(files))
    }

    /// The permissions that a call needs. Its paths are as the model gave them.
    pub fn permissions_for(&self, tool: &str, input: &ToolInput) -> Vec<Permission> {
        match self.tool_call(tool, input) {
            Some(Kind::Shell(script)) => vec![Permission::Command(script)],
            Some(Kind::Edit(files)) => files.into_iter().map(Permission::Edit).collect(),
            _ => vec![Permission::Tool(tool.to_owned())],
        }
    }
}

/// Harnesses add fields and change their types, so little is asked of any.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Input {
    pub hook_event_name: String,
    session_id: Value,
    cwd: Value,
    agent_id: Value,
    tool_name: Value,
    tool_input: ToolInput,
    stop_hook_active: Value,
    error: Value,
    reason: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ToolInput {
    file_path: Value,
    notebook_path: Value,
    command: Value,
    dir_path: Value,
}

impl ToolInput {
    /// Input of an unknown shape names nothing.
    pub fn of(input: &Value) -> Self {
        Self::deserialize(input).unwrap_or_default()
    }

    /// Its command, which may come as a list of words.
    pub fn script(&self) -> Option<String> {
        match &self.command {
            Value::Array(words) => shlex::try_join(words.iter().filter_map(Value::as_str)).ok(),
            command => command.as_str().map(str::to_owned),
        }
    }

    /// The one file that it names, if any.
    pub fn named_file(&self) -> Vec<PathBuf> {
        self.file_path.as_str().or(self.notebook_path.as_str()).map(PathBuf::from).into_iter().collect()
    }
}

impl Input {
    /// Where the tool runs.
    fn directory(&self, format: &HookFormat) -> std::io::Result<PathBuf> {
        let directory = std::path::absolute(self.cwd.as_str().unwrap_or("."))?;
        Ok(match self.tool_input.dir_path.as_str() {
            Some(inside) if self.tool_name == format.shell_tool => directory.join(inside),
            _ => directory,
        })
    }
}

/// Claude Code's form of an objection, which Codex shares.
pub(crate) fn deny_or_block(input: &Input, reason: &str) -> Value {
    let event = &input.hook_event_name;
    if event == "Stop" {
        return json!({ "decision": "block", "reason": reason });
    }
    json!({ "hookSpecificOutput": {
        "hookEventName": event, "permissionDecision": "deny", "permissionDecisionReason": reason,
    } })
}

/// Claude Code's answer to `PermissionRequest`, which Codex shares.
pub(crate) fn permission_decision(refusal: Option<&str>) -> Value {
    let decision = match refusal {
        Some(message) => json!({ "behavior": "deny", "message": message }),
        None => json!({ "behavior": "allow" }),
    };
    json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": decision } })
}

fn health(error: &str) -> &'static str {
    match error {
        "rate_limit" => "rate-limited",
        "billing_error" => "quota-exhausted",
        "authentication_failed" => "auth-error",
        "overloaded" | "server_error" => "dependency-down",
        _ => "degraded",
    }
}

/// One run of the hook.
pub struct Request {
    pub event: Event,
    input: Input,
}

impl Request {
    /// `None` for input that is not understood, or an event that we have nothing to say to.
    pub fn read(harness: Harness, json: &str) -> Option<Self> {
        let format = harness.definition().hook_format();
        let input: Input = serde_json::from_str(json).ok()?;
        let mut events = format.events.iter().chain(format.optional_events);
        let (_, trigger) = events.find(|(name, _)| *name == input.hook_event_name)?;
        let kind = match trigger {
            Trigger::SessionStart => Kind::Start,
            Trigger::Prompt => Kind::Prompt,
            Trigger::BeforeTool => format.tool_call(text(&input.tool_name), &input.tool_input)?,
            Trigger::AfterTool => Kind::ToolDone,
            Trigger::Compaction => Kind::Compacting,
            Trigger::AwaitingUser => Kind::AwaitingUser,
            Trigger::TurnEnd => Kind::TurnOver { was_prolonged: input.stop_hook_active == true },
            Trigger::TurnFailure => Kind::TurnFailed(health(text(&input.error)).to_owned()),
            Trigger::SessionEnd => Kind::End { is_followed: input.reason == "clear" || input.reason == "resume" },
        };
        let directory = match kind {
            Kind::Shell(_) => input.directory(format),
            _ => std::path::absolute(input.cwd.as_str().unwrap_or(".")),
        };
        let event = Event {
            harness,
            session: input.session_id.as_str()?.to_owned(),
            directory: directory.ok()?,
            is_in_subagent: input.agent_id.is_string(),
            kind,
        };
        Some(Self { event, input })
    }

    /// What the hook prints, or `None` for no opinion. It never says "allow", which would skip the user's own
    /// permission prompt.
    pub fn output(&self, answer: Answer) -> Option<Value> {
        let mut output = if let Some(reason) = &answer.objection {
            (self.event.harness.definition().hook_format().objection)(&self.input, reason)
        } else if !answer.context.is_empty() {
            json!({ "hookSpecificOutput": {
                "hookEventName": self.input.hook_event_name, "additionalContext": answer.context.join("\n\n"),
            } })
        } else if answer.warning.is_some() {
            json!({})
        } else {
            return None;
        };
        if let Some(warning) = answer.warning {
            output["systemMessage"] = warning.into();
        }
        Some(output)
    }
}

fn missing_permissions(format: &HookFormat, policy: &Path, json: &str) -> Result<Vec<Permission>> {
    let policy: Policy = serde_json::from_str(&read_text(policy, POLICY_BYTES)?)?;
    let input: Input = serde_json::from_str(json).context("the hook's input is not understood")?;
    let needed = format.permissions_for(text(&input.tool_name), &input.tool_input);
    Ok(policy.missing(needed, &input.directory(format)?))
}

/// What the hook prints for [`Purpose::Permit`]. If anything goes wrong, the call is refused.
pub fn permit(harness: Harness, policy: &Path, json: &str) -> Value {
    let format = harness.definition().hook_format();
    let refusal = match missing_permissions(format, policy, json) {
        Ok(missing) if missing.is_empty() => None,
        Ok(missing) => Some(refusal_message(&missing)),
        Err(error) => Some(format!("crewbus: cannot tell whether this is permitted: {error:#}")),
    };
    (format.permission)(refusal.as_deref())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_real_harness_sent_is_understood() {
        for harness in Harness::ALL {
            let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/harnesses");
            let recorded = std::fs::read_to_string(format!("{samples}/{}/hooks.jsonl", harness.id())).unwrap();
            let requests = recorded.lines().filter_map(|line| Request::read(harness, line));
            let kinds: Vec<_> = requests.map(|request| request.event.kind).collect();
            assert!(kinds.contains(&Kind::Start) && kinds.contains(&Kind::ToolDone), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Edit(paths) if paths.len() == 1)), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Shell(_))), "{kinds:?}");
        }
    }

    #[test]
    fn a_call_is_refused_when_the_policy_cannot_be_read() {
        for harness in Harness::ALL {
            let output = permit(harness, Path::new("/no/such/policy.json"), r#"{"tool_name":"Read"}"#);
            assert!(output.to_string().contains(r#""deny""#), "{output}");
        }
    }
}
