//! Tests of the providers that are programs, with shell scripts in their place.

use std::{
    io::{self, Read},
    path::Path,
    time::Duration,
};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::json;

use super::*;

/// The start of every script. It saves the arguments and the input beside itself, and sets `$out` to the file or
/// directory that it was told to write to.
const SCRIPT_PRELUDE: &str = r#"here=$(dirname "$0"); printf '%s\n' "$*" >"$here/arguments"; cat >"$here/input"
for word; do case $before in --usage-file|--output-*dir|--output-last-message) out=$word;; esac; before=$word; done
"#;
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/harnesses");

/// Makes the provider `name` run `script`.
pub(super) fn mock_program(name: &str, script: &str) -> Fixture {
    let path = std::env::var("PATH").unwrap();
    let fixture = Fixture::new("", &[("PATH", &path), ("CREWBUS_TOKEN", "ours"), ("X_KEY", KEY), ("SAMPLES", SAMPLES)]);
    let file = fixture.directory.path().join("stand-in.sh");
    let extra_settings = "auto_approve = true\nparameters.repo = 'ana/shop'";
    fixture.write("providers.toml", &format!("[{name}]\ncommand = ['sh', '{}']\n{extra_settings}", file.display()));
    fixture.write("stand-in.sh", &format!("{SCRIPT_PRELUDE}{script}"));
    fixture
}

pub(super) fn echo(line: Value) -> String {
    format!("echo '{line}'\n")
}

#[tokio::test]
async fn the_recorded_runs_of_real_harnesses_are_read() {
    for (name, folder, flags) in [
        (
            "claude-code",
            "claude-code",
            "-p --output-format stream-json --verbose --permission-mode dontAsk --include-partial-messages --model m",
        ),
        (
            "codex-cli",
            "codex",
            "exec --json --sandbox read-only --skip-git-repo-check \
             -c features.shell_tool=false -c features.view_image=false --model m -",
        ),
        ("gemini", "gemini", "--output-format stream-json --model m"),
    ] {
        for (sample, expected) in [
            ("success", "Done. 560/80"),
            ("rate-limit", "RateLimited"),
            ("expired-login", "Unauthenticated"),
            ("out-of-credit", "OutOfQuota"),
            ("server-error", "Unreachable"),
            ("unknown-model", "Missing"),
            ("context-overflow", "Failed"),
        ] {
            let script =
                format!("cd \"$SAMPLES/{folder}\"; cat {sample}.jsonl; cat {sample}.stderr >&2 2>/dev/null; true");
            let fixture = mock_program(name, &script);
            let result = fixture.ask(&format!("{name}:m")).await;
            assert!(summarize(&result).starts_with(expected), "{name} {sample}: {result:?}");
            assert_eq!(fixture.read("arguments").trim(), flags);
            assert_eq!(fixture.read("input"), "Hi");
            assert_eq!(result.is_err_and(|failure| failure.retry_at.is_some()), sample == "rate-limit");
        }
    }
}

#[tokio::test]
async fn the_answers_usage_and_errors_of_other_programs_are_read() {
    let step = |text: &str, reason: &str| {
        let tokens = json!({ "input": 4, "output": 1, "reasoning": 1, "cache": { "read": 2, "write": 0 } });
        echo(json!({ "type": "step_start" }))
            + &echo(json!({ "type": "text", "part": { "text": text } }))
            + &echo(json!({ "type": "step_finish", "part": { "reason": reason, "cost": 0.25, "tokens": tokens } }))
    };
    let api_error = |status| echo(json!({ "type": "error", "error": { "data": { "statusCode": status } } }));
    let report = |body: Value, file: &str| format!("echo Paris; echo '{body}' >\"$out{file}\"\n");
    let counts = json!({ "input_tokens": 12, "output_tokens": 3 });
    let token_event = |info: Value| echo(json!({ "msg": { "type": "token_count", "info": info } }));
    let token_events = token_event(json!({ "total_token_usage": { "input_tokens": 1 } }))
        + &token_event(json!({ "total_token_usage": counts }))
        + &token_event(Value::Null);
    let vibe_limit = json!({ "error": { "message": "Rate limit exceeded" }, "usage": counts });

    for (name, script, expected) in [
        ("opencode", step("Looking", "tool-calls") + &step("Paris", "stop") + "tail -f /dev/null", "Paris 12/4 $0.5"),
        ("opencode", api_error(429), "RateLimited"),
        ("opencode", api_error(402), "OutOfQuota"),
        ("opencode", api_error(401), "Unauthenticated"),
        ("mistral_vibe", report(json!({ "usage": counts, "cost_usd": 0.5 }), "/export.json"), "Paris 12/3 $0.5"),
        ("mistral_vibe", "echo Paris".into(), "Paris"),
        ("mistral_vibe", report(vibe_limit, "/export.json") + "exit 2", "RateLimited 12/3"),
        ("hermes", report(json!({ "input_tokens": 12, "output_tokens": 3, "failed": null }), ""), "Paris 12/3"),
        ("hermes", report(json!({ "failed": true, "failure": null }), ""), "Failed"),
        ("hermes", report(json!({ "failed": true, "failure": "insufficient_quota" }), ""), "OutOfQuota"),
        ("every_code", token_events + "echo Paris >\"$out\"", "Paris 12/3"),
        ("every_code", "echo 'You have hit your usage limit' >&2; exit 1".into(), "RateLimited"),
        ("gemini", "exit 41".into(), "Unauthenticated"),
        ("jules", "echo \"Started: $*\"".into(), "Started: new --repo ana/shop"),
        ("own", "echo 'About the 429 rate limit'".into(), "About the 429 rate limit"),
        ("own", "echo 'About the 429 rate limit'; exit 3".into(), "Failed"),
        ("own", "echo \"bad key $X_KEY\" >&2; kill $$".into(), "Failed"),
        ("own", "true".into(), "Failed"),
        ("own", "yes".into(), "Failed"),
    ] {
        let result = mock_program(name, &script).ask(name).await;
        assert_eq!(summarize(&result), expected, "{name}: {script}: {result:?}");
        assert!(!format!("{result:?}").contains(KEY));
    }
}

