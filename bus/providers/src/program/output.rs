//! Reads each program's answer, usage and reported error from its output and its files. Exit code 0 proves nothing.

use std::{fs::File, io::Read, path::Path};

use crewbus_harness::{Harness, Transcript, json::text};
use crewbus_protocol::value_to_text;
use serde_json::Value;

use super::{
    arguments::{ANSWER_FILE, REPORT_FILE},
    process::ProcessOutput,
};
use crate::{
    catalog::Format,
    limits::MAX_OUTPUT_BYTES,
    usage::{Layout, Usage},
};

/// One step of OpenCode's. None of its counts includes another.
const OPENCODE_STEP: Layout = Layout {
    input: &["/tokens/input", "/tokens/cache/read", "/tokens/cache/write"],
    output: &["/tokens/output", "/tokens/reasoning"],
    cache_read: &["/tokens/cache/read"],
    cache_write: &["/tokens/cache/write"],
    reasoning: &["/tokens/reasoning"],
    cost: &["/cost"],
    total: None,
};

const VIBE_REPORT: Layout = Layout {
    input: &["/usage/input_tokens"],
    output: &["/usage/output_tokens"],
    cache_read: &["/usage/cached_input_tokens"],
    cost: &["/cost_usd"],
    ..Layout::EMPTY
};

const HERMES_REPORT: Layout = Layout {
    input: &["/input_tokens", "/cache_read_tokens", "/cache_write_tokens"],
    output: &["/output_tokens"],
    cache_read: &["/cache_read_tokens"],
    cache_write: &["/cache_write_tokens"],
    reasoning: &["/reasoning_tokens"],
    cost: &["/estimated_cost_usd"],
    total: None,
};

const EVERY_CODE_TOTALS: Layout = Layout {
    input: &["/input_tokens"],
    output: &["/output_tokens"],
    cache_read: &["/cached_input_tokens"],
    reasoning: &["/reasoning_output_tokens"],
    ..Layout::EMPTY
};

pub struct ParsedOutput {
    /// It holds the answer and any reported error, even for a program that is not a harness.
    pub transcript: Transcript,
    pub usage: Usage,
}

impl ParsedOutput {
    fn new(answer: &str, error: Option<String>, usage: Usage) -> Self {
        let mut transcript = Transcript::default();
        transcript.result = answer.trim_end_matches(['\n', '\r']).to_owned();
        transcript.error = error;
        Self { transcript, usage }
    }
}

pub fn parse(format: Format, process: &ProcessOutput, exchange_directory: &Path) -> ParsedOutput {
    if let Some(harness) = format.harness() {
        return parse_harness(harness, process);
    }
    let stdout = &process.stdout;
    match format {
        Format::Opencode => parse_opencode(stdout),
        Format::MistralVibe => parse_vibe(stdout, &read_report(exchange_directory)),
        Format::Hermes => parse_hermes(stdout, &read_report(exchange_directory)),
        Format::EveryCode => parse_every_code(stdout, &read_file(&exchange_directory.join(ANSWER_FILE))),
        _ => ParsedOutput::new(stdout, None, Usage::default()),
    }
}

/// Recognises the last event of OpenCode's answer. The program sometimes stays alive after printing it.
pub fn is_opencode_final_line(line: &[u8]) -> bool {
    let Ok(event) = serde_json::from_slice::<Value>(line) else { return false };
    event["type"] == "step_finish" && event["part"]["reason"] == "stop"
}

/// It leaves the usage to `HarnessUsage`.
fn parse_harness(harness: Harness, process: &ProcessOutput) -> ParsedOutput {
    let mut transcript = harness.new_transcript();
    for line in process.stdout.lines().chain(process.stderr.lines()) {
        transcript.read_line(line);
    }
    if !transcript.is_finished() {
        // What the model said along the way is not an answer.
        transcript.result.clear();
    }
    ParsedOutput { transcript, usage: Usage::default() }
}

/// The answer is the text of the last step, and the usage is the sum of all the steps.
fn parse_opencode(stdout: &str) -> ParsedOutput {
    let mut answer = String::new();
    let mut error = None;
    let mut total_usage = Usage::default();
    for event in json_lines(stdout) {
        let part = &event["part"];
        match text(&event["type"]) {
            "step_start" => answer.clear(),
            "text" => answer += text(&part["text"]),
            "step_finish" => {
                total_usage.add_all(Usage::of(None, OPENCODE_STEP.read(part)));
                // It has recovered from any earlier error.
                if part["reason"] == "stop" {
                    error = None;
                }
            }
            "error" => error = Some(describe_opencode_error(&event["error"])),
            _ => {}
        }
    }
    ParsedOutput::new(&answer, error, total_usage)
}

/// Words the error with the phrases that a transcript's classification looks for.
fn describe_opencode_error(error: &Value) -> String {
    let data = &error["data"];
    let out_of_credits = (data["statusCode"] == 402).then_some("out of credits");
    let retry_after = data["responseHeaders"]["retry-after"].as_str().map(|seconds| format!("retry after {seconds}s"));
    join_values(&[&error["name"], &data["statusCode"], &data["message"], &out_of_credits.into(), &retry_after.into()])
}

fn parse_vibe(stdout: &str, report: &Value) -> ParsedOutput {
    let reported_error = &report["error"];
    let error =
        (!reported_error.is_null()).then(|| join_values(&[&reported_error["code"], &reported_error["message"]]));
    let usage = Usage::of(report["model"].as_str(), VIBE_REPORT.read(report));
    ParsedOutput::new(stdout, error, usage)
}

fn parse_hermes(stdout: &str, report: &Value) -> ParsedOutput {
    let has_failed = report["failed"] == true || report["completed"] == false;
    let error = has_failed.then(|| join_values(&[&report["failure"]]));
    let mut usage = Usage::of(report["model"].as_str(), HERMES_REPORT.read(report));
    // These are its side calls, such as for a title. The report does not say which model took them.
    let side_calls = HERMES_REPORT.read(&report["auxiliary"]).filter(|side_calls| !side_calls.is_empty());
    usage.add_all(Usage::of(Some("hermes-auxiliary"), side_calls));
    ParsedOutput::new(stdout, error, usage)
}

/// Its token counts are running totals, so only the last is used.
fn parse_every_code(stdout: &str, answer: &str) -> ParsedOutput {
    let mut newest_counts_first = json_lines(stdout).rev().filter(|event| event["msg"]["type"] == "token_count");
    let totals =
        newest_counts_first.find_map(|event| EVERY_CODE_TOTALS.read(&event["msg"]["info"]["total_token_usage"]));
    // It prints its settings before its first event.
    let model = json_lines(stdout).find_map(|line| line["model"].as_str().map(str::to_owned));
    ParsedOutput::new(answer, None, Usage::of(model.as_deref(), totals))
}

/// A report that is absent or malformed reads as null.
fn read_report(exchange_directory: &Path) -> Value {
    serde_json::from_str(&read_file(&exchange_directory.join(REPORT_FILE))).unwrap_or_default()
}

fn read_file(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        // A file that cannot be read counts as one that the program did not write, which is to say empty.
        _ = File::open(path).and_then(|file| file.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Lines that are not JSON are skipped.
fn json_lines(output: &str) -> impl DoubleEndedIterator<Item = Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok())
}

/// Joins the values that are not null, with spaces between them.
fn join_values(values: &[&Value]) -> String {
    let words: Vec<_> = values.iter().filter(|value| !value.is_null()).map(|value| value_to_text(value)).collect();
    words.join(" ")
}
