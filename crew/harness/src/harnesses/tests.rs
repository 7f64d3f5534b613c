//! Tests every harness's output parser, mostly on recordings of the real programs.

use crewbus_protocol::usage::TokenCounts;

use super::Harness;
use crate::{
    settings_folder::SettingsFolder,
    transcript::{Obstacle, Transcript},
    usage::UsageReader,
};

/// The transcript of a recorded run: its standard output, and then its standard error if that was kept.
fn recorded(harness: Harness, name: &str) -> Transcript {
    let mut transcript = harness.new_transcript();
    for line in recorded_lines(harness, name) {
        transcript.read_line(&line);
    }
    transcript
}

fn recorded_lines(harness: Harness, name: &str) -> Vec<String> {
    let path = format!("{}/../../tests/samples/harnesses/{}/{name}", env!("CARGO_MANIFEST_DIR"), harness.id());
    let stdout = std::fs::read_to_string(format!("{path}.jsonl")).unwrap();
    let stderr = std::fs::read_to_string(format!("{path}.stderr")).unwrap_or_default();
    stdout.lines().chain(stderr.lines()).map(str::to_owned).collect()
}

#[test]
fn a_denied_call_is_logged_as_denied_and_a_call_that_ran_is_not() {
    for harness in Harness::ALL {
        for (name, expected_denials) in [("success", 0), ("hook-denied", 1), ("denied", 2)] {
            let mut transcript = harness.new_transcript();
            let log: Vec<_> =
                recorded_lines(harness, name).iter().filter_map(|line| transcript.read_line(line)).collect();
            assert_eq!(log.join("\n").matches("← denied").count(), expected_denials, "{harness:?} {name}: {log:?}");
            assert!(transcript.session_id.is_some(), "{harness:?} {name}");
        }
    }
}

#[test]
fn each_real_harness_s_result_and_usage_are_read() {
    for harness in Harness::ALL {
        let mut success = recorded(harness, "success");
        assert_eq!(success.obstacle(true), None, "{harness:?}");
        assert_eq!(success.result, "Done.", "{harness:?}");
        assert!(success.is_finished());

        let mut reader = UsageReader::new("/tree".as_ref());
        reader.add_printed(harness, success.take_usage_records());
        reader.finish();
        let samples = reader.take_samples();
        let mut total = TokenCounts::default();
        for sample in &samples {
            total += sample.usage.tokens;
        }
        assert_eq!(total, TokenCounts { tokens_cache_read: 160, ..TokenCounts::in_and_out(560, 80) }, "{harness:?}");
        assert_eq!(samples.iter().any(|sample| sample.usage.cost_usd.is_some()), harness == Harness::ClaudeCode);
    }
}

