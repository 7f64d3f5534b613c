use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{
    server::{Server, reply},
    *,
};
use crate::{
    ANSWER_BYTES, Call, OUTPUT_BYTES, Trouble,
    api::{body, refusal::asked_wait},
    provider::Provider,
    settings::Entry,
};

const AT_ONCE: &str = "retry-after-ms: 0";

async fn vendor(name: &str, more: &str, replies: impl Into<Vec<String>>) -> (Home, Server) {
    let server = Server::start(replies).await;
    let keys = ["ANTHROPIC", "OPENAI", "DEEPSEEK", "DASHSCOPE", "PERPLEXITY", "JULES"].map(|v| format!("{v}_API_KEY"));
    let variables = Vec::from_iter(keys.iter().map(|name| (name.as_str(), KEY)));
    (Home::new(&format!("[{name}]\nbase_url = '{}'\nmodel = 'm'\n{more}", server.url), &variables), server)
}

fn chat(content: &str) -> Value {
    json!({ "choices": [{ "message": { "content": content }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 12, "completion_tokens": 3, "prompt_cache_hit_tokens": 8 } })
}

fn responses(status: &str) -> Value {
    let parts = ["Par", "is"].map(|text| json!({ "type": "output_text", "text": text }));
    json!({ "status": status, "error": null,
        "output": [{ "type": "reasoning" }, { "type": "message", "content": parts }],
        "usage": { "input_tokens": 12, "output_tokens": 3, "input_tokens_details": { "cached_tokens": 8 } } })
}

fn messages(reason: &str) -> Value {
    json!({ "content": [{ "type": "thinking" }, { "type": "text", "text": "Paris" }], "stop_reason": reason, "usage":
        { "input_tokens": 2, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 3 } })
}

fn error(field: &str, code: &str) -> Value {
    json!({ "error": { field: code, "message": format!("No, {KEY}.") } })
}

#[tokio::test]
async fn each_vendor_is_asked_in_its_own_words_and_answers_with_usage() {
    let (schema, user) = (json!({ "type": "object" }), json!({ "role": "user", "content": "Hi" }));
    let told = format!("Be brief.\n\nAnswer with JSON alone, which fits this JSON Schema: {schema}");
    let turns = |system: &str| json!([{ "role": "system", "content": system }, user]);
    let input = json!([{ "type": "message", "role": "user", "content": "Hi" }]);
    let to_openai = json!({ "messages": turns("Be brief."), "max_tokens": 9,
        "response_format": { "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } } });
    let to_others = json!({ "messages": turns(&told), "max_tokens": 9, "response_format": { "type": "json_object" } });
    let to_codex = json!({ "input": input, "instructions": told, "max_output_tokens": 9,
        "text": { "format": { "type": "json_schema", "name": "answer", "strict": false, "schema": schema } } });
    let to_perplexity =
        json!({ "input": input, "instructions": told, "max_output_tokens": 9, "tools": [{ "type": "web_search" }] });
    let to_claude = json!({ "messages": [user], "system": told, "max_tokens": 9 });
    let to_ollama = json!({ "messages": turns("Be brief."), "stream": false, "format": schema,
        "options": { "temperature": 0, "num_predict": 9 } });
    let ollama = json!({ "message": { "content": "Paris" }, "done": true, "prompt_eval_count": 12, "eval_count": 3 });
    for (name, path, mut expected, answer) in [
        ("openai", "/chat/completions", to_openai, chat("Paris")),
        ("deepseek", "/chat/completions", to_others.clone(), chat("Paris")),
        ("qwen", "/chat/completions", to_others, chat("Paris")),
        ("codex", "/responses", to_codex.clone(), responses("completed")),
        ("o1", "/responses", to_codex, responses("completed")),
        ("perplexity", "/v1/agent", to_perplexity, responses("completed")),
        ("claude", "/v1/messages", to_claude, messages("end_turn")),
        ("ollama", "/api/chat", to_ollama, ollama),
    ] {
        let (home, server) = vendor(
            name,
            "parameters = { max_tokens = 9, temperature = 1 }",
            [reply(200, &[], format!("\n\n{answer}"))],
        )
        .await;
        let mut request = with_parameters(json!({ "temperature": 0, "json_schema": schema, "stream": true }));
        request.system = Some("Be brief.".to_owned());
        let result = home.providers.call(&format!("{name}:tiny:7b"), &request).await;
        assert_eq!(brief(&result), "Paris 12/3", "{name}: {result:?}");
        let seen = server.seen().remove(0);
        expected["model"] = json!("tiny:7b");
        if name != "ollama" {
            expected["temperature"] = json!(0);
            let header = if name == "claude" { "x-api-key:" } else { "authorization: bearer" };
            assert!(seen.head.contains(&format!("{header} {KEY}")), "{name}");
        }
        assert!(seen.head.starts_with(&format!("post {path} ")), "{}", seen.head);
        assert_eq!(seen.body, expected, "{name}");
    }
}

#[tokio::test]
async fn the_current_messages_version_has_a_bearer_key_and_no_temperature() {
    let (home, server) = vendor("claude", "version = '2026-10-21'", [reply(200, &[], messages("max_tokens"))]).await;
    let response = home.providers.call("claude", &with_parameters(json!({ "temperature": 0 }))).await.unwrap();
    let seen = server.seen().remove(0);
    assert!(seen.head.contains("authorization: bearer") && seen.head.contains("anthropic-version: 2026-10-21"));
    assert_eq!((&seen.body["temperature"], &seen.body["max_tokens"]), (&Value::Null, &json!(4096)));
    assert_eq!(
        (&response.metadata["ignored"], &response.metadata["truncated"]),
        (&json!(["temperature"]), &json!(true))
    );
}

#[test]
fn the_vendors_own_addresses_get_their_newest_fields() {
    let (entry, variables, request) = (Entry::default(), Variables([].into()), asking("Hi"));
    let written = |name, parameters: Value| {
        let provider = Provider { model: Some("m"), ..Provider::new(name, &entry, &variables, "".as_ref()) };
        let (parameters, deadline) = (with_parameters(parameters).parameters, tokio::time::Instant::now());
        let call = Call { request: &request, parameters, timeout: Duration::ZERO, deadline };
        body::write(&provider, &provider.base().unwrap(), &call).unwrap()
    };
    assert_eq!(written("openai", json!({ "max_tokens": 9 })).body["max_completion_tokens"], 9);
    assert_eq!(written("claude", json!({ "top_p": 1 })).ignored, ["top_p"]);
}

#[tokio::test]
async fn each_vendor_s_errors_are_told_apart_and_only_those_that_may_pass_are_retried() {
    let spend =
        json!({ "error": { "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" } } });
    let own_limit = json!({ "error": { "message": "You have reached your specified API usage limits." } });
    let too_fast = json!({ "error": { "type": "request_rate_limit_exceeded", "code": 429 } });
    let cut = json!("{\"message\":{\"content\":\"Pa\"},\"done\":false}\n{\"error\":\"it crashed\"}\n");
    let no_text = json!({ "choices": [{ "message": { "content": "" }, "finish_reason": "length" }] });
    for (name, status, body, expected, attempts) in [
        ("claude", 429, error("type", "rate_limit_error"), "RateLimited", 3),
        ("claude", 429, spend, "OutOfQuota", 1),
        ("claude", 429, error("error_code", "contract_spend_limit_reached"), "OutOfQuota", 1),
        ("claude", 402, error("type", "billing_error"), "OutOfQuota", 1),
        ("claude", 400, own_limit, "OutOfQuota", 1),
        ("claude", 529, error("type", "overloaded_error"), "RateLimited", 3),
        ("claude", 401, error("type", "authentication_error"), "Unauthenticated", 1),
        ("claude", 200, messages("refusal"), "Failed 12/3", 1),
        ("openai", 429, error("code", "slow_down"), "RateLimited", 3),
        ("openai", 429, error("type", "insufficient_quota"), "OutOfQuota", 1),
        ("openai", 403, error("code", "model_not_allowed"), "Unauthenticated", 1),
        ("openai", 200, json!("<html>Welcome</html>"), "Failed", 1),
        ("openai", 200, no_text, "Failed", 1),
        ("openai", 200, json!({ "error": { "code": 429 } }), "RateLimited", 3),
        ("openai", 307, json!(""), "Failed", 1),
        ("codex", 429, error("code", "project_spend_limit_exceeded"), "OutOfQuota", 1),
        ("o1", 429, error("code", "credit_balance_exhausted"), "OutOfQuota", 1),
        ("deepseek", 402, error("code", ""), "OutOfQuota", 1),
        ("deepseek", 422, error("code", ""), "Failed", 1),
        ("deepseek", 503, json!("busy"), "Failed", 3),
        ("qwen", 429, error("code", "insufficient_quota"), "RateLimited", 3),
        ("qwen", 429, error("code", "Throttling.RateQuota"), "RateLimited", 3),
        ("qwen", 400, json!({ "code": "Arrearage" }), "OutOfQuota", 1),
        ("perplexity", 429, too_fast, "RateLimited", 3),
        ("perplexity", 200, responses("failed"), "Failed 12/3", 1),
        ("perplexity", 200, responses("cancelled"), "Failed 12/3", 1),
        ("ollama", 404, json!({ "error": "model not found" }), "Failed", 1),
        ("ollama", 429, json!({ "error": "slow" }), "RateLimited", 3),
        ("ollama", 200, cut, "Failed", 1),
        ("jules", 503, json!("busy"), "Failed", 1),
    ] {
        let body = body.as_str().map_or(body.to_string(), str::to_owned);
        let (home, server) = vendor(name, "", vec![reply(status, &[AT_ONCE, "location: /else"], &body); 4]).await;
        let result = home.providers.call(name, &Request { retries: None, ..asking("Hi") }).await;
        assert_eq!((brief(&result).as_str(), server.seen().len()), (expected, attempts), "{name} {status} {body}");
        assert!(!result.unwrap_err().message.contains(KEY));
    }
}

#[tokio::test]
async fn a_retry_obeys_the_server_but_no_wait_passes_the_cap_or_the_deadline() {
    let (good, patient) = (reply(200, &[], chat("Paris")), Request { retries: Some(2), ..asking("Hi") });
    for (status, headers, seconds, expected) in [
        (429, &[AT_ONCE, "retry-after: 3600"][..], 60, "Paris 12/3"),
        (400, &[AT_ONCE, "x-should-retry: true"], 60, "Paris 12/3"),
        (500, &[AT_ONCE, "x-should-retry: false"], 60, "Failed"),
        (429, &["retry-after: 61"], 600, "RateLimited"),
        (429, &["retry-after: 50"], 40, "RateLimited"),
    ] {
        let (home, _server) = vendor("openai", "", [reply(status, headers, "no"), good.clone()]).await;
        let request = Request { timeout: Some(Duration::from_secs(seconds)), ..patient.clone() };
        let result = home.providers.call("openai", &request).await;
        assert_eq!(brief(&result), expected, "{headers:?}");
        assert!(result.map_or_else(|failure| failure.retry_at.is_some(), |good| good.metadata["attempts"] == 2));
    }
}

#[test]
fn every_way_to_ask_for_a_wait_is_read() {
    let now = "2027-01-05T16:00:00Z".parse().unwrap();
    let tokens = ("anthropic-ratelimit-tokens-reset", "2027-01-05T16:00:09Z");
    for (headers, expected) in [
        (&[("retry-after-ms", "1500"), ("retry-after", "9")][..], Some(1_500)),
        (&[("retry-after", "Tue, 05 Jan 2027 16:00:30 GMT")], Some(30_000)),
        (&[("retry-after", "Tue, 05 Jan 2027 15:00:00 GMT")], Some(0)),
        (&[("retry-after", "1e300")], Some(31 * 86_400_000)),
        (&[("retry-after", "-1"), ("retry-after-ms", "NaN")], None),
        (&[("x-ratelimit-reset-tokens", "6m0s"), ("x-ratelimit-remaining-tokens", "0")], Some(360_000)),
        (&[tokens, ("anthropic-ratelimit-tokens-remaining", "0")], Some(9_000)),
        (&[tokens, ("anthropic-ratelimit-tokens-remaining", "5")], None),
    ] {
        let map =
            HeaderMap::from_iter(headers.iter().map(|(name, text)| (name.parse().unwrap(), text.parse().unwrap())));
        assert_eq!(asked_wait(&map, now).map(|wait| wait.as_millis()), expected, "{headers:?}");
    }
}

#[tokio::test]
async fn silence_a_broken_line_and_a_flood_each_end_the_call() {
    let long = |bytes| reply(200, &[], chat(&"a".repeat(bytes)));
    let (home, _server) = vendor("openai", "", [String::new(), long(ANSWER_BYTES), long(OUTPUT_BYTES)]).await;
    for expected in ["Unreachable", "Failed 12/3", "Failed"] {
        assert_eq!(brief(&home.ask("openai").await), expected);
    }
    let hasty = Request { timeout: Some(Duration::from_millis(20)), ..asking("Hi") };
    assert_eq!(home.providers.call("openai", &hasty).await.unwrap_err().trouble, Trouble::TimedOut);
}

#[tokio::test]
async fn absent_usage_is_unknown_and_perplexity_gives_cost_and_sources() {
    let (mut bare, mut rich) = (responses("completed"), responses("completed"));
    bare["usage"].take();
    rich["usage"]["cost"] = json!({ "total_cost": 0.25 });
    rich["output"][0] = json!({ "type": "search_results", "results": [{ "title": "Atlas" }] });
    let (home, _server) = vendor("perplexity", "", [reply(200, &[], bare), reply(200, &[], rich)]).await;
    assert_eq!(brief(&home.ask("perplexity").await), "Paris");
    let result = home.ask("perplexity").await;
    assert_eq!(brief(&result), "Paris 12/3 $0.25");
    assert_eq!(result.unwrap().metadata["sources"][0]["title"], "Atlas");
}

#[tokio::test]
async fn a_jules_job_is_followed_to_its_end() {
    let job = |state: &str| {
        reply(200, &[], json!({ "id": "7", "state": state, "outputs": [{ "pullRequest": { "title": "Fix it" } }] }))
    };
    let jobs = ["QUEUED", "COMPLETED", "QUEUED", "AWAITING_USER_FEEDBACK"].map(job);
    let (home, server) = vendor("jules", "parameters.repo = 'ana/shop'", jobs).await;
    assert_eq!(brief(&home.ask("jules").await), "Job 7 is complete.\nFix it");
    assert!(home.ask("jules").await.unwrap_err().message.contains("job 7 is awaiting user feedback"));
    let seen = server.seen();
    assert_eq!(seen[0].body["sourceContext"]["source"], "sources/github/ana/shop");
    assert!(seen[1].head.starts_with("get /sessions/7 ") && seen[1].head.contains(&format!("x-goog-api-key: {KEY}")));
}
