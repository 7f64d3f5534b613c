//! The tokens and the money that a run of a harness has used.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// This includes cached tokens.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The harness's estimate, if it gives one.
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// Whether the harness has reported nothing.
    pub fn is_unknown(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost_usd = match (self.cost_usd, other.cost_usd) {
            (Some(cost), Some(other_cost)) => Some(cost + other_cost),
            (cost, other_cost) => cost.or(other_cost),
        };
    }

    /// What a running total has gained since it was `earlier`. A lower total has started from zero again.
    pub fn since(self, earlier: Self) -> Self {
        if self.input_tokens < earlier.input_tokens {
            return self;
        }
        Self {
            input_tokens: self.input_tokens - earlier.input_tokens,
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - earlier.cost_usd.unwrap_or(0.0)).max(0.0)),
        }
    }

    /// Reads the counts from a JSON object. The input is the sum of `input_fields`, and a missing field counts as 0.
    pub(crate) fn from_fields(counts: &Value, input_fields: &[&str], output_field: &str) -> Self {
        let count = |field: &str| counts[field].as_u64().unwrap_or(0);
        let input_tokens = input_fields.iter().map(|field| count(field)).fold(0, u64::saturating_add);
        Self { input_tokens, output_tokens: count(output_field), cost_usd: None }
    }
}
