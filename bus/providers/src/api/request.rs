//! Translates a request into the body that each API expects.

use serde_json::{Map, Value, json};
use url::Url;

use super::endpoint::{CURRENT_MESSAGES_VERSION, messages_version};
use crate::{
    call::Call,
    catalog::{Format, PERPLEXITY_DEFAULT_MODEL, Vendor},
    failure::Failure,
    prompt::system_with_schema,
    provider::Provider,
    types::Message,
};

/// The Messages API requires `max_tokens`, and has no default for it.
const DEFAULT_MAX_TOKENS: u32 = 4_096;
const SAMPLING_PARAMETERS: [&str; 3] = ["temperature", "top_p", "top_k"];
/// No parameter may set these fields. A streamed response could not be read, and another model would be charged
/// wrongly.
const RESERVED_FIELDS: [&str; 5] = ["model", "messages", "input", "stream", "stream_options"];
/// Ollama wants every other parameter under `options`, and silently ignores one that is in the wrong place.
const OLLAMA_TOP_LEVEL_FIELDS: [&str; 7] =
    ["options", "format", "keep_alive", "think", "tools", "logprobs", "top_logprobs"];

pub struct ApiRequest {
    /// Relative to the provider's base URL.
    pub path: &'static str,
    pub body: Value,
    pub ignored_parameters: Vec<&'static str>,
}

pub fn build(provider: &Provider, base_url: &Url, call: &Call) -> Result<ApiRequest, Failure> {
    let model = provider.require_model()?;
    let format = provider.format;
    let vendor = provider.defaults.vendor;
    let is_openai = base_url.host_str() == Some("api.openai.com");
    let is_current_messages =
        format == Format::Messages && messages_version(provider, base_url) >= CURRENT_MESSAGES_VERSION;

    let mut fields = call.parameters.clone();
    let mut ignored_parameters = remove_fields(&mut fields, &RESERVED_FIELDS);
    if is_current_messages {
        ignored_parameters.extend(remove_fields(&mut fields, &SAMPLING_PARAMETERS));
    }

    // Where the API might not enforce a schema, it also goes in the system prompt. llama.cpp, for one, accepts a schema
    // in a Responses request and then ignores it.
    let schema = fields.shift_remove("json_schema");
    let has_schema_field = vendor == Vendor::Standard && (format != Format::Messages || is_current_messages);
    let is_schema_enforced = has_schema_field && (format != Format::Responses || is_openai);
    let schema_for_prompt = if is_schema_enforced { None } else { schema.as_ref() };
    let system = system_with_schema(call.request.system.as_deref(), schema_for_prompt);

    let messages = &call.request.messages;
    let mut body = BodyBuilder { fields, system, messages, schema, has_schema_field, vendor, is_openai };
    let path = match format {
        Format::Messages => body.fill_for_messages(),
        Format::Responses => body.fill_for_responses(),
        Format::Ollama => body.fill_for_ollama(),
        _ => body.fill_for_chat(),
    };

    // A Perplexity preset brings its own model, which our default must not replace.
    if model != PERPLEXITY_DEFAULT_MODEL || !body.fields.contains_key("preset") {
        body.set("model", model);
    }
    Ok(ApiRequest { path, body: body.fields.into(), ignored_parameters })
}

/// Returns the names that were present.
fn remove_fields(fields: &mut Map<String, Value>, names: &[&'static str]) -> Vec<&'static str> {
    let mut removed = Vec::new();
    for &name in names {
        if fields.shift_remove(name).is_some() {
            removed.push(name);
        }
    }
    removed
}

/// Each `fill_for` method adds the fields of one API, and returns the path to send them to.
struct BodyBuilder<'a> {
    /// The body so far, which starts as the call's parameters.
    fields: Map<String, Value>,
    system: Option<String>,
    messages: &'a [Message],
    schema: Option<Value>,
    /// Whether the API has a field for a JSON schema.
    has_schema_field: bool,
    vendor: Vendor,
    /// Whether the server is OpenAI's own, and not just compatible with it.
    is_openai: bool,
}

impl BodyBuilder<'_> {
    fn fill_for_messages(&mut self) -> &'static str {
        self.fields.entry("max_tokens").or_insert(DEFAULT_MAX_TOKENS.into());
        if let Some(system) = self.system.take() {
            self.set("system", system);
        }
        if self.has_schema_field
            && let Some(schema) = self.schema.take()
        {
            self.set_nested("output_config", "format", json!({ "type": "json_schema", "schema": schema }));
        }
        self.set("messages", Value::from_iter(self.messages.iter().map(chat_message)));
        "messages"
    }

    fn fill_for_responses(&mut self) -> &'static str {
        self.rename("max_tokens", "max_output_tokens");
        if let Some(system) = self.system.take() {
            self.set("instructions", system);
        }
        if self.has_schema_field
            && let Some(schema) = self.schema.take()
        {
            let format = json!({ "type": "json_schema", "name": "answer", "strict": false, "schema": schema });
            self.set_nested("text", "format", format);
        }

        let is_perplexity = self.vendor == Vendor::Perplexity;
        if is_perplexity && !self.fields.contains_key("preset") {
            self.fields.entry("tools").or_insert(json!([{ "type": "web_search" }]));
        }
        self.set("input", Value::from_iter(self.messages.iter().map(input_item)));
        if is_perplexity { "agent" } else { "responses" }
    }

    fn fill_for_ollama(&mut self) -> &'static str {
        self.rename("max_tokens", "num_predict");
        let (top_level, options): (Map<_, _>, Map<_, _>) = std::mem::take(&mut self.fields)
            .into_iter()
            .partition(|(name, _)| OLLAMA_TOP_LEVEL_FIELDS.contains(&name.as_str()));
        self.fields = top_level;
        for (name, value) in options {
            self.set_nested("options", &name, value);
        }

        if let Some(schema) = self.schema.take() {
            self.set("format", schema);
        }
        self.set("stream", false);
        self.set("messages", self.messages_with_system());
        "api/chat"
    }

    fn fill_for_chat(&mut self) -> &'static str {
        // OpenAI's reasoning models refuse the old name, and many compatible servers know no other.
        if self.is_openai {
            self.rename("max_tokens", "max_completion_tokens");
        }
        if let Some(schema) = self.schema.take() {
            let format = if self.has_schema_field {
                json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } })
            } else {
                json!({ "type": "json_object" })
            };
            self.set("response_format", format);
        }
        self.set("messages", self.messages_with_system());
        "chat/completions"
    }

    fn messages_with_system(&self) -> Vec<Value> {
        let mut messages = Vec::new();
        if let Some(system) = &self.system {
            messages.push(json!({ "role": "system", "content": system }));
        }
        messages.extend(self.messages.iter().map(chat_message));
        messages
    }

    fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.fields.insert(name.to_owned(), value.into());
    }

    /// Sets a field inside an object, and keeps whatever else the parameters have put in that object.
    fn set_nested(&mut self, outer: &str, inner: &str, value: Value) {
        if let Some(object) = self.fields.entry(outer).or_insert(json!({})).as_object_mut() {
            object.insert(inner.to_owned(), value);
        }
    }

    /// If the parameters use both names, the API's own wins.
    fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.fields.shift_remove(from) {
            self.fields.entry(to).or_insert(value);
        }
    }
}

fn chat_message(message: &Message) -> Value {
    json!({ "role": message.role, "content": message.content })
}

fn input_item(message: &Message) -> Value {
    json!({ "type": "message", "role": message.role, "content": message.content })
}
