//! The `invoker` service: makes agents' tool calls. It holds the tools' credentials, and checks each input and output
//! against the tool's schemas.
//!
//! Invariants: a call is made only after the `tools` service has approved and recorded it, and a repeat of its request
//! does not make it again. A credential goes only to its tool's registered address.
//!
//! Nothing is stored here, so any process that runs this service may answer a request. It is separate from `tools`
//! because a stateful service's requests and replies go into the ledger, and a tool's input and output may hold secrets.
//! `tools` gets only redacted copies.
//!
//! Only API tools are called from here. Any other tool is handed back for the agent to run, and the agent reports the
//! result with `finish`.

mod calls;
mod http;
mod url;
mod validate;

use std::path::PathBuf;

use anyhow::Result;
use crewbus_http::outgoing::OutgoingClient;
use crewbus_nats::{Client, ServiceConnections, serve_stateless};
use crewbus_protocol::{
    Refusal, ServiceName, Workspace, error::success_reply, invoker::Request, limits::Quotas, service_message::Caller,
    verb::ParsedRequest,
};
use futures_util::{FutureExt, future::BoxFuture};

/// Answers `cmd.invoker.*` until the future is dropped. Each credential is a file in `credentials_directory`.
pub fn serve(
    connections: ServiceConnections,
    workspace: Workspace,
    quotas: Quotas,
    credentials_directory: PathBuf,
) -> BoxFuture<'static, Result<()>> {
    async move {
        let service_client = connections.service_client(&workspace, ServiceName::Invoker).await?;
        let http = OutgoingClient::new(credentials_directory);
        let handler = |caller, parsed| answer(caller, parsed, &service_client, &http);
        serve_stateless(&connections, &workspace, ServiceName::Invoker, &quotas, handler).await
    }
    .boxed()
}

/// Returns the reply's JSON, or `None` for a repeated request whose first copy will be answered.
async fn answer(
    caller: Caller,
    parsed: ParsedRequest<Request>,
    service_client: &Client,
    http: &OutgoingClient,
) -> Result<Option<String>, Refusal> {
    let forwarded = service_client.forward_for(caller, parsed.request_id)?;
    let invoked = match parsed.request {
        Request::Invoke(request) => calls::invoke(forwarded.id, request, &forwarded.client, http).await?,
        Request::Finish(request) => Some(calls::finish(request, &forwarded.client).await?),
    };
    Ok(invoked.as_ref().map(success_reply))
}
