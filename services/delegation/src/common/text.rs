//! Shortens the texts that agents send, so that a task with its history always fits in a reply.

use crewbus_protocol::{limits, truncate_to_json_bytes};

const MAX_FIRST_LINE_BYTES: usize = 200;

/// Cuts a reason, a note or a summary to the length that a task stores.
pub(crate) fn truncate_task_text(text: &str) -> String {
    truncate_to_json_bytes(text, limits::MAX_TASK_TEXT_BYTES)
}

/// The start of a failure's output, which says what is wrong without the details.
pub(crate) fn first_line(output: &str) -> String {
    truncate_to_json_bytes(output.lines().next().unwrap_or_default(), MAX_FIRST_LINE_BYTES)
}
