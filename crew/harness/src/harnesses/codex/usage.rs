//! Where Codex states its usage, and who pays for it.

use std::path::{Path, PathBuf};

use crewbus_local::environment::variable;
use crewbus_protocol::{Label, usage::TokenCounts};
use serde_json::Value;

use super::read_config;
use crate::{
    json::{read_file, text},
    settings_folder::SettingsFolder,
    usage_record::{Call, SessionParser, UsageRecord, count, model_name, timestamp},
};

/// Its built-in providers for `--oss`.
const LOCAL_PROVIDERS: [&str; 2] = ["ollama", "lmstudio"];

pub fn uses_subscription(folder: &SettingsFolder) -> bool {
    // If the file does not parse, Codex does not run.
    let config = read_config(&folder.source.join("config.toml")).unwrap_or_default();
    let provider = &config["model_providers"][text(&config["model_provider"])];
    let uses_login =
        matches!(text(&config["model_provider"]), "" | "openai") || provider["requires_openai_auth"] == true;
    if !uses_login || variable("CODEX_API_KEY").is_some() {
        return false;
    }
    let login = read_file(&folder.source.join("auth.json"));
    variable("CODEX_ACCESS_TOKEN").is_some() || (login["tokens"].is_object() && login["auth_mode"] != "apikey")
}

pub fn tokens(usage: &Value) -> TokenCounts {
    TokenCounts {
        tokens_in: count(&usage["input_tokens"]),
        tokens_out: count(&usage["output_tokens"]),
        tokens_cache_read: count(&usage["cached_input_tokens"]),
        tokens_cache_write: count(&usage["cache_write_input_tokens"]),
        tokens_reasoning: count(&usage["reasoning_output_tokens"]),
    }
}

/// Reads the file of one thread. Each subagent has a thread of its own.
#[derive(Default)]
pub struct SessionFileParser {
    directory: Option<PathBuf>,
    is_local: bool,
    /// The model of the current turn.
    model: Option<Label>,
    /// Whether the file has a `token_usage_record` for each call. Older versions write only `token_count`, which comes
    /// later, after the call's tools have run.
    has_usage_records: bool,
}

impl SessionParser for SessionFileParser {
    fn read_line(&mut self, line: &Value) -> Vec<UsageRecord> {
        let payload = &line["payload"];
        let call = |id: String, usage: &Value| {
            vec![UsageRecord::Call(Call {
                id,
                model: model_name(&payload["model"]).or(self.model.clone()),
                tokens: tokens(usage),
                is_complete: true,
                at: timestamp(line),
                is_local: self.is_local,
                ..Call::default()
            })]
        };

        match text(&line["type"]) {
            "session_meta" if self.directory.is_none() => {
                self.directory = payload["cwd"].as_str().map(PathBuf::from);
                self.is_local = LOCAL_PROVIDERS.contains(&text(&payload["model_provider"]));
            }
            "turn_context" => self.model = model_name(&payload["model"]),
            "token_usage_record" => {
                self.has_usage_records = true;
                // Some providers give every response the same id.
                let id = format!("{} {}", payload["response_id"], payload["thread_token_usage"]);
                return call(id, &payload["usage"]);
            }
            // It is repeated when only a rate limit has changed, so the running total serves as the call's id.
            "event_msg" if payload["type"] == "token_count" && !self.has_usage_records => {
                return call(payload["info"]["total_token_usage"].to_string(), &payload["info"]["last_token_usage"]);
            }
            _ => {}
        }
        Vec::new()
    }

    fn was_started_in(&self, directory: &Path) -> Option<bool> {
        Some(self.directory.as_ref()?.starts_with(directory))
    }
}
