//! Describes a harness's tool calls and their results for an attempt's transcript.
//!
//! Each has one line that begins with an arrow. The rest of its text follows on lines that begin with a bar.

use crewbus_protocol::{limits::KIB, value_to_text};
use serde_json::Value;

/// Of a longer input or result, the start and the end are shown.
const MAX_TEXT_BYTES: usize = 8 * KIB;
/// A longer first line is not put beside the arrow.
const MAX_HEADLINE_BYTES: usize = 200;
/// The first of these fields that a call's input has is shown beside the tool's name.
const SUBJECT_FIELDS: [&str; 5] = ["command", "file_path", "pattern", "url", "query"];

/// How a tool call ended.
#[derive(Clone, Copy, PartialEq)]
pub enum ToolStatus {
    Succeeded,
    Failed,
    /// A hook, a rule or a missing permission has kept it from running.
    Denied,
}

/// Lines such as `→ Bash npm test`, with the input's other fields below.
pub fn describe_call(tool: &str, input: &Value) -> String {
    let subject_field = SUBJECT_FIELDS.into_iter().find(|field| input[field].is_string());
    let mut text = subject_field.map(|field| value_to_text(&input[field])).unwrap_or_default();
    for (field, value) in input.as_object().into_iter().flatten() {
        if Some(field.as_str()) != subject_field {
            text += &format!("\n{field}: {}", value_to_text(value));
        }
    }
    with_text(format!("→ {}", tool.replace('\n', " ")), " ", &text)
}

/// Lines such as `← failed: no such file`.
pub fn describe_result(status: ToolStatus, output: &str) -> String {
    let outcome = match status {
        ToolStatus::Succeeded => "ok",
        ToolStatus::Failed => "failed",
        ToolStatus::Denied => "denied",
    };
    with_text(format!("← {outcome}"), ": ", output.trim())
}

fn with_text(mut description: String, separator: &str, text: &str) -> String {
    let text = start_and_end(text);
    let mut lines = text.lines().peekable();
    if let Some(first) = lines.next_if(|line| line.len() <= MAX_HEADLINE_BYTES).filter(|line| !line.is_empty()) {
        description += &format!("{separator}{first}");
    }
    description.extend(lines.map(|line| format!("\n│ {line}")));
    description
}

/// It cuts only at white space. A secret that was cut in two could no longer be found and redacted.
fn start_and_end(text: &str) -> String {
    if text.len() <= MAX_TEXT_BYTES {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES / 2)];
    let start = start.rsplit_once('\n').or(start.rsplit_once(' ')).map_or("", |(whole, _)| whole);
    let end = &text[text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2)..];
    let end = end.split_once('\n').or(end.split_once(' ')).map_or("", |(_, whole)| whole);
    format!("{start}\n[{} bytes are left out]\n{end}", text.len() - start.len() - end.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_shows_its_whole_input_and_a_result_its_whole_output() {
        let call = describe_call("Write", &json!({ "content": "one\ntwo", "file_path": "a.txt" }));
        assert_eq!(call, "→ Write a.txt\n│ content: one\n│ two");
        assert_eq!(describe_result(ToolStatus::Failed, "3 passed\n1 failed\n"), "← failed: 3 passed\n│ 1 failed");
    }

    #[test]
    fn a_long_result_keeps_its_start_and_its_end_and_no_word_is_cut() {
        let description =
            describe_result(ToolStatus::Succeeded, &format!("first {}last", "a-secret-value ".repeat(9_000)));
        assert!(description.len() < MAX_TEXT_BYTES + 100);
        assert!(description.starts_with("← ok\n│ first ") && description.ends_with(" last"));
        assert_eq!(description.matches("a-s").count(), description.matches("a-secret-value").count());
        assert_eq!(description.matches("lue").count(), description.matches("a-secret-value").count());
    }
}
