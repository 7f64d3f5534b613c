//! Each harness's JSON for hooks.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Event, Kind};
use crate::attach::{guards::patch::patched, harness::Harness};

const EDIT_TOOLS: [&str; 6] = ["Edit", "MultiEdit", "Write", "NotebookEdit", "write_file", "replace"];
const SHELL_TOOLS: [&str; 2] = ["Bash", "run_shell_command"];

/// Harnesses add fields and change their types, so little is asked of any.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Input {
    hook_event_name: String,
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
struct ToolInput {
    file_path: Value,
    notebook_path: Value,
    command: Value,
    dir_path: Value,
}

fn before_tool(tool: &str, input: &ToolInput) -> Option<Kind> {
    let words = input.command.as_array().map(|words| shlex::try_join(words.iter().filter_map(Value::as_str)));
    let command = words.and_then(Result::ok).or_else(|| Some(input.command.as_str()?.to_owned()));
    match tool {
        _ if EDIT_TOOLS.contains(&tool) => {
            Some(Kind::Edit(vec![input.file_path.as_str().or(input.notebook_path.as_str())?.into()]))
        }
        "apply_patch" => Some(Kind::Edit(patched(&command?))),
        _ if SHELL_TOOLS.contains(&tool) => command.map(Kind::Shell),
        _ => None,
    }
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

/// The event and the harness's name for it, unless it is one that we have nothing to say to.
pub fn read(harness: Harness, text: &str) -> Option<(String, Event)> {
    let input: Input = serde_json::from_str(text).ok()?;
    let kind = match input.hook_event_name.as_str() {
        "SessionStart" => Kind::Start,
        "UserPromptSubmit" | "BeforeAgent" => Kind::Prompt,
        "PreToolUse" | "BeforeTool" => before_tool(input.tool_name.as_str()?, &input.tool_input)?,
        "PostToolUse" | "PostToolUseFailure" | "AfterTool" => Kind::ToolDone,
        "PreCompress" | "PostCompact" => Kind::Compacting,
        "Notification" | "PermissionRequest" => Kind::AwaitingUser,
        "Stop" | "AfterAgent" => Kind::TurnOver { was_prolonged: input.stop_hook_active == true },
        "StopFailure" => Kind::TurnFailed(health(input.error.as_str().unwrap_or_default()).to_owned()),
        "SessionEnd" => Kind::End { is_followed: input.reason == "clear" || input.reason == "resume" },
        _ => return None,
    };
    let directory = std::path::absolute(input.cwd.as_str().unwrap_or(".")).ok()?;
    let directory = match (&kind, input.tool_input.dir_path.as_str()) {
        (Kind::Shell(_), Some(inside)) => directory.join(inside),
        _ => directory,
    };
    let (session, is_in_subagent) = (input.session_id.as_str()?.to_owned(), input.agent_id.is_string());
    Some((input.hook_event_name, Event { harness, session, directory, is_in_subagent, kind }))
}

/// `None` for no opinion. It never says "allow", which would skip the user's own permission prompt.
pub fn write(name: &str, event: &Event, Answer { objection, context, warning }: Answer) -> Option<Value> {
    let mut output = match (objection, event.harness, &event.kind) {
        (Some(reason), Harness::Gemini, _) => json!({ "decision": "deny", "reason": reason }),
        (Some(reason), _, Kind::TurnOver { .. }) => json!({ "decision": "block", "reason": reason }),
        (Some(reason), ..) => json!({ "hookSpecificOutput": {
            "hookEventName": name, "permissionDecision": "deny", "permissionDecisionReason": reason,
        } }),
        (None, ..) if context.is_empty() => warning.as_ref().map(|_| json!({}))?,
        (None, ..) => {
            json!({ "hookSpecificOutput": { "hookEventName": name, "additionalContext": context.join("\n\n") } })
        }
    };
    warning.into_iter().for_each(|warning| output["systemMessage"] = json!(warning));
    Some(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_real_harness_sent_is_understood() {
        for harness in Harness::ALL {
            let path = format!("{}/tests/samples/harnesses/{}/hooks.jsonl", env!("CARGO_MANIFEST_DIR"), harness.id());
            let recorded = std::fs::read_to_string(path).unwrap();
            let kinds: Vec<_> = recorded.lines().filter_map(|line| Some(read(harness, line)?.1.kind)).collect();
            assert!(kinds.contains(&Kind::Start) && kinds.contains(&Kind::ToolDone), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Edit(paths) if paths.len() == 1)), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Shell(_))), "{kinds:?}");
        }
    }

    #[test]
    fn a_patch_names_every_file_that_it_touches_and_none_that_it_quotes() {
        let patch =
            "*** Begin Patch\r\n*** Update File: a b.rs\r\n*** Move to: c.rs\n+*** Add File: no\n*** Delete File: /d\n";
        assert_eq!(patched(patch), ["a b.rs", "c.rs", "/d"].map(std::path::PathBuf::from));
    }
}
