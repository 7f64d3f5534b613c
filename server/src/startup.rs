//! The steps of starting a bus that wait for something else: the broker, a ledger's stream, or the services' leaders.
//!
//! Each pauses between its tries, and logs a warning once it has waited for some seconds.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::home::Home;
use crewbus_nats::{LedgerStream, ServiceConnections, has_leader, retry_while};
use crewbus_protocol::{Name, Refusal, ServiceName, Workspace, access::Issue, token::Token};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, debug_span};

use crate::credentials::connect;

/// This is long enough for a broker that starts together with the services. Waiting for ever would hide a wrong address.
const BROKER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a cluster that is starting may take to elect JetStream's leaders.
const ELECTION_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to poll before that counts as one failed try.
const POLL_ROUND: Duration = Duration::from_secs(5);

/// Connects to a broker that may not have started yet.
pub async fn connect_with_retries() -> Result<ServiceConnections> {
    let deadline = Instant::now() + BROKER_TIMEOUT;
    let mut has_warned = false;
    let should_retry = |error: &anyhow::Error| {
        if !is_transient(error) || Instant::now() >= deadline {
            return false;
        }
        // The address may simply be wrong, so the first warning does not wait.
        if !has_warned {
            tracing::warn!("trying again for {} s: {error}", BROKER_TIMEOUT.as_secs());
            has_warned = true;
        }
        true
    };
    retry_while("connecting to the broker", connect, should_retry).instrument(debug_span!("connect")).await
}

/// Returns the workspace's stream, and creates it if there is none. It waits for a cluster that is still starting.
pub async fn open_stream(connections: &ServiceConnections, workspace: &Workspace) -> Result<LedgerStream> {
    let deadline = Instant::now() + ELECTION_TIMEOUT;
    let activity = format!("opening the ledger of {workspace}");
    let open = || LedgerStream::find_or_create(&connections.ledger, workspace, connections.credentials.replicas);
    retry_while(&activity, open, |_| Instant::now() < deadline).instrument(debug_span!("open_stream", %workspace)).await
}

/// Waits until each stateful service among `services` has a leader, in any process.
pub async fn await_leaders(connections: &ServiceConnections, stream: &LedgerStream, services: &[ServiceName]) {
    let workspace = &stream.workspace;
    for service in ServiceName::stateful().filter(|service| services.contains(service)) {
        let span = debug_span!("await_leader", %workspace, %service);
        await_leader(workspace, service, || has_leader(connections, stream, service)).instrument(span).await;
    }
}

/// Waits for as long as it takes, since a leader may have a long ledger to replay first.
///
/// Each try polls at a short, fixed interval. The growing pauses of `retry_while` alone would notice the leader late,
/// and so make every start slower.
async fn await_leader<Answer: Future<Output = bool>>(
    workspace: &Workspace,
    service: ServiceName,
    has_leader: impl Fn() -> Answer,
) {
    let poll_for_one_round = || async {
        let deadline = Instant::now() + POLL_ROUND;
        while !has_leader().await {
            if Instant::now() >= deadline {
                return Err("no process leads it yet");
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    };
    let activity = format!("reaching the {service} service of {workspace}");
    retry_while(&activity, poll_for_one_round, |_| true).await.expect("every failure is retried");
}

/// Runs [`ensure_home_tokens`], and repeats it for as long as the `access` service is unavailable.
pub async fn ensure_home_tokens_with_retries(
    connections: &ServiceConnections,
    workspace: &Workspace,
    home: &Home,
) -> Result<()> {
    let activity = format!("getting the Chief's token for {workspace}");
    retry_while(&activity, || ensure_home_tokens(connections, workspace, home), is_transient)
        .instrument(debug_span!("ensure_home_tokens", %workspace))
        .await
}

/// Makes sure that the home has a valid token for the Chief, and one with which to enrol sessions.
///
/// Whoever has the services' credentials may act as the Chief, so a missing or revoked token is simply replaced.
pub async fn ensure_home_tokens(connections: &ServiceConnections, workspace: &Workspace, home: &Home) -> Result<()> {
    let access = connections.service_client(workspace, ServiceName::Access).await?;
    for name in [Name::chief(), Name::enroller()] {
        if let Some(token) = home.token(workspace, &name)
            && access.authenticate(&token).await?.is_some()
        {
            continue;
        }

        let token = Token::generate(workspace.clone(), name.clone());
        access.call(&Issue { name, token_hash: token.hash(), roles: Vec::new(), agent_ids: Vec::new() }).await?;
        home.save_token(&token)?;
    }
    Ok(())
}

fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code.is_transient())
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, fs, future::ready};

    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_start_that_cannot_go_on_names_the_service_that_it_waits_for() {
        let log_file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(log_file.reopen().unwrap()).finish();
        let _logging = tracing::subscriber::set_default(subscriber);
        let read_log = || fs::read_to_string(log_file.path()).unwrap();

        // The leader appears only once something has been logged.
        let polls = Cell::new(0);
        let has_leader = || {
            polls.set(polls.get() + 1);
            ready(!read_log().is_empty())
        };
        let started = Instant::now();
        let workspace = Workspace::default();
        let waiting = await_leader(&workspace, ServiceName::Lease, has_leader);
        timeout(3 * POLL_ROUND, waiting).await.expect("the wait was silent");

        let log = read_log();
        assert!(log.contains("WARN"), "{log}");
        assert!(log.contains("the lease service of main"), "{log}");
        assert!(log.contains("no process leads it yet"), "{log}");
        assert!(started.elapsed() >= POLL_INTERVAL * (polls.get() - 1), "it did not pause between its polls");
    }
}
