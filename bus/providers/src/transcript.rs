//! Reads a harness's JSON lines: its result, what it used, and what stood in its way.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, PipeWriter, Read, Write},
    sync::{Arc, Mutex},
};

use crewbus_protocol::{Timestamp, limits::MIB, line, shorten};
use serde::Serialize;
use serde_json::Value;
use tokio::process::Command;

use crate::reset;

/// A longer line, which would be a tool's result, is passed on in pieces as text.
const LINE_BYTES: u64 = 16 * MIB as u64;
const SHOWN_CHARS: usize = 200;
const KEPT_DENIALS: usize = 10;
/// Our hooks' denials begin so. They are no matter of permissions.
const OURS: &str = "crewbus: ";
const NO_LOGIN: [&str; 12] = [
    "401",
    "authentication",
    "/login",
    "login expired",
    "not logged in",
    "sign in again",
    "invalid api key",
    "api key not valid",
    "oauth token",
    "could not be refreshed",
    "manual authorization",
    "auth method in",
];
const NO_CREDIT: [&str; 6] =
    ["credit balance", "out of credits", "usage credits", "spend cap", "spend limit", "insufficient_quota"];
const LIMITED: [&str; 9] =
    ["429", "rate limit", "rate_limit", "usage limit", "hit your", "quota", "exhausted", "at capacity", "overloaded"];

/// Whose JSON lines they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    ClaudeCode,
    Codex,
    Gemini,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    /// Cached ones included.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// Only Claude Code gives one, as an estimate.
    pub cost_usd: Option<f64>,
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    RateLimit {
        until: Option<Timestamp>,
    },
    /// Only a person can help. It holds ASP's health, and what is wrong.
    Account(&'static str, &'static str),
    Denied(Vec<String>),
    /// Any other error that ended the run.
    Failure,
}

#[derive(Default)]
pub struct Transcript {
    /// The model's last words.
    pub result: String,
    pub error: Option<String>,
    pub usage: Usage,
    /// The one that the harness says it has started with.
    pub model: Option<crewbus_protocol::Label>,
    resets_at: Option<Timestamp>,
    denials: Vec<String>,
    /// The ids of the tool calls that a hook stopped.
    hooked: BTreeSet<String>,
    last_call: String,
    last_remark: String,
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn call(tool: &Value, input: &Value) -> String {
    let subject = [&input["command"], &input["file_path"]].into_iter().find_map(Value::as_str).unwrap_or_default();
    shorten(line(format!("{} {subject}", text(tool))).trim(), SHOWN_CHARS)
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

    fn of(counts: &Value, inputs: &[&str], output: &str) -> Self {
        let count = |field: &str| counts[field].as_u64().unwrap_or(0);
        let input_tokens = inputs.iter().map(|field| count(field)).fold(0, u64::saturating_add);
        Self { input_tokens, output_tokens: count(output), cost_usd: None }
    }
}

impl Transcript {
    fn deny(&mut self, what: String) {
        self.denials.extend((self.denials.len() < KEPT_DENIALS && !self.denials.contains(&what)).then_some(what));
    }

    fn claude(&mut self, event: &Value) -> Option<String> {
        let content = items(&event["message"]["content"]);
        match text(&event["type"]) {
            "assistant" => {
                let said = |part: &Value| match text(&part["type"]) {
                    "tool_use" => Some(format!("→ {}", call(&part["name"], &part["input"]))),
                    _ => part["text"].as_str().map(str::to_owned),
                };
                return content.filter_map(said).reduce(|all, next| format!("{all}\n{next}"));
            }
            "user" => {
                let by_hook = items(&event["tool_result_meta"]).any(|meta| meta["refused_by"] == "hook");
                let stopped = content
                    .filter(|part| part["is_error"] == true && (by_hook || text(&part["content"]).contains(OURS)));
                self.hooked.extend(stopped.map(|part| text(&part["tool_use_id"]).to_owned()));
            }
            "rate_limit_event" if event["rate_limit_info"]["status"] == "rejected" => {
                self.resets_at =
                    event["rate_limit_info"]["resetsAt"].as_i64().and_then(|at| Timestamp::from_timestamp(at, 0));
            }
            // Its figures are running totals, and those by model include subagents.
            "result" => {
                self.usage = Usage { cost_usd: event["total_cost_usd"].as_f64(), ..Usage::default() };
                for model in event["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
                    self.usage.add(Usage::of(
                        model,
                        &["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"],
                        "outputTokens",
                    ));
                }
                self.result =
                    items(&event["errors"]).fold(text(&event["result"]).to_owned(), |all, error| all + text(error));
                let status =
                    event["api_error_status"].as_u64().map(|status| format!(" (HTTP {status})")).unwrap_or_default();
                let has_failed = event["is_error"] == true || text(&event["subtype"]).starts_with("error");
                let what = if self.result.is_empty() { text(&event["subtype"]) } else { &self.result };
                self.error = has_failed.then(|| format!("{what}{status}"));
                for denial in items(&event["permission_denials"]) {
                    if !self.hooked.contains(text(&denial["tool_use_id"])) {
                        self.deny(call(&denial["tool_name"], &denial["tool_input"]));
                    }
                }
            }
            _ => {}
        }
        None
    }

