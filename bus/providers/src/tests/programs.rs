use std::{path::Path, time::Duration};

use nix::{sys::stat::Mode, unistd::mkfifo};
use serde_json::json;

use super::*;

/// Notes how it was run, and finds the file or directory that it was told to write to.
const PRELUDE: &str = r#"here=$(dirname "$0"); printf '%s\n' "$*" >"$here/arguments"; cat >"$here/input"
for word; do case $before in --usage-file|--output-*dir|--output-last-message) out=$word;; esac; before=$word; done
"#;
const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/harnesses");

fn stand_in(name: &str, script: &str) -> Home {
    let path = std::env::var("PATH").unwrap();
    let home = Home::new("", &[("PATH", &path), ("CREWBUS_TOKEN", "ours"), ("X_KEY", KEY), ("SAMPLES", SAMPLES)]);
    let file = home.directory.path().join("stand-in.sh");
    let more = "auto_approve = true\nparameters.repo = 'ana/shop'";
    home.write("providers.toml", &format!("[{name}]\ncommand = ['sh', '{}']\n{more}", file.display()));
    home.write("stand-in.sh", &format!("{PRELUDE}{script}"));
    home
}

fn echo(line: Value) -> String {
    format!("echo '{line}'\n")
}

#[tokio::test]
async fn the_recorded_runs_of_real_harnesses_are_read() {
    for (name, folder, flags) in [
        ("claude-code", "claude-code", "-p --output-format stream-json --verbose --permission-mode dontAsk --model m"),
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
            let home = stand_in(
                name,
                &format!("cd \"$SAMPLES/{folder}\"; cat {sample}.jsonl; cat {sample}.stderr >&2 2>/dev/null; true"),
            );
            let result = home.ask(&format!("{name}:m")).await;
            assert!(brief(&result).starts_with(expected), "{name} {sample}: {result:?}");
            assert_eq!((home.read("arguments").trim(), home.read("input").as_str()), (flags, "Hi"));
            assert_eq!(result.is_err_and(|failure| failure.retry_at.is_some()), sample == "rate-limit");
        }
    }
}

#[tokio::test]
async fn each_other_program_s_answer_usage_and_errors_are_read() {
    let step = |text: &str, reason: &str| {
        let tokens = json!({ "input": 4, "output": 1, "reasoning": 1, "cache": { "read": 2, "write": 0 } });
        echo(json!({ "type": "step_start" }))
            + &echo(json!({ "type": "text", "part": { "text": text } }))
            + &echo(json!({ "type": "step_finish", "part": { "reason": reason, "cost": 0.25, "tokens": tokens } }))
    };
    let api_error = |status| echo(json!({ "type": "error", "error": { "data": { "statusCode": status } } }));
    let report = |body: Value, file: &str| format!("echo Paris; echo '{body}' >\"$out{file}\"\n");
    let counts = json!({ "input_tokens": 12, "output_tokens": 3 });
    let count = |info: Value| echo(json!({ "msg": { "type": "token_count", "info": info } }));
    let counted = count(json!({ "total_token_usage": { "input_tokens": 1 } }))
        + &count(json!({ "total_token_usage": counts }))
        + &count(Value::Null);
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
        ("every_code", counted + "echo Paris >\"$out\"", "Paris 12/3"),
        ("every_code", "echo 'You have hit your usage limit' >&2; exit 1".into(), "RateLimited"),
        ("gemini", "exit 41".into(), "Unauthenticated"),
        ("jules", "echo \"Started: $*\"".into(), "Started: new --repo ana/shop"),
        ("own", "echo 'About the 429 rate limit'".into(), "About the 429 rate limit"),
        ("own", "echo 'About the 429 rate limit'; exit 3".into(), "Failed"),
        ("own", "echo \"bad key $X_KEY\" >&2; kill $$".into(), "Failed"),
        ("own", "true".into(), "Failed"),
        ("own", "yes".into(), "Failed"),
    ] {
        let result = stand_in(name, &script).ask(name).await;
        assert_eq!(brief(&result), expected, "{name}: {script}: {result:?}");
        assert!(!format!("{result:?}").contains(KEY));
    }
}

#[tokio::test]
async fn a_program_gets_an_empty_directory_that_is_removed_and_none_of_our_variables() {
    let home = stand_in("own", "echo \"$PWD|$(ls -A)|$CREWBUS_TOKEN|$X_KEY\"");
    let content = home.ask("own").await.unwrap().content;
    let (directory, rest) = content.split_once('|').unwrap();
    assert_eq!(rest, format!("||{KEY}"));
    assert!(!Path::new(directory).parent().unwrap().exists());
}

#[tokio::test]
async fn no_prompt_or_model_is_read_as_a_flag() {
    let home = stand_in("hermes", "echo Paris");
    home.providers.call("hermes", &asking("--yolo")).await.unwrap();
    assert!(home.read("arguments").starts_with("-z User:\n--yolo --usage-file "));
    assert_eq!(brief(&home.ask("hermes:--yolo").await), "Missing");
    home.write("providers.toml", &home.read("providers.toml").replace("auto_approve = true", ""));
    assert!(home.ask("hermes").await.unwrap_err().message.contains("auto_approve = true"));
}

#[tokio::test]
async fn a_command_gets_its_model_and_a_conversation_larger_than_a_pipe() {
    let settings = "[own]\ncommand = ['sh', '-c', 'echo $0; cat', 'as-{model}']";
    let home = Home::new(settings, &[("PATH", &std::env::var("PATH").unwrap())]);
    let (long, mut request) = ("a".repeat(500_000), Request { system: Some("Be brief.".to_owned()), ..asking("Hi") });
    request.messages.push(Message { role: "assistant".to_owned(), content: long.clone() });
    let content = home.providers.call("own:m", &request).await.unwrap().content;
    assert!(content == format!("as-m\nInstructions:\nBe brief.\n\nUser:\nHi\n\nAssistant:\n{long}"));
    assert_eq!(brief(&home.ask("own").await), "Missing");
}

#[tokio::test]
async fn a_program_that_hangs_meets_the_deadline() {
    let hasty = Request { timeout: Some(Duration::from_millis(50)), ..asking("Hi") };
    assert_eq!(brief(&stand_in("own", "tail -f /dev/null").providers.call("own", &hasty).await), "TimedOut");
}

/// The child holds a named pipe open, so reading that to its end proves that the child has died.
#[tokio::test]
async fn no_child_outlives_a_call_that_ends_or_is_dropped() {
    for ending in ["echo Paris", "echo >&3; wait"] {
        let home = stand_in("own", &format!("exec 3>\"$here/pipe\"; tail -f /dev/null &\n{ending}"));
        let (pipe, (started, has_started)) = (home.directory.path().join("pipe"), tokio::sync::oneshot::channel());
        mkfifo(&pipe, Mode::S_IRWXU).unwrap();
        let reader = tokio::task::spawn_blocking(move || {
            let mut pipe = fs::File::open(pipe).unwrap();
            if std::io::Read::read_exact(&mut pipe, &mut [0]).is_ok() {
                started.send(()).unwrap();
                std::io::copy(&mut pipe, &mut std::io::sink()).unwrap();
            }
        });
        tokio::select! {
            result = home.ask("own") => assert_eq!(brief(&result), "Paris"),
            Ok(()) = has_started => {}
        }
        reader.await.unwrap();
    }
}
