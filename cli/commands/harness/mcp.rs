//! `crewbus mcp`: the MCP server on standard input and output, as the agent of the session that started it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use crewbus_local::{
    connection,
    environment::{self, variable},
    to_refusal,
};
use crewbus_mcp::{Caller, Checkout};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Refusal, Repository, Resource, task::Commit};
use crewbus_repo::{Project, block_on};
use tokio::{
    sync::Mutex,
    task::block_in_place,
    time::{Instant, sleep},
};

use crate::{
    commands::harness::{
        seat::{Badge, Line, Visitor},
        session_daemon::TTL,
    },
    paths,
};

/// How long a call waits for a bus that is starting.
const START_PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// The directory that the harness started us in.
struct Here;

impl Here {
    /// HEAD, if it has something that the base and the integration branch lack.
    async fn work() -> Result<Option<Commit>> {
        let Some(project) = Project::current().await? else { return Ok(None) };
        if !project.git.run(&["--no-optional-locks", "status", "--porcelain", "--untracked-files=no"]).await?.is_empty()
        {
            let how = match variable("CREWBUS_TASK_ID") {
                Some(_) => "just end your turn, and they are committed and submitted for you",
                None => "commit them on a branch of your own first, or name a commit",
            };
            return Err(Refusal::invalid("commit", format!("there are uncommitted changes; {how}")).into());
        }
        let head = project.git.head().await?;
        let start = project.start_commit(None, &project.base_commit().await?).await?;
        Ok((!project.git.is_ancestor(&head, &start).await?).then_some(head))
    }
}

impl Checkout for Here {
    fn repository(&self) -> Result<Option<Repository>, Refusal> {
        paths::current_repository().map_err(|error| to_refusal(&error))
    }

    fn resources(&self, words: &[String]) -> Result<Vec<Resource>, Refusal> {
        paths::leasable(words).map_err(|error| to_refusal(&error))
    }

    fn commit(&self, revision: Option<&str>) -> Result<Option<Commit>, Refusal> {
        revision
            .map_or_else(|| block_on(Self::work), |revision| paths::commit(revision).map(Some))
            .map_err(|error| to_refusal(&error))
    }
}

/// The attendant counts this server as alive while the line is open.
#[derive(Default)]
struct Connection {
    line: Option<Line>,
    client: Option<Client>,
}

impl Connection {
    fn badge(&mut self) -> Result<Badge> {
        if environment::is_anonymous_in_slot() {
            let why = "a reviewer, a check or `setup` has no access to the bus; go on without crewbus's tools";
            return Err(Code::Forbidden.because(why).into());
        }
        if let Some(badge) = self.line.as_ref().and_then(|line| Badge::read(&line.key)) {
            return Ok(badge);
        }
        let line = self.line.insert(block_in_place(|| Line::open(&Visitor::Mcp, None))?);
        Ok(Badge::read(&line.key).ok_or_else(|| Code::Unavailable.because("the session's attendant has ended"))?)
    }

    async fn client(&mut self) -> Result<Client> {
        let (mut badge, gives_up_at) = (self.badge()?, Instant::now() + START_PATIENCE);
        while badge.identity.is_none() && badge.trouble.is_none() && Instant::now() < gives_up_at {
            sleep(LOOK_AGAIN).await;
            badge = self.badge()?;
        }
        let (token, run) = badge.credentials()?;
        if let Some(client) = self.client.clone().filter(|client| client.run_id() == Some(&run)) {
            return Ok(client);
        }
        let client = Client::connect(&block_in_place(connection::configured_endpoint)?, &token).await?;
        Ok(self.client.insert(client.with_run(Some(run)).with_traceparent(variable("TRACEPARENT"))).clone())
    }
}

pub async fn run() -> Result<()> {
    let mut connection = Connection::default();
    // The tools are listed in any case, and each call says what is wrong.
    _ = connection.badge();
    let connection = Arc::new(Mutex::new(connection));
    let caller = move || {
        let connection = connection.clone();
        async move {
            let client = connection.lock().await.client().await.map_err(|error| to_refusal(&error))?;
            Ok(Caller { client, checkout: Arc::new(Here), ttl: TTL })
        }
    };
    Ok(crewbus_mcp::serve_stdio(caller).await?)
}
