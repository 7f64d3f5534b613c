//! Small helpers for text that people read.

use std::{fmt::Display, time::Duration};

use crewbus_protocol::lease::Lease;
use crewbus_protocol::{Timestamp, format_duration, sanitize_line};

pub fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(sanitize_line).collect::<Vec<_>>().join(", ")
}

pub fn ago(time: Timestamp) -> String {
    let age = (chrono::Utc::now() - time).to_std().unwrap_or_default();
    if age.as_secs() == 0 { "just now".to_owned() } else { format!("{} ago", format_duration(age)) }
}

/// What a lease is held for: a task, an unmerged edit, or a length of time.
pub fn lease_term(lease: &Lease) -> String {
    match (&lease.task_id, lease.ttl_ms) {
        (Some(task), _) => format!("task {task}"),
        (None, _) if lease.revoked => "revoked, running out".to_owned(),
        (None, _) if lease.place.is_some() => "an unmerged edit".to_owned(),
        (None, ttl_ms) => format!(
            "{} at a time{}",
            format_duration(Duration::from_millis(ttl_ms.unwrap_or(0))),
            if lease.shared { ", shared" } else { "" }
        ),
    }
}
