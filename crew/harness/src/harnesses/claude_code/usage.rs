//! Where Claude Code states its usage, and who pays for it.

use std::path::{Path, PathBuf};

use crewbus_local::environment::variable;
use crewbus_protocol::{Timestamp, usage::TokenCounts};
use serde_json::Value;

use crate::{
    json::{read_file, text},
    settings_folder::SettingsFolder,
    usage_record::{Call, ModelTotals, SessionParser, UsageRecord, count, merge_by_model, model_name, timestamp},
};

/// With any of these, it does not use a subscription's login even if it has one.
const API_VARIABLES: [&str; 5] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_VERTEX",
    "CLAUDE_CODE_USE_FOUNDRY",
];

pub fn uses_subscription(folder: &SettingsFolder) -> bool {
    let settings = read_file(&folder.source.join("settings.json"));
    let is_set = |name: &str| variable(name).is_some() || !text(&settings["env"][name]).is_empty();
    if API_VARIABLES.into_iter().any(is_set) || settings["apiKeyHelper"].is_string() {
        return false;
    }
    if is_set("CLAUDE_CODE_OAUTH_TOKEN") {
        return true;
    }
    // On macOS the login is in the keychain, and only the account is in a file.
    let account = || read_file(&folder.source.with_extension("json"))["oauthAccount"].take();
    read_file(&folder.source.join(".credentials.json"))["claudeAiOauth"].is_object()
        || text(&account()["billingType"]).contains("subscription")
}

/// A message of the model. It is stated once for each of its parts, and its output may not be counted until the last.
pub fn call(message: &Value, at: Option<Timestamp>) -> Call {
    Call {
        model: model_name(&message["model"]),
        is_complete: message["stop_reason"].is_string(),
        at,
        ..call_with_usage(text(&message["id"]), &message["usage"])
    }
}

/// The events that begin and end a message of the main loop have its usage.
pub fn call_in_stream_event(event: &Value) -> Option<Call> {
    let inner = &event["event"];
    match text(&inner["type"]) {
        "message_start" => Some(call(&inner["message"], None)),
        "message_delta" => {
            Some(Call { is_complete: true, ..call_with_usage(event["api_message_id"].as_str()?, &inner["usage"]) })
        }
        _ => None,
    }
}

fn call_with_usage(id: &str, usage: &Value) -> Call {
    let tokens_cache_write_1h = count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]);
    Call { id: id.to_owned(), tokens: message_tokens(usage), tokens_cache_write_1h, ..Call::default() }
}

fn message_tokens(usage: &Value) -> TokenCounts {
    let tokens_cache_read = count(&usage["cache_read_input_tokens"]);
    let tokens_cache_write = count(&usage["cache_creation_input_tokens"]);
    TokenCounts {
        tokens_in: count(&usage["input_tokens"]) + tokens_cache_read + tokens_cache_write,
        tokens_out: count(&usage["output_tokens"]),
        tokens_cache_read,
        tokens_cache_write,
        tokens_reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
    }
}

/// Reads `modelUsage`, which has the totals of a session with its subagents and side calls.
pub fn totals(event: &Value) -> Vec<ModelTotals> {
    let mut models = Vec::new();
    for (name, usage) in event["modelUsage"].as_object().into_iter().flatten() {
        let tokens_cache_read = count(&usage["cacheReadInputTokens"]);
        let tokens_cache_write = count(&usage["cacheCreationInputTokens"]);
        let tokens = TokenCounts {
            tokens_in: count(&usage["inputTokens"]) + tokens_cache_read + tokens_cache_write,
            tokens_out: count(&usage["outputTokens"]),
            tokens_cache_read,
            tokens_cache_write,
            tokens_reasoning: count(&usage["thinkingTokens"]),
        };
        // For a model that it does not know, its figure is a guess.
        let knows_price = usage["costBasis"] == "list" || event["hasUnknownModelCost"] == false;
        let cost_usd = usage["costUSD"].as_f64().filter(|_| knows_price);
        // The suffix selects a larger context window, and the vendor's answers do not have it.
        models.push(ModelTotals { model: name.trim_end_matches("[1m]").parse().ok(), tokens, cost_usd });
    }
    merge_by_model(models)
}

/// Reads the file of a session, or of one of its subagents.
pub struct SessionFileParser {
    started_at: Timestamp,
    directory: Option<PathBuf>,
    /// The latest call, if no line has said that it is complete.
    open_call: Option<Call>,
    has_earlier_calls: bool,
    has_new_calls: bool,
    /// The totals that the latest earlier run has stored. A resumed session counts on from them.
    earlier_totals: Option<Vec<ModelTotals>>,
}

impl SessionFileParser {
    pub fn new(started_at: Timestamp) -> Self {
        Self {
            started_at,
            directory: None,
            open_call: None,
            has_earlier_calls: false,
            has_new_calls: false,
            earlier_totals: None,
        }
    }

    fn read_message(&mut self, line: &Value) -> Vec<UsageRecord> {
        let call = call(&line["message"], timestamp(line));
        if call.at.is_some_and(|at| at < self.started_at) {
            self.has_earlier_calls = true;
        } else {
            self.has_new_calls = true;
        }

        let mut records = Vec::new();
        // The calls of one file do not overlap.
        if let Some(previous) = self.open_call.take().filter(|previous| previous.id != call.id) {
            records.push(UsageRecord::Call(Call { is_complete: true, ..previous }));
        }
        if !call.is_complete {
            self.open_call = Some(call.clone());
        }
        records.push(UsageRecord::Call(call));
        records
    }

    /// Each run ends by storing the session's totals. The line has no time, so the calls before it tell whose it is.
    fn read_totals(&mut self, line: &Value) -> Option<UsageRecord> {
        let mut models = totals(line);
        if !self.has_new_calls {
            self.earlier_totals = Some(models);
            return None;
        }

        if self.has_earlier_calls {
            for earlier in self.earlier_totals.as_ref()? {
                if let Some(total) = models.iter_mut().find(|total| total.model == earlier.model) {
                    total.tokens = total.tokens.since(earlier.tokens);
                    total.cost_usd = total.cost_usd.zip(earlier.cost_usd).map(|(cost, earlier)| cost - earlier);
                }
            }
        }
        Some(UsageRecord::StoredTotals { session: text(&line["sessionId"]).to_owned(), models })
    }
}

impl SessionParser for SessionFileParser {
    fn read_line(&mut self, line: &Value) -> Vec<UsageRecord> {
        if self.directory.is_none() {
            self.directory = line["cwd"].as_str().map(PathBuf::from);
        }
        match text(&line["type"]) {
            "assistant" => self.read_message(line),
            "cost-state" => Vec::from_iter(self.read_totals(line)),
            _ => Vec::new(),
        }
    }

    fn was_started_in(&self, directory: &Path) -> Option<bool> {
        Some(self.directory.as_ref()?.starts_with(directory))
    }
}
