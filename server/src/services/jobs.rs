//! The jobs that the table of services names. Each passes a service's own entry point what it needs.

use std::{future::pending, sync::Arc};

use anyhow::Result;
use crewbus_http::while_leading;
use crewbus_providers::Providers;
use futures_util::{FutureExt, future::BoxFuture};

use super::context::{Job, JobContext, ProcessContext};
use crate::notify;

/// Subscribes to the broker's auth callout, and returns the job that checks each connecting agent's token.
pub fn auth_callout(process: Arc<ProcessContext>) -> BoxFuture<'static, Result<Job>> {
    async move {
        let connections = process.connections.clone();
        let job = crewbus_access::callout::listen(connections, process.default_workspace.clone()).await?;
        Ok(job.boxed())
    }
    .boxed()
}

/// Closes the connections whose tokens are no longer valid.
pub async fn evict(context: JobContext) -> Result<()> {
    crewbus_access::evict::watch(context.process.connections.clone(), context.stream).await
}

/// Sends the Chief notices of new questions.
pub async fn notify_chief(context: JobContext) -> Result<()> {
    let client = context.service_client().await?;
    notify::send_notices(&client, &context.process.home, &context.process.metrics).await
}

pub async fn serve_invoker(context: JobContext) -> Result<()> {
    let process = &context.process;
    let workspace = context.workspace().clone();
    let credentials_directory = process.home.credentials(&workspace);
    crewbus_invoker::serve(process.connections.clone(), workspace, process.quotas, credentials_directory).await
}

pub async fn serve_runner(context: JobContext) -> Result<()> {
    let process = &context.process;
    let workspace = context.workspace().clone();
    let providers = Arc::new(Providers::new(process.home.join("providers.toml")));
    let eval_concurrency = usize::from(process.settings.eval_concurrency.get());
    crewbus_runner::serve(process.connections.clone(), workspace, process.quotas, providers, eval_concurrency).await
}

pub async fn serve_artifacts(context: JobContext) -> Result<()> {
    let process = context.process;
    crewbus_artifacts::serve(process.connections.clone(), context.stream, process.quotas).await
}

pub async fn serve_ledger(context: JobContext) -> Result<()> {
    let process = context.process;
    crewbus_nats::ledger_service::serve(process.connections.clone(), context.stream, process.quotas).await
}

/// Makes the A2A adapter's outgoing calls, whenever this process leads it.
pub async fn a2a(context: JobContext) -> Result<()> {
    let settings = context.process.a2a_settings(context.workspace());
    let client = context.service_client().await?;
    let work = || crewbus_a2a::run_jobs(client.clone(), settings.clone());
    while_leading(&context.process.metrics, context.service, context.workspace(), work).await
}

/// Delivers Open Floor events to outside agents, whenever this process leads that adapter.
pub async fn ofp(context: JobContext) -> Result<()> {
    let http = context.process.outgoing_client(context.workspace());
    let client = context.service_client().await?;
    let work = || crewbus_ofp::run_jobs(client.clone(), http.clone());
    while_leading(&context.process.metrics, context.service, context.workspace(), work).await
}

/// Calls the health URLs of agents that have gone silent, if the operator has allowed any.
pub async fn probe_agents(context: JobContext) -> Result<()> {
    let Some(allowlist) = context.process.settings.probe_allowlist.clone() else {
        // There is nothing to do, but a job that returns counts as a failure.
        return pending().await;
    };
    let client = context.service_client().await?;
    Ok(crewbus_gateway::probe_silent_agents(client, allowlist).await?)
}
