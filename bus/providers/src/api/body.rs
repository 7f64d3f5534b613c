//! A request in each API's words.

use serde_json::{Map, Value, json};
use url::Url;

use super::http::{CURRENT_MESSAGES, messages_version};
use crate::{
    Call, Failure,
    catalog::{Format, SONAR, Vendor},
    prompt::with_schema,
    provider::Provider,
};

/// The Messages API has no default.
const MAX_TOKENS: u32 = 4_096;
const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
/// No parameter may set these. A stream could not be read, and another model would be charged as the wrong one.
const OURS: [&str; 5] = ["model", "messages", "input", "stream", "stream_options"];
/// Ollama wants any other parameter under `options`, and is silent about one in the wrong place.
const OLLAMA_FIELDS: [&str; 6] = ["format", "keep_alive", "think", "tools", "logprobs", "top_logprobs"];

pub struct Written {
    pub path: &'static str,
    pub body: Value,
    /// The parameters that were left out.
    pub ignored: Vec<&'static str>,
}

fn rename(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.shift_remove(from) {
        fields.entry(to).or_insert(value);
    }
}

/// Sets a field of an object that the parameters may have begun.
fn nest(fields: &mut Map<String, Value>, outer: &str, inner: &str, value: Value) {
    if let Some(object) = fields.entry(outer).or_insert(json!({})).as_object_mut() {
        object.insert(inner.to_owned(), value);
    }
}

pub fn write(provider: &Provider, base: &Url, call: &Call) -> Result<Written, Failure> {
    let (model, vendor, mut fields) = (provider.needed_model()?, provider.known.vendor, call.parameters.clone());
    let is_current = provider.format == Format::Messages && messages_version(provider, base) >= CURRENT_MESSAGES;
    let unwanted = OURS.into_iter().chain(SAMPLING.into_iter().filter(|_| is_current));
    let ignored = unwanted.filter(|name| fields.shift_remove(*name).is_some()).collect();
    // Where a schema may not be enforced, the model is at least told of it.
    let schema = fields.shift_remove("json_schema");
    let has_field = vendor == Vendor::Plain && (provider.format != Format::Messages || is_current);
    // llama.cpp accepts one in a Responses request, and then ignores it.
    let is_openai = base.host_str() == Some("api.openai.com");
    let is_told = !has_field || (provider.format == Format::Responses && !is_openai);
    let system = with_schema(call.request.system.as_deref(), schema.as_ref().filter(|_| is_told));
    let turns = call.request.messages.iter().map(|message| json!({ "role": message.role, "content": message.content }));
    let all_turns = || {
        let system = system.iter().map(|system| json!({ "role": "system", "content": system }));
        Value::from_iter(system.chain(turns.clone()))
    };
    let (path, name, turns) = match provider.format {
        Format::Messages => {
            fields.entry("max_tokens").or_insert(MAX_TOKENS.into());
            fields.extend(system.map(|system| ("system".to_owned(), system.into())));
            if let Some(schema) = schema.filter(|_| has_field) {
                nest(&mut fields, "output_config", "format", json!({ "type": "json_schema", "schema": schema }));
            }
            ("messages", "messages", turns.collect())
        }
        Format::Responses => {
            rename(&mut fields, "max_tokens", "max_output_tokens");
            fields.extend(system.map(|system| ("instructions".to_owned(), system.into())));
            if let Some(schema) = schema.filter(|_| has_field) {
                let format = json!({ "type": "json_schema", "name": "answer", "strict": false, "schema": schema });
                nest(&mut fields, "text", "format", format);
            }
            if vendor == Vendor::Perplexity && !fields.contains_key("preset") {
                fields.entry("tools").or_insert(json!([{ "type": "web_search" }]));
            }
            let items =
                turns.map(|turn| json!({ "type": "message", "role": turn["role"], "content": turn["content"] }));
            (if vendor == Vendor::Perplexity { "agent" } else { "responses" }, "input", items.collect())
        }
        Format::Ollama => {
            rename(&mut fields, "max_tokens", "num_predict");
            let (top, options): (Map<_, _>, Map<_, _>) =
                fields.into_iter().partition(|(name, _)| name == "options" || OLLAMA_FIELDS.contains(&name.as_str()));
            fields = top;
            options.into_iter().for_each(|(name, value)| nest(&mut fields, "options", &name, value));
            fields.extend(schema.map(|schema| ("format".to_owned(), schema)));
            fields.insert("stream".to_owned(), false.into());
            ("api/chat", "messages", all_turns())
        }
        _ => {
            // OpenAI's reasoning models refuse the old name, and many compatible servers know no other.
            if is_openai {
                rename(&mut fields, "max_tokens", "max_completion_tokens");
            }
            let format = schema.map(|schema| match has_field {
                true => json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } }),
                false => json!({ "type": "json_object" }),
            });
            fields.extend(format.map(|format| ("response_format".to_owned(), format)));
            ("chat/completions", "messages", all_turns())
        }
    };
    fields.insert(name.to_owned(), turns);
    // A preset brings its own model, which our default must not displace.
    if !(model == SONAR && fields.contains_key("preset")) {
        fields.insert("model".to_owned(), model.into());
    }
    Ok(Written { path, body: fields.into(), ignored })
}
