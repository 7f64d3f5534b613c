//! The `runner` service: holds the API keys and calls the models.
//!
//! It calls a model for an agent that asks, and for each case of an eval run. It stores nothing, so any process that
//! runs this service may do either. `conversation` approves each agent's call and records its cost, and `eval` hands
//! out the cases.

mod ask;
mod convert;
mod evals;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use crewbus_nats::{Client, ServiceConnections, serve_stateless};
use crewbus_protocol::{
    Code, Refusal, ServiceName, Workspace,
    access::Whoami,
    error::success_reply,
    limits::Quotas,
    runner::{self, Request},
    service_message::Caller,
    verb::ParsedRequest,
};
use crewbus_providers::Providers;

/// How long a report of usage is resent while the bus is unavailable. It is half of the time for which the bus remembers
/// the request's id.
const USAGE_REPORT_TIMEOUT: Duration = Duration::from_secs(300);

/// Answers `cmd.runner.*` and runs eval cases, `eval_concurrency` at a time, until the future is dropped.
pub async fn serve(
    connections: ServiceConnections,
    workspace: Workspace,
    quotas: Quotas,
    providers: Arc<Providers>,
    eval_concurrency: usize,
) -> Result<()> {
    let service_client = connections.service_client(&workspace, ServiceName::Runner).await?;
    let handler = |caller, parsed| answer(caller, parsed, &service_client, &providers);
    tokio::select! {
        result = serve_stateless(&connections, &workspace, ServiceName::Runner, &quotas, handler) => result,
        () = evals::run_forever(&service_client, &providers, eval_concurrency) => Ok(()),
    }
}

/// Returns the reply's JSON, or `None` for a repeated request whose first copy will be answered.
async fn answer(
    caller: Caller,
    parsed: ParsedRequest<Request>,
    service_client: &Client,
    providers: &Providers,
) -> Result<Option<String>, Refusal> {
    match parsed.request {
        Request::ListProviders(_) => {
            // The `access` service refuses this for a guest, who may not see the providers.
            let caller_client = service_client.clone().acting_as(Some(caller.credential().clone()));
            caller_client.call(&Whoami {}).await?;

            let reply = list_providers(providers).await?;
            Ok(Some(success_reply(&reply)))
        }
        Request::Ask(request) => {
            let forwarded = service_client.forward_for(caller, parsed.request_id)?;
            let reply = ask::ask_model(forwarded.id, request, &forwarded.client, service_client, providers).await?;
            Ok(reply.as_ref().map(success_reply))
        }
    }
}

async fn list_providers(providers: &Providers) -> Result<runner::Providers, Refusal> {
    let probes = providers.probe_all().await.map_err(|reason| Code::Invalid.because(reason))?;
    Ok(runner::Providers { providers: probes.into_iter().map(convert::provider_status).collect() })
}
