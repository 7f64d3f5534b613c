//! Reads each API's answer. Status 200 proves nothing, so the body must say that it is one.

use crewbus_harness::json::{items, text};
use crewbus_protocol::usage::Used;
use serde_json::{Map, Value, json};

use super::{
    Endpoint,
    http::Reply,
    refusal::{self, Refusal},
};
use crate::{Failure, Response, catalog::Format, failed, usage};

const CUT_OFF: [&str; 4] = ["length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"];
const UNFINISHED: [&str; 3] = ["refusal", "content_filter", "insufficient_system_resource"];

fn joined<'a>(parts: impl Iterator<Item = &'a Value>, kind: &str) -> Option<String> {
    let texts = parts.filter(|part| part["type"] == kind).filter_map(|part| part["text"].as_str());
    texts.map(str::to_owned).reduce(|all, next| all + &next)
}

fn of_type<'a>(body: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&body["output"]).filter(move |item| item["type"] == kind)
}

/// Cached tokens are inside every input count but Anthropic's.
fn used(format: Format, body: &Value) -> Option<Used> {
    let (counts, cost) = (&body["usage"], &body["usage"]["cost"]["total_cost"]);
    match format {
        Format::Messages => {
            let inputs = ["/input_tokens", "/cache_creation_input_tokens", "/cache_read_input_tokens"];
            usage::read(counts, &inputs, &["/output_tokens"], cost)
        }
        Format::Responses => usage::read(counts, &["/input_tokens"], &["/output_tokens"], cost),
        Format::Ollama => usage::read(body, &["/prompt_eval_count"], &["/eval_count"], cost),
        _ => usage::read(counts, &["/prompt_tokens"], &["/completion_tokens"], cost),
    }
}

/// The text, and why it ends.
fn said(format: Format, body: &Value) -> (Option<String>, &str) {
    match format {
        Format::Messages => {
            let is_empty = body["content"].as_array().is_some_and(Vec::is_empty);
            (joined(items(&body["content"]), "text").or(is_empty.then(String::new)), text(&body["stop_reason"]))
        }
        Format::Responses => {
            let parts = || of_type(body, "message").flat_map(|message| items(&message["content"]));
            let reason = body["incomplete_details"]["reason"].as_str().unwrap_or(text(&body["status"]));
            let has_ended = matches!(reason, "completed" | "") || CUT_OFF.contains(&reason);
            let has_refused = parts().any(|part| part["type"] == "refusal");
            (joined(parts(), "output_text").filter(|_| has_ended), if has_refused { "refusal" } else { reason })
        }
        Format::Ollama => {
            let content = body["message"]["content"].as_str().filter(|_| body["done"] != false);
            (content.map(str::to_owned), text(&body["done_reason"]))
        }
        _ => {
            let (message, reason) = (&body["choices"][0]["message"], text(&body["choices"][0]["finish_reason"]));
            let content = message["content"].as_str().map(str::to_owned);
            let reason = if text(&message["refusal"]).is_empty() { reason } else { "refusal" };
            (content.or_else(|| joined(items(&message["content"]), "text")), reason)
        }
    }
}

pub fn read(endpoint: &Endpoint, reply: &Reply) -> Result<Response, Refusal> {
    let (format, body) = (endpoint.provider.format, &reply.body);
    let usage = used(format, body);
    let charged = |refusal: Refusal| Refusal { failure: Failure { usage, ..refusal.failure }, ..refusal };
    refusal::check(endpoint, reply).map_err(charged)?;
    let (content, reason) = said(format, body);
    let is_cut_off = CUT_OFF.contains(&reason);
    let why = match content {
        Some(content) if !(UNFINISHED.contains(&reason) || is_cut_off && content.is_empty()) => {
            let sources = Vec::from_iter(of_type(body, "search_results").flat_map(|item| items(&item["results"])));
            let metadata = [
                body["id"].as_str().map(|id| ("id", json!(id))),
                (!reason.is_empty()).then(|| ("stop_reason", json!(reason))),
                is_cut_off.then_some(("truncated", json!(true))),
                (!sources.is_empty()).then(|| ("sources", json!(sources))),
            ];
            let metadata = Map::from_iter(metadata.into_iter().flatten().map(|(name, value)| (name.to_owned(), value)));
            let model = body["model"].as_str().filter(|model| !model.is_empty()).map(str::to_owned);
            return Ok(Response { content, model, usage, metadata });
        }
        _ if is_cut_off => "it ran out of tokens before any text; raise max_tokens".to_owned(),
        _ if reason.is_empty() => format!("its reply is no answer; check base_url and format. It was: {body}"),
        _ => format!("it gave no answer, and stopped with: {reason}"),
    };
    Err(charged(failed(why).into()))
}