#[test]
fn a_login_is_taken_for_a_subscription_unless_the_settings_choose_a_key() {
    let chatgpt = ("auth.json", r#"{"auth_mode":"chatgpt","tokens":{}}"#);
    let google = r#"{"security":{"auth":{"selectedType":"oauth-personal"}}}"#;
    let gemini_key = r#"{"security":{"auth":{"selectedType":"gemini-api-key"}}}"#;
    for (harness, files, expected) in [
        (Harness::Codex, vec![chatgpt], true),
        (Harness::Codex, vec![chatgpt, ("config.toml", "model_provider = 'own'")], false),
        (Harness::Codex, vec![("auth.json", r#"{"auth_mode":"apikey","OPENAI_API_KEY":"x"}"#)], false),
        (Harness::Gemini, vec![("settings.json", google)], true),
        (Harness::Gemini, vec![("settings.json", gemini_key)], false),
    ] {
        let source = tempfile::tempdir().unwrap();
        for (name, text) in &files {
            std::fs::write(source.path().join(name), text).unwrap();
        }
        let folder = SettingsFolder { source: source.path().to_owned(), default_path: "" };
        assert_eq!(harness.definition().uses_subscription(&folder), expected, "{files:?}");
    }
}

/// Checks that a recorded run ends with an error that is classified as `expected`, whatever its exit code.
fn assert_obstacle(harness: Harness, name: &str, expected: Obstacle) {
    let transcript = recorded(harness, name);
    assert!(transcript.is_finished(), "{harness:?} {name}");
    assert!(transcript.error.as_ref().is_some_and(|error| !error.is_empty()), "{harness:?} {name}");
    for has_succeeded in [true, false] {
        assert_eq!(transcript.obstacle(has_succeeded).as_ref(), Some(&expected), "{harness:?} {name}");
    }
}

#[test]
fn each_real_harness_s_errors_are_classified_whatever_its_exit_code() {
    for harness in Harness::ALL {
        assert_obstacle(harness, "expired-login", Obstacle::NO_LOGIN);
        assert_obstacle(harness, "out-of-credit", Obstacle::NO_CREDIT);
        assert_obstacle(harness, "unknown-model", Obstacle::NO_MODEL);
        assert_obstacle(harness, "server-error", Obstacle::Outage);
        assert_obstacle(harness, "bad-gateway", Obstacle::Outage);
        assert_obstacle(harness, "overloaded", Obstacle::Outage);
        assert_obstacle(harness, "unreachable", Obstacle::Outage);
        assert_obstacle(harness, "context-overflow", Obstacle::Failure);
        let limit = recorded(harness, "rate-limit").obstacle(false);
        assert!(matches!(limit, Some(Obstacle::RateLimit { until: Some(_) })), "{harness:?}: {limit:?}");
    }
    assert_obstacle(Harness::ClaudeCode, "expired-api-key", Obstacle::NO_LOGIN);
    assert_obstacle(Harness::ClaudeCode, "rate-limit-api-key", Obstacle::RateLimit { until: None });
    assert_obstacle(Harness::ClaudeCode, "turn-limit", Obstacle::Failure);
    assert_obstacle(Harness::Gemini, "turn-limit", Obstacle::Failure);
    assert_obstacle(Harness::Gemini, "context-full", Obstacle::Failure);
    assert_obstacle(Harness::Gemini, "loop", Obstacle::Failure);
    assert_obstacle(Harness::Gemini, "empty-answer", Obstacle::Failure);
}

#[test]
fn a_denial_names_the_whole_permission_and_a_lease_conflict_is_not_a_denial() {
    for harness in Harness::ALL {
        let expected: &[&str] = match harness {
            Harness::ClaudeCode => &["edit: /out.txt", "run: git commit -am wip"],
            Harness::Codex => &["tool: mcp__crewbus__status", "tool: apply_patch"],
            Harness::Gemini => &["edit: /out.txt"],
        };
        let expected = expected.iter().map(|line| line.parse().unwrap()).collect();
        assert_eq!(recorded(harness, "denied").obstacle(true), Some(Obstacle::Denied(expected)));
        assert_eq!(recorded(harness, "hook-denied").obstacle(true), None, "{harness:?}");
    }
}

#[test]
fn an_exit_with_no_final_result_is_a_failure() {
    for harness in Harness::ALL {
        assert!(!harness.new_transcript().is_finished());
        assert_eq!(harness.new_transcript().obstacle(true), Some(Obstacle::Failure));
    }
}

#[test]
fn a_model_that_mentions_a_rate_limit_is_not_rate_limited() {
    let mut transcript = Harness::ClaudeCode.new_transcript();
    transcript.read_line(r#"{"type":"result","subtype":"success","result":"Fixed the 429 rate limit and /login."}"#);
    assert_eq!(transcript.obstacle(true), None);
    assert_eq!(transcript.obstacle(false), Some(Obstacle::Failure));
}

#[test]
fn calls_and_results_are_logged_and_progress_events_are_not() {
    let result = r#"{"type":"user","message":{"content":[{"type":"tool_result","content":"3 passed"}]}}"#;
    for (harness, line, expected) in [
        (Harness::ClaudeCode, result, Some("← ok: 3 passed")),
        (Harness::ClaudeCode, r#"{"type":"tool_progress","elapsed_time_seconds":30}"#, None),
        (Harness::ClaudeCode, r#"{"type":"keep_alive"}"#, None),
        (
            Harness::Codex,
            r#"{"type":"item.started","item":{"type":"command_execution","command":"ls"}}"#,
            Some("→ shell ls"),
        ),
        (Harness::Codex, r#"{"type":"item.updated","item":{"type":"command_execution"}}"#, None),
        (Harness::Gemini, r#"{"type":"tool_result","status":"success"}"#, Some("← ok")),
        (Harness::Gemini, "", None),
    ] {
        assert_eq!(harness.new_transcript().read_line(line).as_deref(), expected, "{line}");
    }
}

#[test]
fn a_harness_that_will_not_start_as_root_needs_a_person() {
    let mut transcript = Harness::ClaudeCode.new_transcript();
    transcript
        .read_line("--dangerously-skip-permissions cannot be used with root/sudo privileges for security reasons");
    assert!(matches!(transcript.obstacle(false), Some(Obstacle::Account { .. })));
}

#[test]
fn a_turn_after_the_result_means_that_it_has_not_finished() {
    let mut transcript = recorded(Harness::ClaudeCode, "success");
    transcript.read_line(r#"{"type":"system","subtype":"init"}"#);
    assert!(!transcript.is_finished());
}
