//! Translates a harness's hook input into our event, and our response into its hook output.

use serde_json::{Value, json};

use super::event::{HookEvent, HookEventKind, HookResponse};
use crate::{
    harnesses::Harness,
    hook_format::{HookFormat, HookInput, ToolCall, Trigger},
    json::text,
};

/// One run of the hook.
pub struct HookRequest {
    pub event: HookEvent,
    /// The harness's own name for the event, which the output has to repeat.
    event_name: String,
}

impl HookRequest {
    /// Parses the hook's standard input. Returns `None` for input that is not understood, and for an event that does
    /// not concern crewbus.
    pub fn parse(harness: Harness, input_json: &str) -> Option<Self> {
        let format = harness.definition().hook_format();
        let input: HookInput = serde_json::from_str(input_json).ok()?;
        let kind = event_kind(format, &input)?;
        let directory = match kind {
            HookEventKind::Shell(_) => input.tool_directory(format).ok()?,
            _ => input.session_directory().ok()?,
        };

        let event = HookEvent {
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
    pub fn format_response(&self, response: HookResponse) -> Option<Value> {
        let format = self.event.harness.definition().hook_format();
        let mut output = if let Some(reason) = &response.block_reason {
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

fn event_kind(format: &HookFormat, input: &HookInput) -> Option<HookEventKind> {
    let kind = match format.trigger(&input.hook_event_name)? {
        Trigger::SessionStart => HookEventKind::SessionStart,
        Trigger::Prompt => HookEventKind::Prompt,
        Trigger::BeforeTool => match format.tool_call(text(&input.tool_name), &input.tool_input)? {
            ToolCall::Shell(script) => HookEventKind::Shell(script),
            ToolCall::Edit(files) => HookEventKind::Edit(files),
        },
        Trigger::AfterTool => HookEventKind::ToolFinished,
        Trigger::Compaction => HookEventKind::Compacting,
        Trigger::AwaitingUser => HookEventKind::AwaitingUser,
        Trigger::TurnEnd => HookEventKind::TurnEnded { was_continued: input.stop_hook_active == true },
        Trigger::TurnFailure => HookEventKind::TurnFailed(health_for_error(text(&input.error)).to_owned()),
        Trigger::SessionEnd => {
            HookEventKind::SessionEnd { has_next_session: input.reason == "clear" || input.reason == "resume" }
        }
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
            let requests = recorded.lines().filter_map(|line| HookRequest::parse(harness, line));
            let kinds: Vec<_> = requests.map(|request| request.event.kind).collect();

            assert!(kinds.contains(&HookEventKind::SessionStart), "{kinds:?}");
            assert!(kinds.contains(&HookEventKind::ToolFinished), "{kinds:?}");
            assert!(
                kinds.iter().any(|kind| matches!(kind, HookEventKind::Edit(paths) if paths.len() == 1)),
                "{kinds:?}"
            );
            assert!(kinds.iter().any(|kind| matches!(kind, HookEventKind::Shell(_))), "{kinds:?}");
        }
    }
}
