//! Keeps track of which HTTP clients are still there, and keeps their claims and leases alive until they have gone.
//!
//! A session here is all the traffic of one token. It begins with the token's first request, and ends once no request
//! has been open for a while. It may span several of the MCP transport's own sessions.

use std::{sync::Arc, time::Duration};

use crewbus_nats::{Client, ClientPool};
use crewbus_protocol::{Refusal, access::Whoami, token::Token};
use dashmap::DashMap;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, sleep},
};

use super::agent_run::AgentRun;

/// How long a session lasts after a request, if the client keeps no stream open.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a client has to come back after its stream has broken or it has closed its MCP session.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BUS_CALL_TIMEOUT: Duration = Duration::from_secs(4);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);

/// One token's session, if it has one. It is locked while a session begins or ends, so that the two never overlap.
type SessionCell = Mutex<Option<Session>>;

pub struct Sessions {
    clients: ClientPool,
    /// By the token's hash. Only [`Self::cell_for`] touches the map, and it is not async, so no guard of the map is
    /// ever held across an `await`.
    cells: DashMap<String, Arc<SessionCell>>,
}

impl Sessions {
    pub fn new(clients: ClientPool) -> Self {
        Self { clients, cells: DashMap::new() }
    }

    /// Checks the token, and counts a request as open in its session. It begins the session if there is none.
    pub async fn open_request(&self, token: &Token) -> Result<OpenRequest, Refusal> {
        let cell = self.cell_for(token);
        let mut current = cell.lock().await;
        if let Some(session) = current.as_ref() {
            // The bus is asked each time, so that revoking a token takes effect at once.
            session.client.call(&Whoami {}).await?;
            return Ok(OpenRequest::new(session.clone()));
        }

        let client = self.clients.client_for(token).await?.with_timeout(BUS_CALL_TIMEOUT);
        client.call(&Whoami {}).await?;
        let run = if token.name.is_chief() { None } else { AgentRun::join_if_allowed(&client).await? };

        let session = Session::new(client);
        tokio::spawn(renew_until_expired(session.clone(), run, cell.clone()));
        *current = Some(session.clone());
        Ok(OpenRequest::new(session))
    }

    fn cell_for(&self, token: &Token) -> Arc<SessionCell> {
        let token_hash = token.hash();
        if !self.cells.contains_key(&token_hash) {
            // Drop the cells that no request and no session is using, so that bad tokens cannot fill the map.
            self.cells.retain(|_, cell| Arc::strong_count(cell) > 1);
        }
        // The clone is made while the entry is locked, so another thread's `retain` cannot drop a cell that is in use.
        self.cells.entry(token_hash).or_default().clone()
    }
}

#[derive(Clone)]
struct Session {
    client: Client,
    activity: watch::Sender<Activity>,
}

struct Activity {
    open_requests: usize,
    /// When the session ends, unless a request is open.
    expires_at: Instant,
}

impl Session {
    fn new(client: Client) -> Self {
        let activity = Activity { open_requests: 0, expires_at: Instant::now() };
        Self { client, activity: watch::Sender::new(activity) }
    }

    fn has_expired(&self) -> bool {
        let activity = self.activity.borrow();
        activity.open_requests == 0 && activity.expires_at <= Instant::now()
    }
}

/// Keeps the agent's run alive while the session lasts, and then ends the session.
async fn renew_until_expired(session: Session, mut run: Option<AgentRun>, cell: Arc<SessionCell>) {
    loop {
        sleep(RENEWAL_INTERVAL).await;

        let mut current = cell.lock().await;
        if session.has_expired() {
            if let Some(run) = &run {
                run.leave().await;
            }
            *current = None;
            return;
        }
        drop(current);

        if let Some(previous) = run {
            run = previous.renew(&session.client).await;
        }
    }
}

/// A request whose response has not ended. Its session does not expire until this is dropped.
pub struct OpenRequest {
    session: Session,
    /// How long the session lasts after this request.
    timeout_after_end: Duration,
}

impl OpenRequest {
    fn new(session: Session) -> Self {
        session.activity.send_modify(|activity| activity.open_requests += 1);
        Self { session, timeout_after_end: IDLE_TIMEOUT }
    }

    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// Takes the end of this request as a sign that the client has gone, so that the session expires soon after it.
    pub fn treat_end_as_disconnect(&mut self) {
        self.timeout_after_end = RECONNECT_TIMEOUT;
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        let expires_at = Instant::now() + self.timeout_after_end;
        self.session.activity.send_modify(|activity| {
            activity.open_requests -= 1;
            activity.expires_at = expires_at;
        });
    }
}

#[cfg(test)]
mod tests {
    use crewbus_nats::Endpoint;
    use crewbus_protocol::Workspace;

    use super::*;

    fn token(name: &str) -> Token {
        Token::generate(Workspace::default(), name.parse().unwrap())
    }

    #[test]
    fn a_new_token_evicts_only_the_cells_that_are_not_in_use() {
        // Nothing here connects, so the pool needs no address.
        let sessions = Sessions::new(ClientPool::new(Endpoint { url: String::new(), ca: None }));
        let ana = token("ana");
        let bo = token("bo");
        let cell_in_use = sessions.cell_for(&ana);
        drop(sessions.cell_for(&bo));

        drop(sessions.cell_for(&token("cy")));

        assert!(!sessions.cells.contains_key(&bo.hash()));
        assert!(Arc::ptr_eq(&cell_in_use, &sessions.cell_for(&ana)));
    }
}
