//! Counts of tokens, by kind.

use std::ops::AddAssign;

use serde::{Serializer, ser::SerializeMap};

use super::is_zero;

/// The most tokens of one kind that one sample may report.
pub const MAX_TOKENS: u64 = 1_000_000_000_000;

data! {
    /// Counts of tokens, by kind. As in OpenTelemetry's conventions, cached tokens are a part of the input, and
    /// reasoning is a part of the output. So a source that knows no kinds gives only the first two counts.
    #[derive(Copy, Default, Eq)]
    #[serde(default)]
    pub struct TokenCounts {
        /// All the input, whether or not it was cached.
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_in: u64,
        /// All the output, with any reasoning.
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_out: u64,
        /// The part of the input that was read from the vendor's cache.
        #[schemars(range(max = MAX_TOKENS))]
        #[serde(skip_serializing_if = "is_zero")]
        pub tokens_cache_read: u64,
        /// The part of the input that was written to the vendor's cache.
        #[schemars(range(max = MAX_TOKENS))]
        #[serde(skip_serializing_if = "is_zero")]
        pub tokens_cache_write: u64,
        /// The part of the output that was reasoning, which some vendors call thinking.
        #[schemars(range(max = MAX_TOKENS))]
        #[serde(skip_serializing_if = "is_zero")]
        pub tokens_reasoning: u64,
    }
}

impl TokenCounts {
    /// The counts from a source that knows no kinds.
    pub fn in_and_out(tokens_in: u64, tokens_out: u64) -> Self {
        Self { tokens_in, tokens_out, ..Self::default() }
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.tokens_in.saturating_add(self.tokens_out)
    }

    /// The input that was neither read from a cache nor written to one.
    pub fn uncached_input(&self) -> u64 {
        self.tokens_in.saturating_sub(self.tokens_cache_read).saturating_sub(self.tokens_cache_write)
    }

    /// Whether any of the tokens are known to be cached or to be reasoning.
    pub fn has_kinds(&self) -> bool {
        *self != Self::in_and_out(self.tokens_in, self.tokens_out)
    }

    /// The same counts, with each part cut down to fit in its whole.
    pub fn with_parts_capped(self) -> Self {
        let tokens_cache_read = self.tokens_cache_read.min(self.tokens_in);
        Self {
            tokens_cache_read,
            tokens_cache_write: self.tokens_cache_write.min(self.tokens_in - tokens_cache_read),
            tokens_reasoning: self.tokens_reasoning.min(self.tokens_out),
            ..self
        }
    }

    /// Applies `operation` to each count of the two.
    pub fn combine(self, other: Self, operation: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            tokens_in: operation(self.tokens_in, other.tokens_in),
            tokens_out: operation(self.tokens_out, other.tokens_out),
            tokens_cache_read: operation(self.tokens_cache_read, other.tokens_cache_read),
            tokens_cache_write: operation(self.tokens_cache_write, other.tokens_cache_write),
            tokens_reasoning: operation(self.tokens_reasoning, other.tokens_reasoning),
        }
    }

    /// How much each count has grown since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// Writes every count, for the rows of a table. Otherwise a part that is zero is left out.
    pub(super) fn serialize_with_zeros<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut counts = serializer.serialize_map(None)?;
        counts.serialize_entry("tokens_in", &self.tokens_in)?;
        counts.serialize_entry("tokens_out", &self.tokens_out)?;
        counts.serialize_entry("tokens_cache_read", &self.tokens_cache_read)?;
        counts.serialize_entry("tokens_cache_write", &self.tokens_cache_write)?;
        counts.serialize_entry("tokens_reasoning", &self.tokens_reasoning)?;
        counts.end()
    }
}

impl AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}
