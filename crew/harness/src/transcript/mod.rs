//! Reads a harness's output: its result, what it used, and what stood in its way.

mod obstacle;
mod reset;
#[cfg(test)]
mod tests;

use crewbus_protocol::{Label, Timestamp, line, shorten};
use serde::Serialize;
use serde_json::Value;

pub use self::obstacle::Obstacle;
use crate::Permission;

/// How much of a tool's call or result is shown.
const SHOWN_CHARS: usize = 200;
/// Further denials are dropped.
const MAX_DENIALS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    /// Cached ones included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Only Claude Code gives one, as an estimate.
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost_usd = [self.cost_usd, other.cost_usd].into_iter().flatten().reduce(|sum, cost| sum + cost);
    }

    /// From the named fields of an object.
    pub(crate) fn of(counts: &Value, inputs: &[&str], output: &str) -> Self {
        let count = |field: &str| counts[field].as_u64().unwrap_or(0);
        let input_tokens = inputs.iter().map(|field| count(field)).fold(0, u64::saturating_add);
        Self { input_tokens, output_tokens: count(output), cost_usd: None }
    }
}

/// Reads one harness's output into a transcript. Both methods give what a person wants to read of it.
pub(crate) trait Parser: Send + Sync {
    fn event(&mut self, event: &Value, transcript: &mut Transcript) -> Option<String>;

    /// A line that is not JSON.
    fn remark(&mut self, line: &str, _transcript: &mut Transcript) -> Option<String> {
        Some(line.to_owned())
    }
}

/// The default is that of a program whose output is not understood.
#[derive(Default)]
pub struct Transcript {
    /// The model's last words.
    pub result: String,
    /// The harness's own error, unless it has since recovered.
    pub error: Option<String>,
    pub usage: Usage,
    /// The one that the harness says it has started with.
    pub model: Option<Label>,
    pub(crate) is_finished: bool,
    /// When a rate limit ends, if the harness gives that as a number.
    pub(crate) resets_at: Option<Timestamp>,
    /// The vendor's answer to the last request, if it failed and the error's text may not say how.
    pub(crate) http_status: Option<u16>,
    /// It was told to ask for no permission, so no permission would cure a denial.
    pub(crate) has_all_permissions: bool,
    denials: Vec<Permission>,
    last_remark: String,
    parser: Option<Box<dyn Parser>>,
}

impl Transcript {
    pub(crate) fn new(parser: Box<dyn Parser>) -> Self {
        Self { parser: Some(parser), ..Self::default() }
    }

    /// Takes in a line of either output, and gives what a person wants to read of it. A line that only shows that the
    /// harness is alive gives `None`.
    pub fn read(&mut self, line: &str) -> Option<String> {
        let line = line.trim_end();
        if line.is_empty() {
            return None;
        }
        let Some(mut parser) = self.parser.take() else { return Some(line.to_owned()) };
        let shown = match serde_json::from_str::<Value>(line) {
            Ok(event) if event.is_object() => {
                self.model = self.model.take().or_else(|| event["model"].as_str()?.parse().ok());
                parser.event(&event, self)
            }
            _ => parser.remark(line, self).inspect(|remark| self.last_remark.clone_from(remark)),
        };
        self.parser = Some(parser);
        shown.filter(|shown| !shown.is_empty())
    }

    /// Whether it has printed its final result, so that a process that lingers may be ended.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// What kept the run from finishing its work, if anything did. `has_succeeded` is whether it exited with 0.
    ///
    /// Only the harness's own error is read for a cause, never what the model or a tool said. A harness that fails
    /// before its first event has only its last line of text.
    pub fn obstacle(&self, has_succeeded: bool) -> Option<Obstacle> {
        let denied =
            (!self.denials.is_empty() && !self.has_all_permissions).then(|| Obstacle::Denied(self.denials.clone()));
        if has_succeeded && self.is_finished && self.error.is_none() {
            return denied;
        }
        if self.resets_at.is_some() {
            return Some(Obstacle::RateLimit { until: self.resets_at });
        }
        let error = self.error.as_ref().unwrap_or(&self.last_remark);
        let cause = Obstacle::of_error(error, self.http_status, &chrono::Local::now());
        Some(cause.or(denied).unwrap_or(Obstacle::Failure))
    }

    pub(crate) fn deny(&mut self, permissions: Vec<Permission>) {
        for permission in permissions {
            if self.denials.len() < MAX_DENIALS && !self.denials.contains(&permission) {
                self.denials.push(permission);
            }
        }
    }
}

fn excerpt(text: &str) -> String {
    shorten(line(text).trim(), SHOWN_CHARS)
}

/// A line for the log, such as `→ Bash npm test`.
pub(crate) fn describe_call(tool: &str, input: &Value) -> String {
    let subject =
        ["command", "file_path", "pattern", "url", "query"].into_iter().find_map(|field| input[field].as_str());
    format!("→ {}", excerpt(&format!("{tool} {}", subject.unwrap_or_default())))
}

/// A line for the log, such as `← failed: no such file`.
pub(crate) fn describe_result(has_failed: bool, output: &str) -> String {
    let outcome = if has_failed { "failed" } else { "ok" };
    match excerpt(output) {
        output if output.is_empty() => format!("← {outcome}"),
        output => format!("← {outcome}: {output}"),
    }
}
