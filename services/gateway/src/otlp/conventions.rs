//! The names that OpenTelemetry's GenAI conventions and the coding harnesses use. None is stable, so all are kept here.
//!
//! Where a list has several names for one thing, the first that is present counts.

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
/// A span's token counts, under the current name and then the older one.
pub const SPAN_INPUT_TOKENS: [&str; 2] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"];
pub const SPAN_OUTPUT_TOKENS: [&str; 2] = ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"];

/// A log event that reports one call to a model.
pub struct UsageEvent {
    pub name: &'static str,
    /// The attributes that add up to the input tokens.
    pub inputs: &'static [&'static str],
    /// The attributes that add up to the output tokens.
    pub outputs: &'static [&'static str],
}

pub const USAGE_EVENTS: [UsageEvent; 3] = [
    UsageEvent {
        name: "api_request",
        inputs: &["input_tokens", "cache_read_tokens", "cache_creation_tokens"],
        outputs: &["output_tokens"],
    },
    UsageEvent { name: "codex.sse_event", inputs: &["input_token_count"], outputs: &["output_token_count"] },
    UsageEvent {
        name: "gemini_cli.api_response",
        inputs: &["input_token_count"],
        outputs: &["output_token_count", "thoughts_token_count"],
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
    /// The token types that count as input. The empty string stands for a point that has no type.
    pub inputs: &'static [&'static str],
    /// The token types that count as output.
    pub outputs: &'static [&'static str],
}

pub const TOKEN_METRICS: [TokenMetric; 6] = [
    TokenMetric { name: "gen_ai.client.token.usage", inputs: &["input"], outputs: &["output"] },
    TokenMetric { name: "gen_ai.client.inference.usage.input_tokens", inputs: &[""], outputs: &[] },
    TokenMetric { name: "gen_ai.client.inference.usage.output_tokens", inputs: &[], outputs: &[""] },
    TokenMetric {
        name: "claude_code.token.usage",
        inputs: &["input", "cacheRead", "cacheCreation"],
        outputs: &["output"],
    },
    TokenMetric { name: "codex.turn.token_usage", inputs: &["input"], outputs: &["output"] },
    TokenMetric { name: "gemini_cli.token.usage", inputs: &["input"], outputs: &["output", "thought"] },
];
pub const TOKEN_TYPE: [&str; 3] = ["gen_ai.token.type", "token_type", "type"];
/// A metric that counts dollars.
pub const COST_METRIC: &str = "claude_code.cost.usage";
