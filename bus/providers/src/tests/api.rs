//! Tests of the providers that are called over HTTP, against a mock server.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{
    server::{MockServer, http_response},
    *,
};
use crate::{
    FailureKind,
    api::{self, error::requested_wait},
    call::Call,
    environment::Environment,
    limits::{MAX_ANSWER_BYTES, MAX_OUTPUT_BYTES},
    provider::Provider,
    settings::Entry,
};

const RETRY_NOW: &str = "retry-after-ms: 0";

/// Points the provider `name` at a mock server, and gives every vendor a key.
pub(super) async fn mock_vendor(
    name: &str,
    extra_settings: &str,
    responses: impl Into<Vec<String>>,
) -> (Fixture, MockServer) {
    let server = MockServer::start(responses).await;
    let settings = format!("[{name}]\nbase_url = '{}'\nmodel = 'm'\n{extra_settings}", server.url);
    let variables = [
        ("ANTHROPIC_API_KEY", KEY),
        ("OPENAI_API_KEY", KEY),
        ("DEEPSEEK_API_KEY", KEY),
        ("DASHSCOPE_API_KEY", KEY),
        ("PERPLEXITY_API_KEY", KEY),
        ("JULES_API_KEY", KEY),
    ];
    (Fixture::new(&settings, &variables), server)
}

