//! `crewbus mcp`, which serves the MCP tools on standard input and output, as the agent of the session that started it.

use std::sync::Arc;

use anyhow::Result;
use crewbus_hooks::{
    mcp::{McpSession, commit_with_work},
    session_daemon::SESSION_TTL,
};
use crewbus_local::to_refusal;
use crewbus_mcp::{Caller, Checkout};
use crewbus_protocol::{Refusal, Repository, Resource, task::Commit};

use crate::paths;

pub async fn run() -> Result<()> {
    let session = Arc::new(McpSession::start());
    Ok(crewbus_mcp::serve_stdio(move || find_caller(session.clone())).await?)
}

/// This runs for each tool call, because the bus may come and go during a session.
async fn find_caller(session: Arc<McpSession>) -> Result<Caller, Refusal> {
    let client = session.client().await.map_err(|error| to_refusal(&error))?;
    Ok(Caller { client, checkout: Arc::new(CurrentDirectory), ttl: SESSION_TTL })
}

/// Reads a tool's paths and revisions as a command's are read, from the directory that the harness started us in.
struct CurrentDirectory;

impl Checkout for CurrentDirectory {
    fn repository(&self) -> Result<Option<Repository>, Refusal> {
        paths::current_repository().map_err(|error| to_refusal(&error))
    }

    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal> {
        paths::leasable(words).map_err(|error| to_refusal(&error))
    }

    fn commit(&self, revision: Option<&str>) -> Result<Option<Commit>, Refusal> {
        let commit = match revision {
            Some(revision) => paths::commit(revision).map(Some),
            None => commit_with_work(),
        };
        commit.map_err(|error| to_refusal(&error))
    }
}
