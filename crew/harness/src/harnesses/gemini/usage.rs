//! Where Gemini CLI states its usage, and who pays for it.

use std::path::Path;

use crewbus_local::environment::variable;
use crewbus_protocol::{sha256, usage::TokenCounts};
use serde_json::Value;

use super::{SETTINGS_FILE, read_settings};
use crate::{
    json::text,
    settings_folder::SettingsFolder,
    usage_record::{Call, ModelTotals, SessionParser, UsageRecord, count, model_name, timestamp},
};

pub fn uses_subscription(folder: &SettingsFolder) -> bool {
    // If the file does not parse, Gemini CLI does not run.
    let settings = read_settings(&folder.source.join(SETTINGS_FILE)).unwrap_or_default();
    match settings["security"]["auth"]["selectedType"].as_str() {
        Some(method) => method == "oauth-personal",
        None => variable("GOOGLE_GENAI_USE_GCA").is_some_and(|value| value == "true"),
    }
}

/// Reads the `stats` of a result. They do not name thinking, which is what the total has beyond input and output.
pub fn totals(stats: &Value) -> Vec<ModelTotals> {
    let tokens = |stats: &Value| {
        let tokens_in = count(&stats["input_tokens"]);
        let answer = count(&stats["output_tokens"]);
        let tokens_reasoning = count(&stats["total_tokens"]).saturating_sub(tokens_in + answer);
        TokenCounts {
            tokens_cache_read: count(&stats["cached"]),
            tokens_reasoning,
            ..TokenCounts::in_and_out(tokens_in, answer + tokens_reasoning)
        }
    };
    match stats["models"].as_object() {
        Some(models) => {
            models.iter().map(|(name, stats)| ModelTotals::without_cost(name.parse().ok(), tokens(stats))).collect()
        }
        None => vec![ModelTotals::without_cost(None, tokens(stats))],
    }
}

/// Reads the file of a session, or of one of its subagents. A message is written again whenever it changes.
#[derive(Default)]
pub struct SessionFileParser {
    /// The hash of the directory in which the session was started.
    project_hash: Option<String>,
}

impl SessionParser for SessionFileParser {
    fn read_line(&mut self, line: &Value) -> Vec<UsageRecord> {
        if self.project_hash.is_none() {
            self.project_hash = line["projectHash"].as_str().map(str::to_owned);
        }
        let usage = &line["tokens"];
        if line["type"] != "gemini" || !usage.is_object() {
            return Vec::new();
        }

        // Its `output` is without the thinking, and its `input` is without what the vendor's own tools have fetched.
        let tokens_reasoning = count(&usage["thoughts"]);
        let tokens_in = count(&usage["input"]) + count(&usage["tool"]);
        let tokens = TokenCounts {
            tokens_cache_read: count(&usage["cached"]),
            tokens_reasoning,
            ..TokenCounts::in_and_out(tokens_in, count(&usage["output"]) + tokens_reasoning)
        };
        vec![UsageRecord::Call(Call {
            id: text(&line["id"]).to_owned(),
            model: model_name(&line["model"]),
            tokens,
            is_complete: true,
            at: timestamp(line),
            ..Call::default()
        })]
    }

    fn was_started_in(&self, directory: &Path) -> Option<bool> {
        Some(*self.project_hash.as_ref()? == sha256(directory.as_os_str().as_encoded_bytes()))
    }
}
