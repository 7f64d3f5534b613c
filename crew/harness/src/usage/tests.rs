//! Tests the reader on session files that are written here. The Python tests run it on the real harnesses' files.

use std::{fs, io::Write, os::unix::fs::symlink};

use crewbus_protocol::usage::TokenCounts;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const LONG_AGO: &str = "2020-01-01T00:00:00.000Z";
const SESSION: &str = "home/sessions/a.jsonl";

struct Run {
    root: TempDir,
    harness: Harness,
    reader: UsageReader,
}

impl Run {
    fn in_sandbox(harness: Harness) -> Self {
        Self::new(harness, |root| SessionFolder::Private { root: root.to_owned(), path: "home/sessions".into() })
    }

    fn new(harness: Harness, folder: impl Fn(&Path) -> SessionFolder) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("home/sessions")).unwrap();
        let mut reader = UsageReader::new(Path::new("/slot/tree"));
        reader.watch(harness, folder(root.path()));
        Self { root, harness, reader }
    }

    fn append(&self, file: &str, text: &str) {
        let mut file = fs::File::options().create(true).append(true).open(self.root.path().join(file)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn write(&self, file: &str, lines: &[Value]) {
        for line in lines {
            self.append(file, &format!("{line}\n"));
        }
    }

    fn print(&mut self, event: &Value) {
        let mut transcript = self.harness.new_transcript();
        transcript.read_line(&event.to_string());
        self.reader.add_printed(self.harness, transcript.take_usage_records());
    }

    /// Each new sample as `MODEL IN/OUT`, or as `MODEL $COST`.
    fn read(&mut self) -> Vec<String> {
        self.reader.read_files_to_end();
        let describe = |sample: Sample| {
            let model = sample.model.map(|model| model.to_string()).unwrap_or_default();
            let TokenCounts { tokens_in, tokens_out, .. } = sample.usage.tokens;
            match sample.usage.cost_usd {
                Some(cost) => format!("{model} ${cost}"),
                None => format!("{model} {tokens_in}/{tokens_out}"),
            }
        };
        self.reader.take_samples().into_iter().map(describe).collect()
    }

    fn finish(&mut self) -> Vec<String> {
        self.reader.read_files_to_end();
        self.reader.finish();
        self.read()
    }
}

fn claude_call(id: &str, tokens_in: u64, tokens_out: u64) -> Value {
    let usage = json!({ "input_tokens": tokens_in, "output_tokens": tokens_out });
    let message = json!({ "id": id, "model": "opus", "usage": usage, "stop_reason": "tool_use" });
    json!({ "type": "assistant", "timestamp": Utc::now(), "cwd": "/slot/tree", "message": message })
}

fn claude_totals(line_type: &str, model: &str, tokens_in: u64, tokens_out: u64, cost: f64) -> Value {
    let usage = json!({ "inputTokens": tokens_in, "outputTokens": tokens_out, "costUSD": cost, "costBasis": "list" });
    json!({ "type": line_type, "sessionId": "s", "modelUsage": { model: usage } })
}

fn with(mut line: Value, pointer: &str, value: impl Into<Value>) -> Value {
    *line.pointer_mut(pointer).unwrap() = value.into();
    line
}

#[test]
fn a_call_is_counted_once_when_it_is_complete_and_one_that_is_cut_short_counts_at_the_end() {
    let mut run = Run::in_sandbox(Harness::ClaudeCode);
    let begun = |id| with(claude_call(id, 100, 1), "/message/stop_reason", Value::Null);
    run.print(&begun("a"));
    assert!(run.read().is_empty());

    let line = claude_call("a", 100, 20).to_string();
    run.append(SESSION, &line[..30]);
    assert!(run.read().is_empty());
    run.append(SESSION, &format!("{}\n{line}\n", &line[30..]));
    assert_eq!(run.read(), ["opus 100/20"]);

    run.print(&begun("b"));
    assert_eq!(run.finish(), ["opus 100/1"]);
}

#[test]
fn totals_add_only_the_side_calls_even_if_they_name_the_model_differently() {
    let mut run = Run::in_sandbox(Harness::ClaudeCode);
    run.write(SESSION, &[claude_call("a", 100, 20), claude_totals("cost-state", "opus-alias", 130, 25, 1.0)]);
    run.print(&claude_totals("result", "opus-alias", 130, 25, 1.0));
    assert_eq!(run.finish(), ["opus 100/20", "opus-alias 30/5"]);
}

#[test]
fn a_resumed_session_adds_only_the_calls_and_the_cost_of_this_run() {
    let mut run = Run::in_sandbox(Harness::ClaudeCode);
    let earlier_call = with(claude_call("a", 100, 20), "/timestamp", LONG_AGO);
    run.write(SESSION, &[earlier_call, claude_totals("cost-state", "opus", 150, 30, 1.0)]);
    run.write(SESSION, &[claude_call("b", 200, 40), claude_totals("cost-state", "opus", 357, 73, 3.5)]);
    run.print(&claude_totals("result", "opus", 357, 73, 3.5));
    assert_eq!(run.finish(), ["opus 200/40", "opus 7/3", "opus $2.5"]);
}

#[test]
fn in_the_user_s_home_a_session_from_another_directory_is_not_counted() {
    let mut run = Run::new(Harness::ClaudeCode, |root| SessionFolder::Shared(root.join("home/sessions")));
    run.write(SESSION, &[claude_call("a", 100, 20)]);
    run.write("home/sessions/b.jsonl", &[with(claude_call("b", 7, 7), "/cwd", "/slot/tree-2")]);
    assert_eq!(run.finish(), ["opus 100/20"]);
}

#[test]
fn links_fifos_and_endless_lines_are_passed_over() {
    let mut run = Run::in_sandbox(Harness::ClaudeCode);
    let root = run.root.path().to_owned();
    fs::create_dir(root.join("outside")).unwrap();
    run.write("outside/a.jsonl", &[claude_call("outside", 7, 7)]);
    symlink(root.join("outside"), root.join("home/sessions/folder")).unwrap();
    symlink(root.join("outside/a.jsonl"), root.join("home/sessions/link.jsonl")).unwrap();
    nix::unistd::mkfifo(&root.join("home/sessions/fifo.jsonl"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    run.append(SESSION, &("x".repeat(20 << 20) + "\n"));
    run.write(SESSION, &[claude_call("a", 100, 20)]);
    assert_eq!(run.read(), ["opus 100/20"]);
    assert!(run.reader.problems().is_empty());

    // The folder of a file that is being read becomes a link.
    fs::remove_dir_all(root.join("home/sessions")).unwrap();
    symlink(root.join("outside"), root.join("home/sessions")).unwrap();
    assert!(run.finish().is_empty());
    assert_eq!(run.reader.problems().len(), 1);
}

#[test]
fn an_older_codex_is_counted_by_its_token_counts_and_a_local_model_is_marked() {
    let mut run = Run::in_sandbox(Harness::Codex);
    let token_count = |total: u64| {
        let last = json!({ "input_tokens": 100, "output_tokens": 20 });
        let info = json!({ "total_token_usage": { "total_tokens": total }, "last_token_usage": last });
        json!({ "type": "event_msg", "timestamp": Utc::now(), "payload": { "type": "token_count", "info": info } })
    };
    let start = json!({ "type": "session_meta", "payload": { "cwd": "/slot/tree", "model_provider": "ollama" } });
    let turn = json!({ "type": "turn_context", "payload": { "model": "gpt-oss" } });
    run.write(SESSION, &[start, turn, token_count(120), token_count(120)]);
    assert_eq!(run.read(), ["gpt-oss 100/20"]);

    run.write(SESSION, &[token_count(240)]);
    run.reader.read_files_to_end();
    assert!(matches!(run.reader.take_samples()[..], [Sample { local: true, .. }]));
}
