//! What a call used, and how vendors' counts become the bus's, within the bounds that the bus accepts.

use crewbus_protocol::usage::{MAX_TOKENS, MAX_USD, TokenCounts, TokenUsage};
use serde_json::Value;

/// What one call used.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// One entry for each model. None means that the usage is unknown, not that it is zero.
    pub models: Vec<ModelUsage>,
    pub billing: Billing,
    /// Why some usage may have been missed, one sentence for each cause.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ModelUsage {
    /// It is `None` only until the call has ended.
    pub model: Option<String>,
    pub usage: TokenUsage,
    /// The part of the cache writes that is kept for an hour, which costs more.
    pub tokens_cache_write_1h: u64,
}

/// How a call is paid for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Billing {
    #[default]
    PerToken,
    Subscription,
    /// The model runs on the owner's own server, so no vendor's price applies.
    Local,
}

impl Usage {
    /// The usage of one model, if it is known.
    pub(crate) fn of(model: Option<&str>, usage: Option<TokenUsage>) -> Self {
        let mut result = Self::default();
        if let Some(usage) = usage {
            let model = model.filter(|name| !name.is_empty()).map(str::to_owned);
            result.add(ModelUsage { model, usage, tokens_cache_write_1h: 0 });
        }
        result
    }

    pub(crate) fn add(&mut self, added: ModelUsage) {
        let index = self.models.iter().position(|entry| entry.model == added.model).unwrap_or(self.models.len());
        if index == self.models.len() {
            self.models.push(ModelUsage { model: added.model, ..ModelUsage::default() });
        }
        let entry = &mut self.models[index];
        entry.usage = sum(entry.usage, added.usage);
        let kept_for_an_hour = entry.tokens_cache_write_1h.saturating_add(added.tokens_cache_write_1h);
        entry.tokens_cache_write_1h = kept_for_an_hour.min(entry.usage.tokens.tokens_cache_write);
    }

    pub(crate) fn add_all(&mut self, other: Self) {
        for entry in other.models {
            self.add(entry);
        }
    }

    /// Gives what no model was named for to `model`, and puts that model first.
    pub(crate) fn attribute_to(&mut self, model: &str) {
        for entry in std::mem::take(&mut self.models) {
            self.add(ModelUsage { model: entry.model.or_else(|| Some(model.to_owned())), ..entry });
        }
        self.models.sort_by_key(|entry| entry.model.as_deref() != Some(model));
    }

    /// All the models together.
    pub fn total(&self) -> Option<TokenUsage> {
        total(self.models.iter().map(|entry| entry.usage))
    }
}

/// Adds up usages. The cost is unknown only if it is unknown in all of them.
pub fn total(usages: impl IntoIterator<Item = TokenUsage>) -> Option<TokenUsage> {
    usages.into_iter().reduce(sum)
}

fn sum(first: TokenUsage, second: TokenUsage) -> TokenUsage {
    let tokens = first.tokens.combine(second.tokens, u64::saturating_add);
    let cost_usd = first.cost_usd.unwrap_or(0.0) + second.cost_usd.unwrap_or(0.0);
    bounded(TokenUsage { tokens, cost_usd: Some(cost_usd) })
}

fn bounded(TokenUsage { tokens, cost_usd }: TokenUsage) -> TokenUsage {
    // Programs report a cost of zero when they do not know the price, and that would override our own table of prices.
    let cost_usd = cost_usd.filter(|cost| *cost > 0.0).map(|cost| cost.min(MAX_USD));
    TokenUsage { tokens: tokens.combine(tokens, |count, _| count.min(MAX_TOKENS)), cost_usd }
}

/// Where a provider puts each figure, as JSON pointers.
pub struct Layout {
    /// The counts that add up to all the input.
    pub input: &'static [&'static str],
    /// The counts that add up to all the output.
    pub output: &'static [&'static str],
    /// For this and the next three, the places in which the one figure may be.
    pub cache_read: &'static [&'static str],
    pub cache_write: &'static [&'static str],
    pub reasoning: &'static [&'static str],
    pub cost: &'static [&'static str],
    /// The count of input and output together. Some servers leave reasoning out of the output, and show it only here.
    pub total: Option<&'static str>,
}

impl Layout {
    pub const EMPTY: Self =
        Self { input: &[], output: &[], cache_read: &[], cache_write: &[], reasoning: &[], cost: &[], total: None };

    /// Returns `None` if there is no figure at all.
    pub fn read(&self, report: &Value) -> Option<TokenUsage> {
        let count_at = |pointer: &str| report.pointer(pointer)?.as_u64();
        let sum_of = |pointers: &[&str]| pointers.iter().filter_map(|at| count_at(at)).reduce(u64::saturating_add);
        let one_of = |pointers: &[&str]| pointers.iter().filter_map(|at| count_at(at)).max().unwrap_or(0);

        let input = sum_of(self.input);
        let output = sum_of(self.output);
        let cost_usd = self.cost.iter().find_map(|pointer| report.pointer(pointer)?.as_f64());
        let mut tokens = TokenCounts {
            tokens_in: input.unwrap_or(0),
            tokens_out: output.unwrap_or(0),
            tokens_cache_read: one_of(self.cache_read),
            tokens_cache_write: one_of(self.cache_write),
            tokens_reasoning: one_of(self.reasoning),
        };

        if input.is_some()
            && let Some(total) = self.total.and_then(count_at)
        {
            let unlisted_reasoning = total.saturating_sub(tokens.total());
            tokens.tokens_out += unlisted_reasoning;
            tokens.tokens_reasoning = tokens.tokens_reasoning.max(unlisted_reasoning);
        }

        let usage = bounded(TokenUsage { tokens, cost_usd });
        (input.is_some() || output.is_some() || usage.cost_usd.is_some()).then_some(usage)
    }
}