fn chat_body(content: &str) -> Value {
    json!({ "choices": [{ "message": { "content": content }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 12, "completion_tokens": 3, "prompt_cache_hit_tokens": 8 } })
}

fn responses_body(status: &str) -> Value {
    let parts = ["Par", "is"].map(|text| json!({ "type": "output_text", "text": text }));
    json!({ "status": status, "error": null,
        "output": [{ "type": "reasoning" }, { "type": "message", "content": parts }],
        "usage": { "input_tokens": 12, "output_tokens": 3, "input_tokens_details": { "cached_tokens": 8 } } })
}

fn messages_body(reason: &str) -> Value {
    json!({ "content": [{ "type": "thinking" }, { "type": "text", "text": "Paris" }], "stop_reason": reason, "usage":
        { "input_tokens": 2, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 3 } })
}

fn error_body(field: &str, code: &str) -> Value {
    json!({ "error": { field: code, "message": format!("No, {KEY}.") } })
}

#[tokio::test]
async fn each_vendor_gets_its_own_request_format_and_reports_usage() {
    let schema = json!({ "type": "object" });
    let user = json!({ "role": "user", "content": "Hi" });
    let system_with_schema = format!("Be brief.\n\nAnswer with JSON alone, which fits this JSON Schema: {schema}");
    let chat_messages = |system: &str| json!([{ "role": "system", "content": system }, user]);
    let input = json!([{ "type": "message", "role": "user", "content": "Hi" }]);

    let to_openai = json!({ "messages": chat_messages("Be brief."), "max_tokens": 9,
        "response_format": { "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } } });
    let to_others = json!({ "messages": chat_messages(&system_with_schema), "max_tokens": 9,
        "response_format": { "type": "json_object" } });
    let to_codex = json!({ "input": input, "instructions": system_with_schema, "max_output_tokens": 9,
        "text": { "format": { "type": "json_schema", "name": "answer", "strict": false, "schema": schema } } });
    let to_perplexity = json!({ "input": input, "instructions": system_with_schema, "max_output_tokens": 9,
        "tools": [{ "type": "web_search" }] });
    let to_claude = json!({ "messages": [user], "system": system_with_schema, "max_tokens": 9 });
    let to_ollama = json!({ "messages": chat_messages("Be brief."), "stream": false, "format": schema,
        "options": { "temperature": 0, "num_predict": 9 } });
    let ollama_body =
        json!({ "message": { "content": "Paris" }, "done": true, "prompt_eval_count": 12, "eval_count": 3 });

    for (name, path, mut expected, answer) in [
        ("openai", "/chat/completions", to_openai, chat_body("Paris")),
        ("deepseek", "/chat/completions", to_others.clone(), chat_body("Paris")),
        ("qwen", "/chat/completions", to_others, chat_body("Paris")),
        ("codex", "/responses", to_codex.clone(), responses_body("completed")),
        ("o1", "/responses", to_codex, responses_body("completed")),
        ("perplexity", "/v1/agent", to_perplexity, responses_body("completed")),
        ("claude", "/v1/messages", to_claude, messages_body("end_turn")),
        ("ollama", "/api/chat", to_ollama, ollama_body),
    ] {
        let settings = "parameters = { max_tokens = 9, temperature = 1 }";
        let (fixture, server) = mock_vendor(name, settings, [http_response(200, &[], format!("\n\n{answer}"))]).await;
        let mut request = request_with(json!({ "temperature": 0, "json_schema": schema, "stream": true }));
        request.system = Some("Be brief.".to_owned());
        let result = fixture.providers.call(&format!("{name}:tiny:7b"), &request).await;
        assert_eq!(summarize(&result), "Paris 12/3", "{name}: {result:?}");

        let received = server.requests().remove(0);
        expected["model"] = json!("tiny:7b");
        if name != "ollama" {
            expected["temperature"] = json!(0);
            let header = if name == "claude" { "x-api-key:" } else { "authorization: bearer" };
            assert!(received.head.contains(&format!("{header} {KEY}")), "{name}");
        }
        assert!(received.head.starts_with(&format!("post {path} ")), "{}", received.head);
        assert_eq!(received.body, expected, "{name}");
    }
}

#[tokio::test]
async fn the_current_messages_version_has_a_bearer_key_and_no_temperature() {
    let (fixture, server) =
        mock_vendor("claude", "version = '2026-10-21'", [http_response(200, &[], messages_body("max_tokens"))]).await;
    let response = fixture.providers.call("claude", &request_with(json!({ "temperature": 0 }))).await.unwrap();
    let received = server.requests().remove(0);
    assert!(received.head.contains("authorization: bearer"));
    assert!(received.head.contains("anthropic-version: 2026-10-21"));
    assert_eq!(received.body["temperature"], Value::Null);
    assert_eq!(received.body["max_tokens"], 4096);
    assert_eq!(response.metadata["ignored"], json!(["temperature"]));
    assert_eq!(response.metadata["truncated"], true);
}

#[test]
fn the_vendors_own_addresses_get_their_newest_fields() {
    let entry = Entry::default();
    let environment = Environment::default();
    let build = |name, parameters: Value| {
        let provider = Provider { model: Some("m"), ..Provider::new(name, &entry, &environment, "".as_ref()) };
        let request = request_with(parameters);
        let call = Call::new(&request, &entry.parameters);
        api::request::build(&provider, &provider.base_url().unwrap(), &call).unwrap()
    };
    assert_eq!(build("openai", json!({ "max_tokens": 9 })).body["max_completion_tokens"], 9);
    assert_eq!(build("claude", json!({ "top_p": 1 })).ignored_parameters, ["top_p"]);
}

#[tokio::test]
async fn vendor_errors_are_classified_and_only_transient_ones_are_retried() {
    let spend_limit =
        json!({ "error": { "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" } } });
    let own_limit = json!({ "error": { "message": "You have reached your specified API usage limits." } });
    let too_fast = json!({ "error": { "type": "request_rate_limit_exceeded", "code": 429 } });
    let ollama_crash = json!("{\"message\":{\"content\":\"Pa\"},\"done\":false}\n{\"error\":\"it crashed\"}\n");
    let no_text = json!({ "choices": [{ "message": { "content": "" }, "finish_reason": "length" }] });
    for (name, status, body, expected, attempts) in [
        ("claude", 429, error_body("type", "rate_limit_error"), "RateLimited", 3),
        ("claude", 429, spend_limit, "OutOfQuota", 1),
        ("claude", 429, error_body("error_code", "contract_spend_limit_reached"), "OutOfQuota", 1),
        ("claude", 402, error_body("type", "billing_error"), "OutOfQuota", 1),
        ("claude", 400, own_limit, "OutOfQuota", 1),
        ("claude", 529, error_body("type", "overloaded_error"), "RateLimited", 3),
        ("claude", 401, error_body("type", "authentication_error"), "Unauthenticated", 1),
        ("claude", 200, messages_body("refusal"), "Failed 12/3", 1),
        ("openai", 429, error_body("code", "slow_down"), "RateLimited", 3),
        ("openai", 429, error_body("type", "insufficient_quota"), "OutOfQuota", 1),
        ("openai", 403, error_body("code", "model_not_allowed"), "Unauthenticated", 1),
        ("openai", 200, json!("<html>Welcome</html>"), "Failed", 1),
        ("openai", 200, no_text, "Failed", 1),
        ("openai", 200, json!({ "error": { "code": 429 } }), "RateLimited", 3),
        ("openai", 307, json!(""), "Failed", 1),
        ("codex", 429, error_body("code", "project_spend_limit_exceeded"), "OutOfQuota", 1),
        ("o1", 429, error_body("code", "credit_balance_exhausted"), "OutOfQuota", 1),
        ("deepseek", 402, error_body("code", ""), "OutOfQuota", 1),
        ("deepseek", 422, error_body("code", ""), "Failed", 1),
        ("deepseek", 503, json!("busy"), "Failed", 3),
        ("qwen", 429, error_body("code", "insufficient_quota"), "RateLimited", 3),
        ("qwen", 429, error_body("code", "Throttling.RateQuota"), "RateLimited", 3),
        ("qwen", 400, json!({ "code": "Arrearage" }), "OutOfQuota", 1),
        ("perplexity", 429, too_fast, "RateLimited", 3),
        ("perplexity", 200, responses_body("failed"), "Failed 12/3", 1),
        ("perplexity", 200, responses_body("cancelled"), "Failed 12/3", 1),
        ("ollama", 404, json!({ "error": "model not found" }), "Failed", 1),
        ("ollama", 429, json!({ "error": "slow" }), "RateLimited", 3),
        ("ollama", 200, ollama_crash, "Failed", 1),
        ("jules", 503, json!("busy"), "Failed", 1),
    ] {
        let body = body.as_str().map_or(body.to_string(), str::to_owned);
        let (fixture, server) =
            mock_vendor(name, "", vec![http_response(status, &[RETRY_NOW, "location: /else"], &body); 4]).await;
        let result = fixture.providers.call(name, &Request { retries: None, ..request_for("Hi") }).await;
        assert_eq!(summarize(&result), expected, "{name} {status} {body}");
        assert_eq!(server.requests().len(), attempts, "{name} {status} {body}");
        assert!(!result.unwrap_err().message.contains(KEY));
    }
}

#[tokio::test]
async fn a_retry_obeys_the_server_but_no_wait_passes_the_cap_or_the_deadline() {
    let success = http_response(200, &[], chat_body("Paris"));
    for (status, headers, timeout_seconds, expected) in [
        (429, &[RETRY_NOW, "retry-after: 3600"][..], 60, "Paris 12/3"),
        (400, &[RETRY_NOW, "x-should-retry: true"], 60, "Paris 12/3"),
        (500, &[RETRY_NOW, "x-should-retry: false"], 60, "Failed"),
        (429, &["retry-after: 61"], 600, "RateLimited"),
        (429, &["retry-after: 50"], 40, "RateLimited"),
    ] {
        let (fixture, _server) =
            mock_vendor("openai", "", [http_response(status, headers, "no"), success.clone()]).await;
        let request =
            Request { timeout: Some(Duration::from_secs(timeout_seconds)), retries: Some(2), ..request_for("Hi") };
        let result = fixture.providers.call("openai", &request).await;
        assert_eq!(summarize(&result), expected, "{headers:?}");
        match result {
            Ok(response) => assert_eq!(response.metadata["attempts"], 2),
            Err(failure) => assert!(failure.retry_at.is_some()),
        }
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
        let header_map =
            HeaderMap::from_iter(headers.iter().map(|(name, text)| (name.parse().unwrap(), text.parse().unwrap())));
        assert_eq!(requested_wait(&header_map, now).map(|wait| wait.as_millis()), expected, "{headers:?}");
    }
}

#[tokio::test]
async fn a_dropped_connection_an_oversized_answer_and_a_timeout_each_end_the_call() {
    let answer_of_size = |bytes| http_response(200, &[], chat_body(&"a".repeat(bytes)));
    let (fixture, _server) =
        mock_vendor("openai", "", [String::new(), answer_of_size(MAX_ANSWER_BYTES), answer_of_size(MAX_OUTPUT_BYTES)])
            .await;
    for expected in ["Unreachable", "Failed 12/3", "Failed"] {
        assert_eq!(summarize(&fixture.ask("openai").await), expected);
    }
    let short_timeout = Request { timeout: Some(Duration::from_millis(20)), ..request_for("Hi") };
    assert_eq!(fixture.providers.call("openai", &short_timeout).await.unwrap_err().kind, FailureKind::TimedOut);
}

#[tokio::test]
async fn absent_usage_is_unknown_and_perplexity_gives_cost_and_sources() {
    let mut without_usage = responses_body("completed");
    without_usage["usage"] = Value::Null;
    let mut with_cost = responses_body("completed");
    with_cost["usage"]["cost"] = json!({ "total_cost": 0.25 });
    with_cost["output"][0] = json!({ "type": "search_results", "results": [{ "title": "Atlas" }] });
    let (fixture, _server) =
        mock_vendor("perplexity", "", [http_response(200, &[], without_usage), http_response(200, &[], with_cost)])
            .await;
    assert_eq!(summarize(&fixture.ask("perplexity").await), "Paris");
    let result = fixture.ask("perplexity").await;
    assert_eq!(summarize(&result), "Paris 12/3 $0.25");
    assert_eq!(result.unwrap().metadata["sources"][0]["title"], "Atlas");
}

#[tokio::test]
async fn a_jules_job_is_followed_to_its_end() {
    let job = |state: &str| {
        http_response(
            200,
            &[],
            json!({ "id": "7", "state": state, "outputs": [{ "pullRequest": { "title": "Fix it" } }] }),
        )
    };
    let jobs = ["QUEUED", "COMPLETED", "QUEUED", "AWAITING_USER_FEEDBACK"].map(job);
    let (fixture, server) = mock_vendor("jules", "parameters.repo = 'ana/shop'", jobs).await;
    assert_eq!(summarize(&fixture.ask("jules").await), "Job 7 is complete.\nFix it");
    assert!(fixture.ask("jules").await.unwrap_err().message.contains("job 7 is awaiting user feedback"));

    let received = server.requests();
    assert_eq!(received[0].body["sourceContext"]["source"], "sources/github/ana/shop");
    assert!(received[1].head.starts_with("get /sessions/7 "));
    assert!(received[1].head.contains(&format!("x-goog-api-key: {KEY}")));
}
