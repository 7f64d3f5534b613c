//! The names that OpenTelemetry's GenAI conventions and the coding harnesses use. None is stable, so all are kept here.
//!
//! Where a list has several names for one thing, the first that is present counts.

use crewbus_protocol::usage::{MAX_TOKENS, TokenCounts};

pub const AGENT_ID: &str = "gen_ai.agent.id";
pub const AGENT_NAME: &str = "gen_ai.agent.name";
pub const AGENT_VERSION: &str = "gen_ai.agent.version";
/// The resource's attributes that can stand for an agent's id.
pub const RESOURCE_IDS: [&str; 3] = [AGENT_ID, "service.instance.id", "service.name"];
pub const MODEL: [&str; 3] = ["gen_ai.response.model", "gen_ai.request.model", "model"];

pub const CONVERSATION_ID: &str = "gen_ai.conversation.id";
pub const OPERATION: &str = "gen_ai.operation.name";
pub const AGENT_OPERATION: &str = "invoke_agent";
pub const TOOL_OPERATION: &str = "execute_tool";
pub const MODEL_OPERATIONS: [&str; 4] = ["chat", "generate_content", "text_completion", "embeddings"];

/// For each of our counts, the names that a source has for it or for its parts.
pub struct TokenNames {
    pub input: &'static [&'static str],
    pub output: &'static [&'static str],
    pub cache_read: &'static [&'static str],
    pub cache_write: &'static [&'static str],
    pub reasoning: &'static [&'static str],
}

impl TokenNames {
    const NONE: Self = Self { input: &[], output: &[], cache_read: &[], cache_write: &[], reasoning: &[] };

    /// Works out each count from its names.
    pub fn counts(&self, count: impl Fn(&[&str]) -> f64) -> TokenCounts {
        let bounded = |names: &[&str]| (count(names) as u64).min(MAX_TOKENS);
        TokenCounts {
            tokens_in: bounded(self.input),
            tokens_out: bounded(self.output),
            tokens_cache_read: bounded(self.cache_read),
            tokens_cache_write: bounded(self.cache_write),
            tokens_reasoning: bounded(self.reasoning),
        }
    }
}

/// A span's attributes. Of each list, the first that is present counts.
pub const SPAN_TOKENS: TokenNames = TokenNames {
    input: &["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"],
    output: &["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"],
    cache_read: &["gen_ai.usage.cache_read.input_tokens"],
    cache_write: &["gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens"],
    reasoning: &["gen_ai.usage.reasoning.output_tokens", "codex.usage.reasoning_output_tokens"],
};

/// A log event that reports one call to a model.
pub struct UsageEvent {
    pub name: &'static str,
    /// The attributes that add up to each count.
    pub attributes: TokenNames,
}

pub const USAGE_EVENTS: [UsageEvent; 3] = [
    UsageEvent {
        name: "api_request",
        attributes: TokenNames {
            input: &["input_tokens", "cache_read_tokens", "cache_creation_tokens"],
            output: &["output_tokens"],
            cache_read: &["cache_read_tokens"],
            cache_write: &["cache_creation_tokens"],
            reasoning: &[],
        },
    },
    UsageEvent {
        name: "codex.sse_event",
        attributes: TokenNames {
            input: &["input_token_count"],
            output: &["output_token_count"],
            cache_read: &["cached_token_count"],
            cache_write: &["cache_write_token_count"],
            reasoning: &["reasoning_token_count"],
        },
    },
    UsageEvent {
        name: "gemini_cli.api_response",
        attributes: TokenNames {
            input: &["input_token_count", "tool_token_count"],
            output: &["output_token_count", "thoughts_token_count"],
            cache_read: &["cached_content_token_count"],
            cache_write: &[],
            reasoning: &["thoughts_token_count"],
        },
    },
];
pub const EVENT_NAME: &str = "event.name";
/// Claude Code's events are named with or without this.
pub const CLAUDE_CODE_EVENT_PREFIX: &str = "claude_code.";
pub const EVENT_COST_USD: &str = "cost_usd";
pub const EVENT_DURATION_MS: &str = "duration_ms";

/// A metric that counts tokens. Each of its data points has one token type, in a [`TOKEN_TYPE`] attribute.
pub struct TokenMetric {
    pub name: &'static str,
    /// The token types that add up to each count. The empty string stands for a point that has no type.
    pub types: TokenNames,
}

/// The metrics that count tokens. A program may report the same tokens in several, as Gemini CLI does. So only the
/// first of these groups that it uses is counted.
pub const TOKEN_METRICS: [&[TokenMetric]; 3] = [&HARNESS_METRICS, &GEN_AI_HISTOGRAM, &GEN_AI_COUNTERS];

const HARNESS_METRICS: [TokenMetric; 3] = [
    TokenMetric {
        name: "claude_code.token.usage",
        types: TokenNames {
            input: &["input", "cacheRead", "cacheCreation"],
            output: &["output"],
            cache_read: &["cacheRead"],
            cache_write: &["cacheCreation"],
            reasoning: &[],
        },
    },
    TokenMetric {
        name: "codex.turn.token_usage",
        types: TokenNames {
            input: &["input"],
            output: &["output"],
            cache_read: &["cached_input"],
            cache_write: &["cache_write_input"],
            reasoning: &["reasoning_output"],
        },
    },
    TokenMetric {
        name: "gemini_cli.token.usage",
        types: TokenNames {
            input: &["input", "tool"],
            output: &["output", "thought"],
            cache_read: &["cache"],
            cache_write: &[],
            reasoning: &["thought"],
        },
    },
];
const GEN_AI_HISTOGRAM: [TokenMetric; 1] = [TokenMetric {
    name: "gen_ai.client.token.usage",
    types: TokenNames { input: &["input"], output: &["output"], ..TokenNames::NONE },
}];
const GEN_AI_COUNTERS: [TokenMetric; 2] = [
    TokenMetric {
        name: "gen_ai.client.inference.usage.input_tokens",
        types: TokenNames { input: &[""], ..TokenNames::NONE },
    },
    TokenMetric {
        name: "gen_ai.client.inference.usage.output_tokens",
        types: TokenNames { output: &[""], ..TokenNames::NONE },
    },
];
pub const TOKEN_TYPE: [&str; 3] = ["gen_ai.token.type", "token_type", "type"];
/// A metric that counts dollars.
pub const COST_METRIC: &str = "claude_code.cost.usage";
