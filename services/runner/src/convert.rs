//! Converts between the bus's types and those of `crewbus_providers`.

use crewbus_protocol::{
    conversation::{Message, MessageRole},
    definition::Definition,
    runner::Provider,
    usage::Sample,
};
use crewbus_providers::{Billing, ModelUsage, Preference, Probe, Request, Usage};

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

/// The usage to charge for a call, with one sample for each model. That of the model which answered is first.
pub fn usage_samples(usage: &Usage, kind: &str) -> Vec<Sample> {
    for problem in &usage.problems {
        tracing::warn!("some usage of a call to a model may have been missed: {problem}");
    }
    let to_sample = |entry: &ModelUsage| Sample {
        usage: entry.usage,
        // A name that is not a valid label is left out, and the tokens are charged all the same.
        model: entry.model.as_ref().and_then(|model| model.parse().ok()),
        kind: kind.parse().ok(),
        subscription: usage.billing == Billing::Subscription,
        local: usage.billing == Billing::Local,
        tokens_cache_write_1h: entry.tokens_cache_write_1h,
        ..Sample::default()
    };
    usage.models.iter().map(to_sample).collect()
}

pub fn preference_of(definition: Definition) -> Preference {
    let runtime = definition.runtime.map(|runtime| runtime.to_string());
    Preference { provider: definition.provider, runtime, model: definition.model }
}

pub fn provider_status(probe: Probe) -> Provider {
    Provider {
        name: probe.name,
        kind: probe.kind.to_owned(),
        status: probe.status.to_owned(),
        detail: probe.detail,
        model: probe.model,
        latency_ms: probe.latency_ms,
        alias: probe.alias.map(str::to_owned),
        is_default: probe.is_default,
    }
}