    fn codex(&mut self, event: &Value) -> Option<String> {
        let item = &event["item"];
        match (text(&event["type"]), text(&item["type"])) {
            ("item.completed", "agent_message") => {
                self.result = text(&item["text"]).to_owned();
                return Some(self.result.clone());
            }
            ("item.completed", kind @ ("command_execution" | "mcp_tool_call" | "file_change")) => {
                let paths = items(&item["changes"]).map(|change| text(&change["path"])).collect::<Vec<_>>().join(" ");
                let what = format!("{}{paths}", call(&item["tool"], item));
                let needs_approval = text(&item["error"]["message"]).contains("approval");
                if item["status"] == "declined" || needs_approval {
                    self.deny(what.clone());
                }
                return Some(format!("→ {kind} {what}"));
            }
            ("turn.completed", _) => {
                (self.usage, self.error) = (Usage::of(&event["usage"], &["input_tokens"], "output_tokens"), None)
            }
            ("turn.failed" | "error", _) => {
                self.error = Some(format!("{}{}", text(&event["error"]["message"]), text(&event["message"])));
                return self.error.clone();
            }
            _ => {}
        }
        None
    }

    fn gemini(&mut self, event: &Value) -> Option<String> {
        match text(&event["type"]) {
            "message" if event["role"] == "assistant" && self.result.len() < MIB => {
                self.result += text(&event["content"])
            }
            "tool_use" => {
                self.last_call = call(&event["tool_name"], &event["parameters"]);
                return Some(format!("{}\n→ {}", std::mem::take(&mut self.result), self.last_call).trim().to_owned());
            }
            "tool_result" if text(&event["error"]["message"]).contains("denied by policy") => {
                self.deny(self.last_call.clone())
            }
            "result" => {
                self.usage = Usage::of(&event["stats"], &["input_tokens"], "output_tokens");
                self.error = (event["status"] == "error").then(|| text(&event["error"]["message"]).to_owned());
                return Some(self.error.clone().unwrap_or(self.result.clone()));
            }
            _ => {}
        }
        None
    }

    /// Takes in a line of either output, and gives what a person would want to read of it.
    pub(crate) fn read(&mut self, harness: Dialect, raw: &str) -> Option<String> {
        let Some(event) = serde_json::from_str::<Value>(raw).ok().filter(Value::is_object) else {
            if let Some((_, what)) = raw.split_once("error=patch rejected: ") {
                self.deny(format!("apply_patch: {}", shorten(what, SHOWN_CHARS)));
            }
            self.last_remark = if raw.is_empty() { std::mem::take(&mut self.last_remark) } else { raw.to_owned() };
            return Some(raw.to_owned());
        };
        self.model = self.model.take().or_else(|| event["model"].as_str()?.parse().ok());
        match harness {
            Dialect::ClaudeCode => self.claude(&event),
            Dialect::Codex => self.codex(&event),
            Dialect::Gemini => self.gemini(&event),
        }
    }

