//! Reads a harness's output, to learn its result, what it used, and what stopped it.

mod describe;
mod obstacle;
mod reset_time;

use crewbus_protocol::{Label, Timestamp};
use serde_json::Value;
use uuid::Uuid;

pub use self::{
    describe::{ToolStatus, describe_call, describe_result},
    obstacle::Obstacle,
};
use crate::{permissions::Permission, usage_record::UsageRecord};

/// Further denials are dropped.
const MAX_DENIALS: usize = 10;

/// Understands one harness's output. Each method records what it learns in `transcript`, and returns the text for the
/// task's log, if there is any.
pub trait OutputParser: Send + Sync {
    /// Reads a line that is a JSON object.
    fn read_event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String>;

    /// Reads any other line.
    fn read_text(&mut self, line: &str, _transcript: &mut Transcript) -> Option<String> {
        Some(line.to_owned())
    }
}

/// What is known so far about one run of a harness. The default has no parser, and suits a program whose output we do
/// not understand.
#[derive(Default)]
pub struct Transcript {
    /// The model's last message.
    pub result: String,
    /// The harness's own error, unless it has since recovered.
    pub error: Option<String>,
    /// The first model that the harness names.
    pub model: Option<Label>,
    /// The id by which the harness can resume this session.
    pub session_id: Option<Uuid>,
    pub(crate) is_finished: bool,
    /// When a rate limit ends, if the harness gives that as a number.
    pub(crate) rate_limit_resets_at: Option<Timestamp>,
    /// The HTTP status of the last request to the vendor, if it failed. The error's text may not include it.
    pub(crate) http_status: Option<u16>,
    /// Whether the harness was told to ask for no permission. If so, granting one would not prevent a denial.
    pub(crate) has_all_permissions: bool,
    /// What it has said about its usage, unless that has been taken.
    pub(crate) usage_records: Vec<UsageRecord>,
    /// The permissions that refused tool calls would have needed.
    denials: Vec<Permission>,
    /// The last logged line that was not JSON.
    last_text_line: String,
    parser: Option<Box<dyn OutputParser>>,
}

impl Transcript {
    pub(crate) fn new(parser: Box<dyn OutputParser>) -> Self {
        Self { parser: Some(parser), ..Self::default() }
    }

    /// Reads a line of standard output or standard error, and returns the text for the task's log. A line that only
    /// shows that the harness is alive gives `None`.
    pub fn read_line(&mut self, line: &str) -> Option<String> {
        let line = line.trim_end();
        if line.is_empty() {
            return None;
        }

        // The parser is taken out for the call, so that it can borrow the rest of the transcript.
        let Some(mut parser) = self.parser.take() else { return Some(line.to_owned()) };
        let log_text = self.read_with(parser.as_mut(), line);
        self.parser = Some(parser);
        log_text.filter(|text| !text.is_empty())
    }

    fn read_with(&mut self, parser: &mut dyn OutputParser, line: &str) -> Option<String> {
        if let Ok(event) = serde_json::from_str::<Value>(line)
            && event.is_object()
        {
            if self.model.is_none() {
                self.model = event["model"].as_str().and_then(|name| name.parse().ok());
            }
            if self.session_id.is_none() && event["type"] != "result" {
                let id = event["session_id"].as_str().or(event["thread_id"].as_str());
                self.session_id = id.and_then(|id| id.parse().ok());
            }
            return parser.read_event(&event, self);
        }

        let log_text = parser.read_text(line, self)?;
        self.last_text_line.clone_from(&log_text);
        Some(log_text)
    }

    /// What the lines since the last call have said about usage, for a [`UsageReader`](crate::UsageReader).
    pub fn take_usage_records(&mut self) -> Vec<UsageRecord> {
        std::mem::take(&mut self.usage_records)
    }

    /// Whether the harness has printed its final result. If its process lingers after that, it may be ended.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// What kept the run from finishing its work, if anything did. `has_succeeded` is whether it exited with 0.
    ///
    /// The cause is taken only from the harness's own error, and never from what the model or a tool said. For a
    /// harness that failed before its first event, the last line of text counts as its error.
    pub fn obstacle(&self, has_succeeded: bool) -> Option<Obstacle> {
        if has_succeeded && self.is_finished && self.error.is_none() {
            return self.denial_obstacle();
        }
        if self.rate_limit_resets_at.is_some() {
            return Some(Obstacle::RateLimit { until: self.rate_limit_resets_at });
        }

        let error = self.error.as_ref().unwrap_or(&self.last_text_line);
        let cause = Obstacle::from_error(error, self.http_status, &chrono::Local::now());
        Some(cause.or_else(|| self.denial_obstacle()).unwrap_or(Obstacle::Failure))
    }

    fn denial_obstacle(&self) -> Option<Obstacle> {
        if self.denials.is_empty() || self.has_all_permissions {
            return None;
        }
        Some(Obstacle::Denied(self.denials.clone()))
    }

    /// Records that a tool call was refused for lack of these permissions.
    pub(crate) fn record_denial(&mut self, permissions: Vec<Permission>) {
        for permission in permissions {
            if self.denials.len() < MAX_DENIALS && !self.denials.contains(&permission) {
                self.denials.push(permission);
            }
        }
    }
}
