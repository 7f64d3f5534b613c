//! A connection for each token that an adapter's callers are using.
//!
//! An adapter calls the bus with its caller's own token, so that the broker and the services apply the caller's rights
//! and not the adapter's.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crewbus_protocol::{Refusal, token::Token};
use dashmap::DashMap;
use tokio::sync::OnceCell;

use crate::{client::Client, endpoint::Endpoint};

/// A connection that has not been used for this long is dropped at the next sweep. Sweeps are this far apart too.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// When the pool is this full, a new connection serves one request and is not kept.
const MAX_CONNECTIONS: usize = 10_000;
/// Some ASP clients give up after three seconds.
const CALL_TIMEOUT: Duration = Duration::from_millis(2_500);

/// The connections of an adapter's callers. Clones share them.
#[derive(Clone)]
pub struct ClientPool {
    endpoint: Endpoint,
    /// By the token's hash. No entry is ever locked across an `await`.
    entries: Arc<DashMap<String, Entry>>,
    last_sweep: Arc<Mutex<Instant>>,
}

/// One attempt to connect. All the requests that arrive while it is under way share its result, good or bad.
type Attempt = OnceCell<Result<Client, Refusal>>;

struct Entry {
    attempt: Arc<Attempt>,
    last_used: Instant,
}

impl Entry {
    fn new() -> Self {
        Self { attempt: Arc::default(), last_used: Instant::now() }
    }

    fn connected_client(&self) -> Option<&Client> {
        match self.attempt.get() {
            Some(Ok(client)) if client.is_connected() => Some(client),
            _ => None,
        }
    }
}

impl ClientPool {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, entries: Arc::default(), last_sweep: Arc::new(Mutex::new(Instant::now())) }
    }

    /// Returns the token's client, and connects first if it has none.
    pub async fn client_for(&self, token: &Token) -> Result<Client, Refusal> {
        self.sweep_if_due();
        let token_hash = token.hash();
        if let Some(client) = self.reuse(&token_hash) {
            return Ok(client);
        }

        // The guard is declared first so that it is dropped last, once this request has let go of the attempt.
        let _guard = RemoveIfUnused { entries: &self.entries, token_hash: &token_hash };
        let attempt = self.join_or_start_attempt(&token_hash);
        attempt.get_or_init(|| self.connect(token)).await.clone()
    }

    fn reuse(&self, token_hash: &str) -> Option<Client> {
        let mut entry = self.entries.get_mut(token_hash)?;
        entry.last_used = Instant::now();
        entry.connected_client().cloned()
    }

    fn join_or_start_attempt(&self, token_hash: &str) -> Arc<Attempt> {
        if self.entries.len() >= MAX_CONNECTIONS && !self.entries.contains_key(token_hash) {
            return Arc::default();
        }

        let mut entry = self.entries.entry(token_hash.to_owned()).or_insert_with(Entry::new);
        // Revoking a token closes its connection. A new attempt then reports the revocation to the caller.
        if entry.attempt.initialized() && entry.connected_client().is_none() {
            *entry = Entry::new();
        }
        entry.attempt.clone()
    }

    async fn connect(&self, token: &Token) -> Result<Client, Refusal> {
        let client = Client::connect(&self.endpoint, token).await?;
        Ok(client.with_timeout(CALL_TIMEOUT).without_rate_limit_retries())
    }

    fn sweep_if_due(&self) {
        let mut last_sweep = self.last_sweep.lock().expect("nothing panics while holding this lock");
        if last_sweep.elapsed() > IDLE_TIMEOUT {
            self.entries.retain(|_, entry| entry.last_used.elapsed() < IDLE_TIMEOUT);
            *last_sweep = Instant::now();
        }
    }
}

/// When dropped, removes a token's entry if it has no connection and no request is waiting for one. So neither bad
/// tokens nor cancelled requests can fill the pool.
struct RemoveIfUnused<'a> {
    entries: &'a DashMap<String, Entry>,
    token_hash: &'a str,
}

impl Drop for RemoveIfUnused<'_> {
    fn drop(&mut self) {
        self.entries.remove_if(self.token_hash, |_, entry| {
            entry.connected_client().is_none() && Arc::strong_count(&entry.attempt) == 1
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use crewbus_protocol::{Code, Workspace};
    use futures_util::{FutureExt, future::join_all};
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::{TcpListener, TcpStream},
    };

    use super::*;

    const ACCEPT: &str = "PONG\r\n";
    const REJECT: &str = "-ERR 'Authorization Violation'\r\n";

    /// A pool in front of a mock broker that speaks just enough NATS to accept or reject a connection.
    struct Fixture {
        pool: ClientPool,
        connections: Arc<AtomicUsize>,
    }

    impl Fixture {
        async fn start(answer_to_ping: &'static str) -> Self {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("nats://{}", listener.local_addr().unwrap());
            let connections = Arc::new(AtomicUsize::new(0));
            let counter = connections.clone();
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    counter.fetch_add(1, Relaxed);
                    tokio::spawn(serve(socket, answer_to_ping));
                }
            });
            Self { pool: ClientPool::new(Endpoint { url, ca: None }), connections }
        }

        async fn request_together(&self, token: &Token) -> Vec<Result<Client, Refusal>> {
            join_all((0..8).map(|_| self.pool.client_for(token))).await
        }
    }

    async fn serve(mut socket: TcpStream, answer_to_ping: &str) -> std::io::Result<()> {
        let (reader, mut writer) = socket.split();
        writer.write_all(b"INFO {\"max_payload\":1048576}\r\n").await?;
        let mut lines = BufReader::new(reader).lines();
        while let Some(line) = lines.next_line().await? {
            if line == "PING" {
                writer.write_all(answer_to_ping.as_bytes()).await?;
            }
        }
        Ok(())
    }

    fn token(name: &str) -> Token {
        Token::generate(Workspace::default(), name.parse().unwrap())
    }

    #[tokio::test]
    async fn simultaneous_first_requests_with_one_token_open_one_connection() {
        let fixture = Fixture::start(ACCEPT).await;
        let ana = token("ana");

        assert!(fixture.request_together(&ana).await.iter().all(Result::is_ok));
        assert!(fixture.pool.client_for(&ana).await.is_ok());
        assert_eq!(fixture.connections.load(Relaxed), 1);

        assert_eq!(fixture.pool.client_for(&token("bo")).await.unwrap().me().as_str(), "bo");
        assert_eq!(fixture.connections.load(Relaxed), 2);
    }

    #[tokio::test]
    async fn a_rejection_is_shared_by_simultaneous_requests_and_then_forgotten() {
        let fixture = Fixture::start(REJECT).await;
        let ana = token("ana");

        for round in 1..=2 {
            for result in fixture.request_together(&ana).await {
                assert_eq!(result.err().map(|refusal| refusal.code), Some(Code::Unauthenticated));
            }
            assert_eq!(fixture.connections.load(Relaxed), round);
            assert!(fixture.pool.entries.is_empty());
        }
    }

    #[tokio::test]
    async fn a_cancelled_request_leaves_nothing_in_the_pool() {
        let fixture = Fixture::start(ACCEPT).await;
        assert!(fixture.pool.client_for(&token("ana")).now_or_never().is_none());
        assert!(fixture.pool.entries.is_empty());
    }
}
