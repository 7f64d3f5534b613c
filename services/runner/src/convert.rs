//! Converts between the bus's types and those of `crewbus_providers`.

use crewbus_protocol::{
    conversation::{Message, MessageRole},
    runner::Provider,
    usage::{Sample, TokenUsage},
};
use crewbus_providers::{Probe, Request};

/// Builds a provider's request. Its system prompt is `system_prompt` followed by all the system messages, wherever in
/// the conversation they are.
pub fn provider_request(system_prompt: Option<&str>, messages: &[Message]) -> Request {
    let mut system_parts = Vec::from_iter(system_prompt);
    let mut turns = Vec::new();
    for message in messages {
        if message.role == MessageRole::System {
            system_parts.push(&message.content);
        } else {
            turns.push(crewbus_providers::Message { role: message.role.to_string(), content: message.content.clone() });
        }
    }

    let system = if system_parts.is_empty() { None } else { Some(system_parts.join("\n\n")) };
    Request { system, messages: turns, ..Request::default() }
}

/// The usage to charge for a call, if the provider reported any. `provider` is a name or `name:model`.
pub fn usage_sample(
    usage: Option<TokenUsage>,
    reported_model: Option<&str>,
    provider: &str,
    kind: &str,
) -> Option<Sample> {
    let usage = usage?;
    // If the provider did not say which model answered, the name that was asked for can still be given a price.
    let requested_model = provider.split_once(':').map_or(provider, |(_, model)| model);
    let model = reported_model.unwrap_or(requested_model);
    // A name that is not a valid label is left out, and the tokens are charged all the same.
    Some(Sample { usage, model: model.parse().ok(), kind: kind.parse().ok(), ..Sample::default() })
}

pub fn provider_status(probe: Probe) -> Provider {
    Provider {
        name: probe.name,
        kind: probe.kind.to_owned(),
        status: probe.status.to_owned(),
        detail: probe.detail,
        model: probe.model,
        latency_ms: probe.latency_ms,
    }
}
