//! What a harness says about its usage, in a form that is the same for all harnesses.

use std::{collections::BTreeMap, path::Path};

use crewbus_protocol::{
    Label, Timestamp,
    usage::{MAX_TOKENS, TokenCounts},
};
use serde_json::Value;

/// One statement of a harness about its usage.
#[derive(Clone)]
pub enum UsageRecord {
    Call(Call),
    /// The totals that it has printed for this run.
    RunTotals(Vec<ModelTotals>),
    /// The totals that it has printed for its session. They include earlier runs, if it has resumed the session.
    SessionTotals(Vec<ModelTotals>),
    /// What this run has added to one session, by that session's file.
    StoredTotals {
        session: String,
        models: Vec<ModelTotals>,
    },
}

/// One call to a model. A harness may state it several times, with counts that grow.
#[derive(Clone, Default)]
pub struct Call {
    pub id: String,
    pub model: Option<Label>,
    pub tokens: TokenCounts,
    /// Whether the model's answer has ended, so that the counts are final.
    pub is_complete: bool,
    /// When it was made, if the source may also have the calls of earlier runs.
    pub at: Option<Timestamp>,
    /// The part of the cache writes that is kept for an hour, which costs more.
    pub tokens_cache_write_1h: u64,
    /// Whether the model runs on the user's own machine, and so costs nothing.
    pub is_local: bool,
}

/// What one model has used in all.
#[derive(Clone, Default)]
pub struct ModelTotals {
    pub model: Option<Label>,
    pub tokens: TokenCounts,
    /// The harness's own figure, if it knows the model's price.
    pub cost_usd: Option<f64>,
}

impl ModelTotals {
    pub fn without_cost(model: Option<Label>, tokens: TokenCounts) -> Self {
        Self { model, tokens, cost_usd: None }
    }
}

/// Adds up the totals that name the same model. The sum has a cost only if each of them has one.
pub fn merge_by_model(totals: impl IntoIterator<Item = ModelTotals>) -> Vec<ModelTotals> {
    let mut merged = BTreeMap::new();
    for ModelTotals { model, tokens, cost_usd } in totals {
        let zero = ModelTotals { model: model.clone(), cost_usd: Some(0.0), ..ModelTotals::default() };
        let sum = merged.entry(model).or_insert(zero);
        sum.tokens += tokens;
        sum.cost_usd = sum.cost_usd.zip(cost_usd).map(|(sum, cost)| sum + cost);
    }
    merged.into_values().collect()
}

/// Understands one session file, which has a JSON object on each line.
pub trait SessionParser: Send {
    fn read_line(&mut self, line: &Value) -> Vec<UsageRecord>;

    /// Whether the session was started in `directory`. It is `None` until a line has said where it was started.
    fn was_started_in(&self, directory: &Path) -> Option<bool>;
}

/// A count of tokens. One that is absent is zero.
pub fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(MAX_TOKENS)
}

pub fn model_name(value: &Value) -> Option<Label> {
    value.as_str()?.parse().ok()
}

pub fn timestamp(line: &Value) -> Option<Timestamp> {
    line["timestamp"].as_str()?.parse().ok()
}
