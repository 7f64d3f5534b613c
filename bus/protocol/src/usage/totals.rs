//! Amounts of usage, and the groups by which queries add them up.

use std::ops::AddAssign;

use super::{TokenCounts, is_zero};

/// The highest cost that one sample may report.
pub const MAX_USD: f64 = 1e9;
/// Money is added up in millionths of a dollar, so that sums are exact.
pub const MICROS_PER_USD: f64 = 1e6;

string_enum! {
    /// Something that a query can group its rows by. Each query supports only some of these.
    Dimension {
        Day = "day",
        Agent = "agent",
        Kind = "kind",
        Model = "model",
        Task = "task",
        Prompt = "prompt",
        Tool = "tool",
        Version = "version",
        Runtime = "runtime",
    }
}

requests! {
    /// The tokens that were used, and their cost if it is known.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct TokenUsage {
        #[serde(flatten)]
        pub tokens: TokenCounts,
        /// If absent, the cost is worked out from the table of prices.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 0, max = MAX_USD))]
        pub cost_usd: Option<f64>,
    }
}

data! {
    /// A sum of usage.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Totals {
        #[serde(flatten)]
        pub tokens: TokenCounts,
        /// The cost, in millionths of a dollar.
        pub micro_usd: u64,
        /// The input tokens that `micro_usd` pays for.
        pub priced_in: u64,
        /// The output tokens that `micro_usd` pays for.
        pub priced_out: u64,
        pub running_ms: u64,
        /// The part of `micro_usd` that a subscription pays for.
        #[serde(skip_serializing_if = "is_zero")]
        pub estimated_micro_usd: u64,
    }

    /// Identifies a row of a query. It has only the fields that the query grouped by, and an empty value means that
    /// none was reported.
    #[derive(Default)]
    pub struct Group {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub day: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub kind: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt_version: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tool_id: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub version: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub runtime: Option<String>,
    }
}

impl TokenUsage {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Totals {
    /// Applies `operation` to each field of the two.
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: self.tokens.combine(other.tokens, &operation),
            micro_usd: operation(self.micro_usd, other.micro_usd),
            priced_in: operation(self.priced_in, other.priced_in),
            priced_out: operation(self.priced_out, other.priced_out),
            running_ms: operation(self.running_ms, other.running_ms),
            estimated_micro_usd: operation(self.estimated_micro_usd, other.estimated_micro_usd),
        }
    }

    /// The tokens that `micro_usd` does not pay for.
    pub fn unpriced_tokens(&self) -> u64 {
        self.tokens.total().saturating_sub(self.priced_in.saturating_add(self.priced_out))
    }

    /// The cost in dollars. `None` if nothing here has a price.
    pub fn cost_usd(&self) -> Option<f64> {
        let has_any_price = self.micro_usd > 0 || self.unpriced_tokens() < self.tokens.total();
        has_any_price.then(|| self.micro_usd as f64 / MICROS_PER_USD)
    }

    pub fn estimated_usd(&self) -> f64 {
        self.estimated_micro_usd as f64 / MICROS_PER_USD
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, other: &Self) {
        *self = self.combine(*other, u64::saturating_add);
    }
}

impl Group {
    /// The field that holds the value of `dimension`.
    pub fn field_mut(&mut self, dimension: Dimension) -> &mut Option<String> {
        match dimension {
            Dimension::Day => &mut self.day,
            Dimension::Agent => &mut self.agent_id,
            Dimension::Kind => &mut self.kind,
            Dimension::Model => &mut self.model,
            Dimension::Task => &mut self.task_id,
            Dimension::Prompt => &mut self.prompt_version,
            Dimension::Tool => &mut self.tool_id,
            Dimension::Version => &mut self.version,
            Dimension::Runtime => &mut self.runtime,
        }
    }
}
