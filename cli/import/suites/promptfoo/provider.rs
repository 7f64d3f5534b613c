//! Maps one of promptfoo's providers to one of ours.

use serde_json::{Map, Value};

use super::SkipReason;

/// The start of a promptfoo id, and our provider for it. The rest of the id is the model. The first match counts.
const PROVIDER_BY_PREFIX: [(&str, &str); 8] = [
    ("openai:chat:", "openai"),
    ("openai:responses:", "codex"),
    ("anthropic:messages:", "claude"),
    ("anthropic:", "claude"),
    ("ollama:chat:", "ollama"),
    ("ollama:completion:", "ollama"),
    ("alibaba:", "qwen"),
    ("dashscope:", "qwen"),
];
/// The settings that choose an address or a key. A suite may not have them: only the bus's own settings decide where
/// an API key is sent.
const CONNECTION_SETTINGS: [&str; 7] = ["apiBaseUrl", "apiHost", "baseUrl", "url", "apiKey", "apiKeyEnvar", "headers"];

pub struct Provider {
    /// `NAME` or `NAME:MODEL`.
    pub name: String,
    pub parameters: Map<String, Value>,
}

impl Provider {
    /// Reads an entry that is either an id, or a mapping with `id` and `config`.
    pub fn read(entry: &Value) -> Result<Self, SkipReason> {
        let id = entry.as_str().or(entry["id"].as_str()).ok_or("its provider has no id")?;
        let parameters = entry["config"].as_object().cloned().unwrap_or_default();
        if let Some(key) = CONNECTION_SETTINGS.iter().find(|key| parameters.contains_key(**key)) {
            return Err(format!("{id} has {key}, which belongs in providers.toml; then use --provider"));
        }
        if !entry["transform"].is_null() {
            return Err("its provider has a transform, which is JavaScript".to_owned());
        }
        Ok(Self { name: our_name_for(id), parameters })
    }
}

/// An id with no known prefix is taken to be one of our names already.
fn our_name_for(id: &str) -> String {
    for (prefix, provider) in PROVIDER_BY_PREFIX {
        if let Some(model) = id.strip_prefix(prefix) {
            return format!("{provider}:{model}");
        }
    }
    id.to_owned()
}
