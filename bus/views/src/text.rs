//! Small helpers for text that people read.

use std::{fmt::Display, time::Duration};

use crewbus_protocol::{Timestamp, format_duration, lease::Lease, sanitize_line};

/// An excerpt has this many lines from each end.
const EXCERPT_END_LINES: usize = 10;

/// The items on one line that is safe to print, with commas between them.
pub fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(sanitize_line).collect::<Vec<_>>().join(", ")
}

/// How long ago a time was, such as `5m ago` or `just now`.
pub fn ago(time: Timestamp) -> String {
    // Another machine's clock may be ahead of ours, so a time in the future counts as now.
    let age = (chrono::Utc::now() - time).to_std().unwrap_or_default();
    if age.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", format_duration(age)) }
}

/// A remark to append to a sentence, as ` (remark)`. It is empty if there is no remark.
pub fn in_parentheses(remark: Option<impl Display>) -> String {
    remark.map(|remark| format!(" ({remark})")).unwrap_or_default()
}

/// What a lease is held for: a task, an unmerged edit, or a length of time.
pub fn lease_term(lease: &Lease) -> String {
    if let Some(task_id) = &lease.task_id {
        return format!("task {task_id}");
    }
    if lease.revoked {
        return "revoked, running out".to_owned();
    }
    if lease.place.is_some() {
        return "an unmerged edit".to_owned();
    }

    let ttl = format_duration(Duration::from_millis(lease.ttl_ms.unwrap_or(0)));
    if lease.shared { format!("{ttl} at a time, shared") } else { format!("{ttl} at a time") }
}

/// A long account without its middle. Its start says what was done, and its end whether that is all.
pub fn excerpt(text: &str) -> String {
    let lines: Vec<&str> = text.lines().collect();
    if lines.len() <= 2 * EXCERPT_END_LINES + 1 {
        return text.to_owned();
    }
    let omitted = format!("… {} more lines, which `crewbus task show` prints …", lines.len() - 2 * EXCERPT_END_LINES);
    [&lines[..EXCERPT_END_LINES], &[omitted.as_str()], &lines[lines.len() - EXCERPT_END_LINES..]].concat().join("\n")
}