#[tokio::test]
async fn a_program_gets_an_empty_directory_that_is_removed_and_none_of_our_variables() {
    let fixture = mock_program("own", "echo \"$PWD|$(ls -A)|$CREWBUS_TOKEN|$X_KEY\"");
    let content = fixture.ask("own").await.unwrap().content;
    let (directory, rest) = content.split_once('|').unwrap();
    assert_eq!(rest, format!("||{KEY}"));
    assert!(!Path::new(directory).parent().unwrap().exists());
}

#[tokio::test]
async fn no_prompt_or_model_is_read_as_a_flag() {
    let fixture = mock_program("hermes", "echo Paris");
    fixture.providers.call("hermes", &request_for("--yolo")).await.unwrap();
    assert!(fixture.read("arguments").starts_with("-z User:\n--yolo --usage-file "));
    assert_eq!(summarize(&fixture.ask("hermes:--yolo").await), "Missing");
    fixture.write("providers.toml", &fixture.read("providers.toml").replace("auto_approve = true", ""));
    assert!(fixture.ask("hermes").await.unwrap_err().message.contains("auto_approve = true"));
}

#[tokio::test]
async fn a_command_gets_its_model_and_a_conversation_larger_than_a_pipe() {
    let settings = "[own]\ncommand = ['sh', '-c', 'echo $0; cat', 'as-{model}']";
    let fixture = Fixture::new(settings, &[("PATH", &std::env::var("PATH").unwrap())]);
    let long_text = "a".repeat(500_000);
    let mut request = Request { system: Some("Be brief.".to_owned()), ..request_for("Hi") };
    request.messages.push(Message { role: "assistant".to_owned(), content: long_text.clone() });
    let content = fixture.providers.call("own:m", &request).await.unwrap().content;
    // `assert_eq!` would print a megabyte if this failed.
    assert!(content == format!("as-m\nInstructions:\nBe brief.\n\nUser:\nHi\n\nAssistant:\n{long_text}"));
    assert_eq!(summarize(&fixture.ask("own").await), "Missing");
}

#[tokio::test]
async fn a_program_that_hangs_meets_the_deadline() {
    let short_timeout = Request { timeout: Some(Duration::from_millis(50)), ..request_for("Hi") };
    assert_eq!(
        summarize(&mock_program("own", "tail -f /dev/null").providers.call("own", &short_timeout).await),
        "TimedOut"
    );
}

/// The child holds a named pipe open, so reading that to its end proves that the child has died.
#[tokio::test]
async fn no_child_outlives_a_call_that_ends_or_is_dropped() {
    for ending in ["echo Paris", "echo >&3; wait"] {
        let fixture = mock_program("own", &format!("exec 3>\"$here/pipe\"; tail -f /dev/null &\n{ending}"));
        let pipe = fixture.directory.path().join("pipe");
        mkfifo(&pipe, Mode::S_IRWXU).unwrap();

        let (started, has_started) = tokio::sync::oneshot::channel();
        let reader = tokio::task::spawn_blocking(move || {
            let mut pipe = fs::File::open(pipe).unwrap();
            if pipe.read_exact(&mut [0]).is_ok() {
                started.send(()).unwrap();
                io::copy(&mut pipe, &mut io::sink()).unwrap();
            }
        });

        // The first script ends by itself. The second writes to the pipe and hangs, and then its call is dropped.
        tokio::select! {
            result = fixture.ask("own") => assert_eq!(summarize(&result), "Paris"),
            Ok(()) = has_started => {}
        }
        reader.await.unwrap();
    }
}
