//! The lines of a log that have been written, and that nobody has stored yet.

use std::sync::{Arc, Mutex, MutexGuard};

use crewbus_protocol::{
    limits::{MAX_ARTIFACT_PAGE_BYTES, MAX_ARTIFACT_PAGES},
    secret::{self, KeyRedactor},
};

/// No log can store more than this, so the rest is dropped at once.
const MAX_LOG_BYTES: usize = MAX_ARTIFACT_PAGES * MAX_ARTIFACT_PAGE_BYTES;

/// Clones share the lines.
#[derive(Clone, Default)]
pub struct LogBuffer(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    waiting: String,
    total_bytes: usize,
    keys: KeyRedactor,
}

impl LogBuffer {
    /// Adds whole lines, each with the time before it, and without what looks like a credential.
    pub fn push(&self, lines: &str) {
        let mut contents = self.lock();
        if contents.total_bytes > MAX_LOG_BYTES {
            return;
        }
        let now = chrono::Utc::now().format("%FT%TZ").to_string();
        let without_keys = contents.keys.redact(lines);
        let text: String = secret::redact(&without_keys).lines().map(|line| format!("{now} {line}\n")).collect();
        contents.total_bytes += text.len();
        contents.waiting += &text;
    }

    /// Removes the lines that have come since the last call.
    pub fn take(&self) -> String {
        std::mem::take(&mut self.lock().waiting)
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("no holder panics")
    }
}
