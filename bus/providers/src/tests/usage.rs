//! Tests that each kind of token is read, and is charged to the model that used it.

use serde_json::json;

use super::{
    api::mock_vendor,
    programs::{echo, mock_program},
    server::http_response,
    *,
};
use crate::{Billing, Usage};

fn usage_of(result: Result<Response, Failure>) -> Usage {
    result.map_or_else(|failure| failure.usage, |response| response.usage)
}

/// For each model: its name, then input (cache read, cache write), then output (reasoning).
fn describe(usage: &Usage) -> String {
    let mut lines = Vec::new();
    for entry in &usage.models {
        let tokens = entry.usage.tokens;
        lines.push(format!(
            "{} {} ({}, {}) {} ({})",
            entry.model.as_deref().unwrap(),
            tokens.tokens_in,
            tokens.tokens_cache_read,
            tokens.tokens_cache_write,
            tokens.tokens_out,
            tokens.tokens_reasoning
        ));
    }
    lines.join("; ")
}

/// None of these replies has an answer, so this also shows that a failed call keeps its usage.
#[tokio::test]
async fn each_api_reports_every_kind_that_it_has_under_the_model_that_answered() {
    let anthropic = json!({ "input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30,
        "output_tokens": 9 });
    let responses = json!({ "input_tokens": 100, "output_tokens": 9, "total_tokens": 109,
        "input_tokens_details": { "cached_tokens": 60, "cache_write_tokens": 30 },
        "output_tokens_details": { "reasoning_tokens": 5 } });
    let chat = json!({ "prompt_tokens": 100, "completion_tokens": 9, "total_tokens": 109,
        "prompt_tokens_details": { "cached_tokens": 60 }, "completion_tokens_details": { "reasoning_tokens": 5 } });
    let deepseek = json!({ "prompt_tokens": 100, "completion_tokens": 9, "prompt_cache_hit_tokens": 60,
        "prompt_cache_miss_tokens": 40, "prompt_tokens_details": { "cached_tokens": 60 } });
    let gemini = json!({ "prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 109 });
    let xai = json!({ "prompt_tokens": 100, "completion_tokens": 4, "total_tokens": 109,
        "completion_tokens_details": { "reasoning_tokens": 5 } });

    for (name, counts, expected) in [
        ("claude", anthropic, "real 100 (60, 30) 9 (0)"),
        ("codex", responses, "real 100 (60, 30) 9 (5)"),
        ("openai", chat, "real 100 (60, 0) 9 (5)"),
        ("deepseek", deepseek, "real 100 (60, 0) 9 (0)"),
        ("openai", gemini, "real 100 (0, 0) 9 (5)"),
        ("openai", xai, "real 100 (0, 0) 9 (5)"),
    ] {
        let reply = http_response(200, &[], json!({ "model": "real", "usage": counts }));
        let (fixture, _server) = mock_vendor(name, "", [reply]).await;
        assert_eq!(describe(&fixture.ask(name).await.unwrap_err().usage), expected, "{name}: {counts}");
    }
}

#[tokio::test]
async fn the_attempts_of_a_retried_call_are_added_up_by_model() {
    let counts = json!({ "prompt_tokens": 10, "completion_tokens": 2, "prompt_cache_hit_tokens": 4 });
    let failed = |body: Value| http_response(500, &["retry-after-ms: 0"], body);
    let answer = json!({ "model": "second", "choices": [{ "message": { "content": "Paris" } }], "usage": counts });
    let replies = [
        failed(json!({ "model": "first", "usage": counts })),
        failed(json!({ "usage": counts })),
        http_response(200, &[], answer),
    ];
    let (fixture, _server) = mock_vendor("openai", "", replies).await;

    let result = fixture.providers.call("openai", &Request { retries: Some(2), ..request_for("Hi") }).await;
    assert_eq!(describe(&usage_of(result)), "second 20 (8, 0) 4 (0); first 10 (4, 0) 2 (0)");
}

#[tokio::test]
async fn each_program_reports_every_kind_that_it_has_however_it_ends() {
    let step_tokens = json!({ "input": 10, "output": 4, "reasoning": 5, "cache": { "read": 60, "write": 30 } });
    let step = echo(json!({ "type": "step_finish", "part": { "reason": "tool-calls", "tokens": step_tokens } }));
    let vibe = json!({ "usage": { "input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 9 } });
    let hermes = json!({ "model": "real", "input_tokens": 10, "cache_read_tokens": 60, "cache_write_tokens": 30,
        "output_tokens": 9, "reasoning_tokens": 5, "auxiliary": { "input_tokens": 7, "output_tokens": 1 } });
    let totals =
        json!({ "input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 9, "reasoning_output_tokens": 5 });
    let token_count = echo(json!({ "msg": { "type": "token_count", "info": { "total_token_usage": totals } } }));

    for (target, script, expected) in [
        ("opencode:m", format!("{step}kill -9 $$"), "m 100 (60, 30) 9 (5)"),
        ("opencode:m", format!("{step}yes"), "m 100 (60, 30) 9 (5)"),
        ("mistral_vibe", format!("echo '{vibe}' >\"$out/export.json\""), "mistral_vibe 100 (60, 0) 9 (0)"),
        (
            "hermes:m",
            format!("echo Paris; echo '{hermes}' >\"$out\""),
            "real 100 (60, 30) 9 (5); hermes-auxiliary 7 (0, 0) 1 (0)",
        ),
        ("every_code:m", format!("{token_count}exit 1"), "m 100 (60, 0) 9 (5)"),
    ] {
        let fixture = mock_program(target.split(':').next().unwrap(), &script);
        assert_eq!(describe(&usage_of(fixture.ask(target).await)), expected, "{script}");
    }
}

#[tokio::test]
async fn each_model_of_a_claude_code_run_is_charged_for_its_own_tokens_and_cost() {
    let used = |input: u64, cost: f64| {
        json!({ "inputTokens": input, "cacheReadInputTokens": 60, "cacheCreationInputTokens": 30, "outputTokens": 9,
            "costUSD": cost, "costBasis": "list" })
    };
    let script = echo(json!({ "type": "system", "subtype": "init", "model": "opus" }))
        + &echo(json!({ "type": "result", "subtype": "success", "result": "Paris", "total_cost_usd": 0.75,
            "modelUsage": { "haiku": used(1, 0.25), "opus": used(10, 0.5) } }));

    let usage = usage_of(mock_program("claude-code", &script).ask("claude-code").await);
    assert_eq!(describe(&usage), "opus 100 (60, 30) 9 (0); haiku 91 (60, 30) 9 (0)");
    assert_eq!(Vec::from_iter(usage.models.iter().map(|entry| entry.usage.cost_usd)), [Some(0.5), Some(0.25)]);
}

#[tokio::test]
async fn a_model_on_the_owners_server_is_local_unless_the_settings_say_otherwise() {
    for (name, settings, expected) in
        [("ollama", "", Billing::Local), ("openai", "", Billing::Local), ("openai", "local = false", Billing::PerToken)]
    {
        let (fixture, _server) = mock_vendor(name, settings, [http_response(200, &[], "{}")]).await;
        assert_eq!(usage_of(fixture.ask(name).await).billing, expected, "{name} {settings}");
    }

    let fixture = mock_program("opencode", "true");
    assert_eq!(usage_of(fixture.ask("opencode:ollama/qwen3").await).billing, Billing::Local);
    assert_eq!(usage_of(fixture.ask("opencode:openai/gpt").await).billing, Billing::PerToken);
}
