//! Counts of tokens, by kind.

use std::ops::AddAssign;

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
        pub tokens_cache_read: u64,
        /// The part of the input that was written to the vendor's cache.
        #[schemars(range(max = MAX_TOKENS))]
        pub tokens_cache_write: u64,
        /// The part of the output that was reasoning, which some vendors call thinking.
        #[schemars(range(max = MAX_TOKENS))]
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
}

impl AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}
