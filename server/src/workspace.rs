//! Adds workspaces, and finds their ledgers.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use crewbus_local::home::Home;
use crewbus_nats::{LedgerStream, ServiceConnections};
use crewbus_protocol::{Code, Name, ServiceName, Workspace};
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::time::timeout;

use crate::startup::{await_leaders, ensure_home_tokens, open_stream};

/// How long the running services have to notice a new workspace and to elect its leaders.
const LEADERS_TIMEOUT: Duration = Duration::from_secs(20);

/// Adds a workspace unless it exists, waits until it is served, and returns the file that holds its Chief's token.
pub fn add<'a>(
    connections: &'a ServiceConnections,
    workspace: &'a Workspace,
    home: &'a Home,
) -> LocalBoxFuture<'a, Result<PathBuf>> {
    async move {
        let stream = open_stream(connections, workspace).await?;
        if timeout(LEADERS_TIMEOUT, await_leaders(connections, &stream, ServiceName::ALL)).await.is_err() {
            let message = format!(
                "{workspace} was added, but not every service is running; start them, and run this again to get its \
                 Chief's token"
            );
            return Err(Code::Unavailable.because(message).into());
        }

        ensure_home_tokens(connections, workspace, home).await?;
        Ok(home.token_file(workspace, &Name::chief()))
    }
    .boxed_local()
}

/// Returns the stream of a workspace that must exist already.
pub async fn existing_stream(connections: &ServiceConnections, workspace: &Workspace) -> Result<LedgerStream> {
    let Some(stream) = LedgerStream::find(&connections.ledger, workspace).await? else {
        let message = format!("there is no workspace {workspace}; `crewbus workspace list` shows them");
        return Err(Code::NotFound.because(message).into());
    };
    Ok(stream)
}
