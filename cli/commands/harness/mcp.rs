//! `crewbus mcp`, which serves the MCP tools on standard input and output, as the agent of the session that started it.

use std::sync::Arc;

use anyhow::Result;
use crewbus_hooks::{
    mcp::{McpSession, commit_with_work},
    session_daemon::SESSION_TTL,
};
use crewbus_local::to_refusal;
use crewbus_mcp::{Caller, Checkout};
use crewbus_protocol::{Refusal, Repository, Resource, Target, task::Commit};

use crate::{paths, target};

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

    fn target(&self) -> Result<Option<Target>, Refusal> {
        target::here().map_err(|error| to_refusal(&error))
    }

    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal> {
        paths::leasable(words).map_err(|error| to_refusal(&error))
    }

    fn commit(&self, revision: Option<&str>, task_files: &[Resource]) -> Result<Option<Commit>, Refusal> {
        commit_to_submit(revision, task_files).map_err(|error| to_refusal(&error))
    }
}

fn commit_to_submit(revision: Option<&str>, task_files: &[Resource]) -> Result<Option<Commit>> {
    let commit = match revision {
        Some(revision) => Some(paths::commit(revision)?),
        None => commit_with_work()?,
    };
    if let Some(commit) = &commit {
        paths::require_named_files(commit, task_files)?;
    }
    Ok(commit)
}
