//! Reads the answer out of each API's response. Status 200 proves nothing, so the body itself must show that it is one.

use crewbus_harness::json::{items, text};
use serde_json::{Map, Value, json};

use super::{
    endpoint::{Endpoint, HttpResponse},
    error::{self, AttemptError},
    usage,
};
use crate::{catalog::Format, failure::Failure, types::Response};

/// The stop reasons of an answer that ran out of tokens. Its text is still used.
const TRUNCATION_REASONS: [&str; 4] = ["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"];
/// The stop reasons after which any text is not an answer.
const ABORT_REASONS: [&str; 3] = ["refusal", "content_filter", "insufficient_system_resource"];

/// What the model produced.
struct Completion<'a> {
    content: Option<String>,
    /// It is empty if the response gives none.
    stop_reason: &'a str,
}

pub fn parse(endpoint: &Endpoint, http_response: &HttpResponse) -> Result<Response, AttemptError> {
    let format = endpoint.provider.format;
    let body = &http_response.body;
    let usage = usage::read(format, body);
    if let Err(mut error) = error::check(endpoint, http_response) {
        error.failure.usage = usage;
        return Err(error);
    }

    let Completion { content, stop_reason } = read_completion(format, body);
    let is_truncated = TRUNCATION_REASONS.contains(&stop_reason);
    let is_aborted = ABORT_REASONS.contains(&stop_reason);
    if let Some(content) = content
        && !is_aborted
        && !(is_truncated && content.is_empty())
    {
        let model = body["model"].as_str().filter(|model| !model.is_empty()).map(str::to_owned);
        return Ok(Response { content, model, usage, metadata: read_metadata(body, stop_reason) });
    }

    let message = if is_truncated {
        "it ran out of tokens before any text; raise max_tokens".to_owned()
    } else if stop_reason.is_empty() {
        format!("its reply holds no answer; check base_url and format. It was: {body}")
    } else {
        format!("it gave no answer, and stopped with: {stop_reason}")
    };
    Err(AttemptError::permanent(Failure::other(message).with_usage(usage)))
}

fn read_metadata(body: &Value, stop_reason: &str) -> Map<String, Value> {
    let mut metadata = Map::new();
    if let Some(id) = body["id"].as_str() {
        metadata.insert("id".to_owned(), id.into());
    }
    if !stop_reason.is_empty() {
        metadata.insert("stop_reason".to_owned(), stop_reason.into());
    }
    if TRUNCATION_REASONS.contains(&stop_reason) {
        metadata.insert("truncated".to_owned(), true.into());
    }
    let sources: Vec<_> = output_items(body, "search_results").flat_map(|item| items(&item["results"])).collect();
    if !sources.is_empty() {
        metadata.insert("sources".to_owned(), json!(sources));
    }
    metadata
}

fn read_completion(format: Format, body: &Value) -> Completion<'_> {
    match format {
        Format::Messages => read_messages_completion(body),
        Format::Responses => read_responses_completion(body),
        Format::Ollama => read_ollama_completion(body),
        _ => read_chat_completion(body),
    }
}

fn read_messages_completion(body: &Value) -> Completion<'_> {
    let parts = &body["content"];
    let is_empty_answer = parts.as_array().is_some_and(Vec::is_empty);
    let content = if is_empty_answer { Some(String::new()) } else { join_text(items(parts), "text") };
    Completion { content, stop_reason: text(&body["stop_reason"]) }
}

fn read_responses_completion(body: &Value) -> Completion<'_> {
    let parts: Vec<_> = output_items(body, "message").flat_map(|message| items(&message["content"])).collect();
    let reason = body["incomplete_details"]["reason"].as_str().unwrap_or(text(&body["status"]));
    let has_refused = parts.iter().any(|part| part["type"] == "refusal");

    // A response that failed or was cancelled can still hold some text.
    let has_usable_text = matches!(reason, "completed" | "") || TRUNCATION_REASONS.contains(&reason);
    let content = if has_usable_text { join_text(parts.into_iter(), "output_text") } else { None };
    Completion { content, stop_reason: if has_refused { "refusal" } else { reason } }
}

fn read_ollama_completion(body: &Value) -> Completion<'_> {
    let is_partial = body["done"] == false;
    let content = if is_partial { None } else { body["message"]["content"].as_str().map(str::to_owned) };
    Completion { content, stop_reason: text(&body["done_reason"]) }
}

fn read_chat_completion(body: &Value) -> Completion<'_> {
    let choice = &body["choices"][0];
    let message = &choice["message"];
    let content = match message["content"].as_str() {
        Some(content) => Some(content.to_owned()),
        None => join_text(items(&message["content"]), "text"),
    };
    let has_refused = !text(&message["refusal"]).is_empty();
    Completion { content, stop_reason: if has_refused { "refusal" } else { text(&choice["finish_reason"]) } }
}

/// The items of one type in a Responses API body.
fn output_items<'a>(body: &'a Value, item_type: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&body["output"]).filter(move |item| item["type"] == item_type)
}

/// Joins the text of the parts of one type, or returns `None` if there are none.
fn join_text<'a>(parts: impl Iterator<Item = &'a Value>, part_type: &str) -> Option<String> {
    let texts: Vec<_> =
        parts.filter(|part| part["type"] == part_type).filter_map(|part| part["text"].as_str()).collect();
    (!texts.is_empty()).then(|| texts.concat())
}
