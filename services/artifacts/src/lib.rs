//! The `artifacts` service. It keeps transcripts, the output of checks and diffs in a JetStream object store.
//!
//! It has no state of its own, so any number of processes can run it. Nothing that the bus decides depends on an
//! artifact: they are for people to read, and losing one loses no work.

mod pages;
mod permissions;
mod store;

use anyhow::Result;
use crewbus_nats::{LedgerStream, ServiceConnections, serve_stateless};
use crewbus_protocol::{
    Refusal, ServiceName, artifacts::Request, error::success_reply, limits::Quotas, service_message::Caller,
    verb::ParsedRequest,
};
use futures_util::{FutureExt, future::BoxFuture};

use self::{pages::Pages, permissions::Permissions, store::Store};

/// Answers `cmd.artifacts.*` until the future is dropped.
pub fn serve(connections: ServiceConnections, ledger: LedgerStream, quotas: Quotas) -> BoxFuture<'static, Result<()>> {
    async move {
        let workspace = &ledger.workspace;
        let permissions = &Permissions { client: connections.service_client(workspace, ServiceName::Artifacts).await? };
        let pages = &Pages::new(Store::new(connections.ledger.clone(), &ledger));
        let answer = |caller, parsed| answer(caller, parsed, permissions, pages);
        serve_stateless(&connections, workspace, ServiceName::Artifacts, &quotas, answer).await
    }
    .boxed()
}

async fn answer(
    caller: Caller,
    parsed: ParsedRequest<Request>,
    permissions: &Permissions,
    pages: &Pages,
) -> Result<Option<String>, Refusal> {
    let reply = match parsed.request {
        Request::Append(request) => {
            permissions.require_may_write(&caller, &request.id, &request.artifact).await?;
            success_reply(&pages.append(request).await?)
        }
        Request::Put(request) => {
            permissions.require_may_write(&caller, &request.id, &request.artifact).await?;
            success_reply(&pages.put(request).await?)
        }
        Request::Read(request) => {
            permissions.require_may_read(&caller, &request.artifact).await?;
            success_reply(&pages.read(&request).await?)
        }
    };
    Ok(Some(reply))
}