    /// Only the harness's own error is read for a cause, and never what the model or a tool said. One that fails before
    /// its first event has only a remark.
    pub fn obstacle(&self, has_succeeded: bool) -> Option<Obstacle> {
        let Some(error) = self.error.as_ref().or((!has_succeeded).then_some(&self.last_remark)) else {
            return (!self.denials.is_empty()).then(|| Obstacle::Denied(self.denials.clone()));
        };
        let error = error.to_lowercase();
        let words: Vec<_> = error.split(|c: char| !c.is_alphanumeric()).collect();
        let says = |phrases: &[&str]| {
            phrases.iter().any(|phrase| {
                if phrase.parse::<u16>().is_ok() { words.contains(phrase) } else { error.contains(phrase) }
            })
        };
        Some(match self.resets_at.or_else(|| reset::find(&error, &chrono::Local::now())) {
            until @ Some(_) if self.resets_at.is_some() || says(&LIMITED) => Obstacle::RateLimit { until },
            _ if says(&NO_CREDIT) => Obstacle::Account("quota-exhausted", "its account has no credit left"),
            _ if says(&NO_LOGIN) => Obstacle::Account("auth-error", "its login has expired, or its key is wrong"),
            _ if says(&LIMITED) => Obstacle::RateLimit { until: None },
            _ if !self.denials.is_empty() => Obstacle::Denied(self.denials.clone()),
            _ => Obstacle::Failure,
        })
    }

    /// Takes both of the command's outputs, and writes their readable form to `log`. The transcript is whole once the
    /// log has been closed.
    pub fn attach(harness: Dialect, command: &mut Command, log: PipeWriter) -> std::io::Result<Arc<Mutex<Self>>> {
        let (transcript, (output, output_end), (remarks, remarks_end)) =
            (Arc::<Mutex<Self>>::default(), std::io::pipe()?, std::io::pipe()?);
        command.stdout(output_end).stderr(remarks_end);
        for (pipe, mut log) in [(output, log.try_clone()?), (remarks, log)] {
            let (transcript, mut pipe, mut bytes) = (transcript.clone(), BufReader::new(pipe), Vec::new());
            std::thread::spawn(move || {
                while let Ok(1..) = pipe.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes) {
                    let shown = transcript
                        .lock()
                        .expect("no holder panics")
                        .read(harness, String::from_utf8_lossy(&bytes).trim_end());
                    _ = shown.map(|shown| log.write_all((shown + "\n").as_bytes()));
                    bytes.clear();
                }
            });
        }
        Ok(transcript)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(harness: Dialect, name: &str) -> Transcript {
        let folder = ["claude-code", "codex", "gemini"][harness as usize];
        let (mut transcript, directory) =
            (Transcript::default(), format!("{}/../../tests/samples/harnesses", env!("CARGO_MANIFEST_DIR")));
        let read = |extension| std::fs::read_to_string(format!("{directory}/{}/{name}.{extension}", folder));
        (read("jsonl").unwrap() + &read("stderr").unwrap_or_default())
            .lines()
            .for_each(|line| _ = transcript.read(harness, line));
        transcript
    }

    #[test]
    fn each_real_harness_s_result_usage_and_obstacles_are_read() {
        for harness in [Dialect::ClaudeCode, Dialect::Codex, Dialect::Gemini] {
            let success = recorded(harness, "success");
            assert_eq!((success.obstacle(true), success.result.as_str()), (None, "Done."), "{harness:?}");
            assert_eq!((success.usage.input_tokens, success.usage.output_tokens), (560, 80), "{harness:?}");
            assert_eq!(success.usage.cost_usd.is_some(), harness == Dialect::ClaudeCode);
            assert_eq!(recorded(harness, "hook-denied").obstacle(true), None, "{harness:?}");
            assert!(matches!(recorded(harness, "denied").obstacle(true), Some(Obstacle::Denied(_))), "{harness:?}");
            let (limit, login) =
                (recorded(harness, "rate-limit").obstacle(false), recorded(harness, "expired-login").obstacle(false));
            assert!(matches!(limit, Some(Obstacle::RateLimit { until: Some(_) })), "{harness:?}: {limit:?}");
            assert!(matches!(login, Some(Obstacle::Account("auth-error", _))), "{harness:?}: {login:?}");
        }
        assert_eq!(
            recorded(Dialect::ClaudeCode, "rate-limit-api-key").obstacle(false),
            Some(Obstacle::RateLimit { until: None })
        );
    }

    #[test]
    fn what_the_model_says_about_limits_is_no_limit() {
        let mut transcript = Transcript::default();
        transcript.read(
            Dialect::ClaudeCode,
            r#"{"type":"result","subtype":"success","result":"Fixed the 429 rate limit and /login."}"#,
        );
        assert_eq!((transcript.obstacle(true), transcript.obstacle(false)), (None, Some(Obstacle::Failure)));
    }
}
