//! Describes a harness's tool calls and their results for a task's log.

use crewbus_protocol::{sanitize_line, shorten};
use serde_json::Value;

/// How much of a call or a result is shown.
const MAX_EXCERPT_CHARS: usize = 200;
/// The first of these fields that a call's input has is shown beside the tool's name.
const SUBJECT_FIELDS: [&str; 5] = ["command", "file_path", "pattern", "url", "query"];

/// How a tool call ended.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolStatus {
    Succeeded,
    Failed,
}

/// A line such as `→ Bash npm test`.
pub fn describe_call(tool: &str, input: &Value) -> String {
    let subject = SUBJECT_FIELDS.into_iter().find_map(|field| input[field].as_str()).unwrap_or_default();
    format!("→ {}", excerpt(&format!("{tool} {subject}")))
}

/// A line such as `← failed: no such file`.
pub fn describe_result(status: ToolStatus, output: &str) -> String {
    let outcome = match status {
        ToolStatus::Succeeded => "ok",
        ToolStatus::Failed => "failed",
    };
    let output = excerpt(output);
    if output.is_empty() { format!("← {outcome}") } else { format!("← {outcome}: {output}") }
}

fn excerpt(text: &str) -> String {
    shorten(sanitize_line(text).trim(), MAX_EXCERPT_CHARS)
}
