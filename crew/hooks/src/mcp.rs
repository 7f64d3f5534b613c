//! What `crewbus mcp` needs from the session that started it: a client for the session's agent, and the agent's work.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::{
    connection::configured_endpoint,
    environment::{is_anonymous_in_slot, variable},
};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal, task::Commit};
use crewbus_repo::{Project, block_on};
use futures_util::future::BoxFuture;
use tokio::{
    sync::Mutex,
    task::block_in_place,
    time::{Instant, sleep},
};

use crate::discovery::{Credentials, DaemonConnection, DaemonRequest, SessionInfo};

/// How long a tool call waits for a bus that is starting.
const BUS_START_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// An MCP server's connections to its session's daemon and to the bus. It needs a runtime with worker threads.
pub struct McpSession {
    connections: Mutex<Connections>,
}

#[derive(Default)]
struct Connections {
    /// The daemon counts this server as alive for as long as this is open.
    daemon: Option<DaemonConnection>,
    bus: Option<Client>,
}

impl McpSession {
    /// Connects to the session's daemon, and starts one if need be. If that fails, each tool call tries again and
    /// reports the error. So the server can list its tools in any case.
    pub fn start() -> Self {
        let mut connections = Connections::default();
        if let Err(error) = connections.session_info() {
            tracing::debug!("cannot reach the session's daemon: {error:#}");
        }
        Self { connections: Mutex::new(connections) }
    }

    /// A client that acts as the session's agent, in its current run.
    pub fn client(&self) -> BoxFuture<'_, Result<Client>> {
        Box::pin(async { self.connections.lock().await.client().await })
    }
}

impl Connections {
    /// Reads the daemon's file. If this server has no daemon, or its daemon has ended, it first connects to one.
    fn session_info(&mut self) -> Result<SessionInfo> {
        if is_anonymous_in_slot() {
            let message = "a reviewer, a check or `setup` has no access to the bus; go on without crewbus's tools";
            return Err(Code::Forbidden.because(message).into());
        }
        if let Some(daemon) = &self.daemon
            && let Some(session) = SessionInfo::read(&daemon.key)
        {
            return Ok(session);
        }

        let daemon = block_in_place(|| DaemonConnection::find_or_start(&DaemonRequest::Mcp))?;
        let daemon = self.daemon.insert(daemon);
        SessionInfo::read(&daemon.key).ok_or_else(|| Code::Unavailable.because("the session's daemon has ended").into())
    }

    /// Waits until the daemon has joined the bus, or has failed to.
    async fn wait_for_credentials(&mut self) -> Result<Credentials> {
        let mut session = self.session_info()?;
        let deadline = Instant::now() + BUS_START_TIMEOUT;
        while session.credentials.is_none() && session.bus_error.is_none() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            session = self.session_info()?;
        }
        Ok(session.require_credentials()?)
    }

    async fn client(&mut self) -> Result<Client> {
        let Credentials { token, run_id } = self.wait_for_credentials().await?;
        if let Some(client) = &self.bus
            && client.run_id() == Some(&run_id)
        {
            return Ok(client.clone());
        }

        let endpoint = block_in_place(configured_endpoint)?;
        let client = Client::connect(&endpoint, &token).await?;
        let client = client.with_run(Some(run_id)).with_traceparent(variable("TRACEPARENT"));
        self.bus = Some(client.clone());
        Ok(client)
    }
}

/// The commit that holds the agent's work in the current directory. That is `HEAD`, if it has something that the base
/// branch and the crew's branches lack. Uncommitted changes are an error.
pub fn commit_with_work() -> Result<Option<Commit>> {
    block_on(async || {
        let Some(project) = Project::current().await? else { return Ok(None) };
        require_no_uncommitted_changes(&project).await?;

        let head = project.git.head().await?;
        Ok(project.has_own_work(&head).await?.then_some(head))
    })
}

async fn require_no_uncommitted_changes(project: &Project) -> Result<()> {
    let changes = project.git.run(&["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]).await?;
    if changes.is_empty() {
        return Ok(());
    }
    let remedy = if variable("CREWBUS_TASK_ID").is_some() {
        "just end your turn, and they are committed and submitted for you"
    } else {
        "commit them on a branch of your own first, or name a commit"
    };
    Err(Refusal::invalid("commit", format!("there are uncommitted changes; {remedy}")).into())
}
