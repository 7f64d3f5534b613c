//! Where each API reports its counts of tokens.

use serde_json::Value;

use crate::{
    catalog::Format,
    usage::{Layout, Usage},
};

/// Perplexity gives an object, and OpenRouter a number.
const COST: &[&str] = &["/usage/cost/total_cost", "/usage/cost"];

/// Anthropic is alone in leaving the cached tokens out of its input count.
const MESSAGES: Layout = Layout {
    input: &["/usage/input_tokens", "/usage/cache_creation_input_tokens", "/usage/cache_read_input_tokens"],
    output: &["/usage/output_tokens"],
    cache_read: &["/usage/cache_read_input_tokens"],
    cache_write: &["/usage/cache_creation_input_tokens"],
    reasoning: &["/usage/output_tokens_details/thinking_tokens"],
    cost: COST,
    total: None,
};

/// The second names are Perplexity's.
const RESPONSES: Layout = Layout {
    input: &["/usage/input_tokens"],
    output: &["/usage/output_tokens"],
    cache_read: &["/usage/input_tokens_details/cached_tokens", "/usage/input_tokens_details/cache_read_input_tokens"],
    cache_write: &[
        "/usage/input_tokens_details/cache_write_tokens",
        "/usage/input_tokens_details/cache_creation_input_tokens",
    ],
    reasoning: &["/usage/output_tokens_details/reasoning_tokens"],
    cost: COST,
    total: Some("/usage/total_tokens"),
};

/// The second names are DeepSeek's and Qwen's. Gemini and xAI count reasoning in the total, but not in the output.
const CHAT: Layout = Layout {
    input: &["/usage/prompt_tokens"],
    output: &["/usage/completion_tokens"],
    cache_read: &["/usage/prompt_tokens_details/cached_tokens", "/usage/prompt_cache_hit_tokens"],
    cache_write: &[
        "/usage/prompt_tokens_details/cache_write_tokens",
        "/usage/prompt_tokens_details/cache_creation_input_tokens",
    ],
    reasoning: &["/usage/completion_tokens_details/reasoning_tokens"],
    cost: COST,
    total: Some("/usage/total_tokens"),
};

const OLLAMA: Layout = Layout { input: &["/prompt_eval_count"], output: &["/eval_count"], ..Layout::EMPTY };

/// The usage in a response's body, under the model that the body names.
pub fn read(format: Format, body: &Value) -> Usage {
    let layout = match format {
        Format::Messages => MESSAGES,
        Format::Responses => RESPONSES,
        Format::Ollama => OLLAMA,
        _ => CHAT,
    };
    let mut usage = Usage::of(body["model"].as_str(), layout.read(body));
    if let Some(entry) = usage.models.first_mut() {
        entry.tokens_cache_write_1h =
            body["usage"]["cache_creation"]["ephemeral_1h_input_tokens"].as_u64().unwrap_or(0);
    }
    usage
}
