//! Calls model providers: for an agent that asks, and for the cases of eval runs. It holds the keys and no state.

mod asking;
mod cases;
mod grading;
mod judging;

use std::sync::Arc;

use anyhow::Result;
use crewbus_nats::{ServiceConnections, serve_stateless};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    conversation::{Message, MessageRole},
    error::success_reply,
    limits::Quotas,
    runner::{self, Provider, Request},
    service_message::Caller,
    usage::{Sample, TokenUsage},
    verb::ParsedRequest,
};
use crewbus_providers::{Probe, Providers};

/// Answers `cmd.runner.*`, and runs this many eval cases at a time, until it is dropped.
pub async fn serve(
    links: ServiceConnections,
    workspace: Workspace,
    quotas: Quotas,
    providers: Arc<Providers>,
    at_once: usize,
) -> Result<()> {
    let (own, providers) = (&links.service_client(&workspace, ServiceName::Runner).await?, &providers);
    let answer = |caller: Caller, parsed: ParsedRequest<Request>| async move {
        match parsed.request {
            Request::ListProviders(_) => {
                // It refuses a guest.
                own.clone()
                    .acting_as(Some(caller.credential().clone()))
                    .call(&crewbus_protocol::access::Whoami {})
                    .await?;
                Ok(Some(success_reply(&list(providers).await?)))
            }
            Request::Ask(ask) => {
                let call = own.forward_for(caller, parsed.request_id)?;
                Ok(asking::ask(call.id, ask, &call.client, providers).await?.as_ref().map(success_reply))
            }
        }
    };
    tokio::select! {
        served = serve_stateless(&links, &workspace, ServiceName::Runner, &quotas, answer) => served,
        () = cases::work(own, providers, at_once) => Ok(()),
    }
}

async fn list(providers: &Providers) -> Result<runner::Providers, Refusal> {
    let probes = providers.probe_all().await.map_err(|why| Code::Invalid.because(why))?;
    let shown = |Probe { name, kind, status, detail, model, latency_ms }| Provider {
        name,
        kind: kind.to_owned(),
        status: status.to_owned(),
        detail,
        model,
        latency_ms,
    };
    Ok(runner::Providers { providers: probes.into_iter().map(shown).collect() })
}

/// System messages go after `system`, wherever they stand.
fn request(system: Option<&str>, messages: &[Message]) -> crewbus_providers::Request {
    let (own, turns): (Vec<_>, Vec<_>) = messages.iter().partition(|message| message.role == MessageRole::System);
    let system: Vec<_> = system.into_iter().chain(own.iter().map(|message| message.content.as_str())).collect();
    let turn = |message: &&Message| crewbus_providers::Message {
        role: message.role.to_string(),
        content: message.content.clone(),
    };
    crewbus_providers::Request {
        system: (!system.is_empty()).then(|| system.join("\n\n")),
        messages: turns.iter().map(turn).collect(),
        ..Default::default()
    }
}

/// With no model's name from the provider, its own stands in, so that it can still be given a price.
fn sample(usage: Option<TokenUsage>, model: Option<&str>, provider: &str, kind: &str) -> Option<Sample> {
    let model = model.unwrap_or(provider.split_once(':').map_or(provider, |(_, model)| model)).parse().ok();
    Some(Sample { usage: usage?, model, kind: kind.parse().ok(), ..Sample::default() })
}
