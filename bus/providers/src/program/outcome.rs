//! Reads what each program leaves: its answer, its usage and its own error. Exit code 0 proves nothing.

use std::{fs::File, io::Read, path::Path};

use crewbus_harness::{Harness, Transcript, json::text};
use crewbus_protocol::usage::Used;
use serde_json::Value;

use super::{
    arguments::{ANSWER_FILE, REPORT_FILE},
    run::Ran,
};
use crate::{OUTPUT_BYTES, catalog::Format, usage};

#[derive(Default)]
pub struct Outcome {
    pub transcript: Transcript,
    pub usage: Option<Used>,
}

/// One that is absent reads as empty.
fn file(path: &Path) -> String {
    let mut bytes = Vec::new();
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(OUTPUT_BYTES as u64).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn events(output: &str) -> impl DoubleEndedIterator<Item = Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok())
}

fn words(parts: &[&Value]) -> String {
    Vec::from_iter(parts.iter().filter(|part| !part.is_null()).map(|part| crewbus_protocol::plain(part))).join(" ")
}

/// It sometimes stays alive after this line.
pub fn ends_opencode(line: &[u8]) -> bool {
    serde_json::from_slice::<Value>(line)
        .is_ok_and(|event| event["type"] == "step_finish" && event["part"]["reason"] == "stop")
}

impl Outcome {
    fn plain(answer: &str, error: Option<String>, usage: Option<Used>) -> Self {
        let mut transcript = Transcript::default();
        (transcript.result, transcript.error) = (answer.trim_end_matches(['\n', '\r']).to_owned(), error);
        Self { transcript, usage }
    }

    fn harness(harness: Harness, ran: &Ran) -> Self {
        let mut transcript = harness.transcript();
        for line in ran.output.lines().chain(ran.remarks.lines()) {
            transcript.read(line);
        }
        if !transcript.is_finished() {
            // What it said on the way is no answer.
            transcript.result.clear();
        }
        let used = transcript.usage;
        let usage = usage::bounded(used.input_tokens, used.output_tokens, used.cost_usd);
        Self { transcript, usage: Some(usage).filter(|usage| !usage.is_nothing()) }
    }

    /// The answer is the text of the last step.
    fn opencode(output: &str) -> Self {
        let (mut answer, mut error, mut used) = (String::new(), None, None);
        for event in events(output) {
            let (part, data) = (&event["part"], &event["error"]["data"]);
            match text(&event["type"]) {
                "step_start" => answer.clear(),
                "text" => answer += text(&part["text"]),
                "step_finish" => {
                    let (inputs, outputs) = (["/input", "/cache/read", "/cache/write"], ["/output", "/reasoning"]);
                    used = usage::sum(used, usage::read(&part["tokens"], &inputs, &outputs, &part["cost"]));
                    error = error.filter(|_| part["reason"] != "stop");
                }
                "error" => {
                    let wait =
                        data["responseHeaders"]["retry-after"].as_str().map(|wait| format!("retry after {wait}s"));
                    let credit = (data["statusCode"] == 402).then_some("out of credits");
                    let name = &event["error"]["name"];
                    error = Some(words(&[name, &data["statusCode"], &data["message"], &credit.into(), &wait.into()]));
                }
                _ => {}
            }
        }
        Self::plain(&answer, error, used)
    }
}

pub fn read(format: Format, ran: &Ran, files: &Path) -> Outcome {
    let report: Value = serde_json::from_str(&file(&files.join(REPORT_FILE))).unwrap_or_default();
    match format {
        Format::ClaudeCode => Outcome::harness(Harness::ClaudeCode, ran),
        Format::CodexCli => Outcome::harness(Harness::Codex, ran),
        Format::Gemini => Outcome::harness(Harness::Gemini, ran),
        Format::Opencode => Outcome::opencode(&ran.output),
        Format::MistralVibe => {
            let error =
                (!report["error"].is_null()).then(|| words(&[&report["error"]["code"], &report["error"]["message"]]));
            let usage = usage::read(&report["usage"], &["/input_tokens"], &["/output_tokens"], &report["cost_usd"]);
            Outcome::plain(&ran.output, error, usage)
        }
        Format::Hermes => {
            let error =
                (report["failed"] == true || report["completed"] == false).then(|| words(&[&report["failure"]]));
            let inputs = ["/input_tokens", "/cache_read_tokens", "/cache_write_tokens"];
            let usage = usage::read(&report, &inputs, &["/output_tokens"], &report["estimated_cost_usd"]);
            Outcome::plain(&ran.output, error, usage)
        }
        // Its counts are running totals.
        Format::EveryCode => {
            let usage =
                events(&ran.output).rev().filter(|event| event["msg"]["type"] == "token_count").find_map(|event| {
                    let counts = &event["msg"]["info"]["total_token_usage"];
                    usage::read(counts, &["/input_tokens"], &["/output_tokens"], &Value::Null)
                });
            Outcome::plain(&file(&files.join(ANSWER_FILE)), None, usage)
        }
        _ => Outcome::plain(&ran.output, None, None),
    }
}
