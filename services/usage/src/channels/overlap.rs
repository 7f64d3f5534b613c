//! Finds the tokens that two channels' counts may have in common, when the channels report different kinds.

use crewbus_protocol::usage::TokenCounts;

use super::amounts::share;

/// A set of the kinds of token that a channel need not report.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Kinds {
    cache_read: bool,
    cache_write: bool,
    reasoning: bool,
}

/// The same tokens, as each of two counts has them. Both have the same input and output.
pub struct Overlap {
    pub first: TokenCounts,
    pub second: TokenCounts,
}

impl Kinds {
    /// The kinds that any of the counts has.
    pub fn in_any(counts: impl Iterator<Item = TokenCounts>) -> Self {
        let most = counts.fold(TokenCounts::default(), |most, tokens| most.combine(tokens, u64::max));
        Self {
            cache_read: most.tokens_cache_read > 0,
            cache_write: most.tokens_cache_write > 0,
            reasoning: most.tokens_reasoning > 0,
        }
    }

    pub fn common_with(self, other: Self) -> Self {
        Self {
            cache_read: self.cache_read && other.cache_read,
            cache_write: self.cache_write && other.cache_write,
            reasoning: self.reasoning && other.reasoning,
        }
    }

    /// The counts as a channel would give them that knows only these kinds.
    fn view(self, tokens: TokenCounts) -> TokenCounts {
        TokenCounts {
            tokens_cache_read: if self.cache_read { tokens.tokens_cache_read } else { 0 },
            tokens_cache_write: if self.cache_write { tokens.tokens_cache_write } else { 0 },
            tokens_reasoning: if self.reasoning { tokens.tokens_reasoning } else { 0 },
            ..tokens
        }
    }

    /// The parts of the counts that are of other kinds than these, without their wholes.
    pub fn other_parts(self, tokens: TokenCounts) -> TokenCounts {
        tokens.since(self.view(tokens))
    }

    /// As many tokens as both counts have, matching only like with like for these kinds. `None` if there are none.
    pub fn overlap(self, first: TokenCounts, second: TokenCounts) -> Option<Overlap> {
        let first_view = self.view(first);
        let second_view = self.view(second);
        let mut shared = first_view.combine(second_view, u64::min);
        let uncached = first_view.uncached_input().min(second_view.uncached_input());
        shared.tokens_in = uncached + shared.tokens_cache_read + shared.tokens_cache_write;
        shared.tokens_out = plain_output(first_view).min(plain_output(second_view)) + shared.tokens_reasoning;

        if shared.is_zero() {
            return None;
        }
        Some(Overlap { first: self.with_other_parts(shared, first), second: self.with_other_parts(shared, second) })
    }

    /// Adds to `shared` its proportion of the parts of `all` that were not compared.
    fn with_other_parts(self, shared: TokenCounts, all: TokenCounts) -> TokenCounts {
        let view = self.view(all);
        let others = self.other_parts(all);
        let all_cached = others.tokens_cache_read + others.tokens_cache_write;
        let cached = share(all_cached, shared.uncached_input() as f64, view.uncached_input() as f64);
        let read = share(others.tokens_cache_read, cached as f64, all_cached as f64);
        let reasoning = share(others.tokens_reasoning, plain_output(shared) as f64, plain_output(view) as f64);
        TokenCounts {
            tokens_cache_read: shared.tokens_cache_read + read,
            tokens_cache_write: shared.tokens_cache_write + cached.saturating_sub(read),
            tokens_reasoning: shared.tokens_reasoning + reasoning,
            ..shared
        }
    }
}

fn plain_output(tokens: TokenCounts) -> u64 {
    tokens.tokens_out.saturating_sub(tokens.tokens_reasoning)
}
