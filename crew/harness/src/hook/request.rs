//! Translates a harness's hook input into our event, and our response into its hook output.

use serde_json::{Value, json};

use super::event::{Answer, Event, Kind};
use crate::{
    harnesses::Harness,
    hook_format::{HookFormat, HookInput, ToolCall, Trigger},
    json::text,
};

/// One run of the hook.
pub struct Request {
    pub event: Event,
    /// The harness's own name for the event, which the output has to repeat.
    event_name: String,
}

impl Request {
    /// Parses the hook's standard input. Returns `None` for input that is not understood, and for an event that does
    /// not concern crewbus.
    pub fn read(harness: Harness, input_json: &str) -> Option<Self> {
        let format = harness.definition().hook_format();
        let input: HookInput = serde_json::from_str(input_json).ok()?;
        let kind = event_kind(format, &input)?;
        let directory = match kind {
            Kind::Shell(_) => input.tool_directory(format).ok()?,
            _ => input.session_directory().ok()?,
        };

        let event = Event {
            harness,
            session: input.session_id.as_str()?.to_owned(),
            directory,
            is_in_subagent: input.agent_id.is_string(),
            kind,
        };
        Some(Self { event, event_name: input.hook_event_name })
    }

    /// The JSON for the hook to print, or `None` if there is nothing to say. It never says "allow", because that would
    /// skip the user's own permission prompt.
    pub fn output(&self, response: Answer) -> Option<Value> {
        let format = self.event.harness.definition().hook_format();
        let mut output = if let Some(reason) = &response.objection {
            (format.block_output)(&self.event_name, reason)
        } else if !response.context.is_empty() {
            json!({ "hookSpecificOutput": {
                "hookEventName": self.event_name, "additionalContext": response.context.join("\n\n"),
            } })
        } else if response.warning.is_some() {
            json!({})
        } else {
            return None;
        };

        if let Some(warning) = response.warning {
            output["systemMessage"] = warning.into();
        }
        Some(output)
    }
}

fn event_kind(format: &HookFormat, input: &HookInput) -> Option<Kind> {
    let kind = match format.trigger(&input.hook_event_name)? {
        Trigger::SessionStart => Kind::Start,
        Trigger::Prompt => Kind::Prompt,
        Trigger::BeforeTool => match format.tool_call(text(&input.tool_name), &input.tool_input)? {
            ToolCall::Shell(script) => Kind::Shell(script),
            ToolCall::Edit(files) => Kind::Edit(files),
        },
        Trigger::AfterTool => Kind::ToolDone,
        Trigger::Compaction => Kind::Compacting,
        Trigger::AwaitingUser => Kind::AwaitingUser,
        Trigger::TurnEnd => Kind::TurnOver { was_prolonged: input.stop_hook_active == true },
        Trigger::TurnFailure => Kind::TurnFailed(health_for_error(text(&input.error)).to_owned()),
        Trigger::SessionEnd => Kind::End { is_followed: input.reason == "clear" || input.reason == "resume" },
    };
    Some(kind)
}

/// The ASP health state for the error that ended a turn.
fn health_for_error(error: &str) -> &'static str {
    match error {
        "rate_limit" => "rate-limited",
        "billing_error" => "quota-exhausted",
        "authentication_failed" => "auth-error",
        "overloaded" | "server_error" => "dependency-down",
        _ => "degraded",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_each_real_harness_sent_is_understood() {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/harnesses");
        for harness in Harness::ALL {
            let recorded = std::fs::read_to_string(format!("{samples}/{}/hooks.jsonl", harness.id())).unwrap();
            let requests = recorded.lines().filter_map(|line| Request::read(harness, line));
            let kinds: Vec<_> = requests.map(|request| request.event.kind).collect();

            assert!(kinds.contains(&Kind::Start), "{kinds:?}");
            assert!(kinds.contains(&Kind::ToolDone), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Edit(paths) if paths.len() == 1)), "{kinds:?}");
            assert!(kinds.iter().any(|kind| matches!(kind, Kind::Shell(_))), "{kinds:?}");
        }
    }
}
