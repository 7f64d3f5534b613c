//! For adapters: a connection for each token that is in use, so that the broker and the services judge the caller and
//! not the adapter.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crewbus_protocol::{Refusal, token::Token};
use foldhash::HashMap;

use crate::{Client, Endpoint};

const KEPT_FOR: Duration = Duration::from_secs(120);
/// Past this many, a connection serves one request.
const MAX_KEPT: usize = 10_000;
/// Some ASP clients give up after three seconds.
const PATIENCE: Duration = Duration::from_millis(2_500);

struct Pool {
    /// By the token's hash, with when it was last wanted.
    clients: HashMap<String, (Client, Instant)>,
    swept: Instant,
}

#[derive(Clone)]
pub struct Callers {
    broker: Endpoint,
    pool: Arc<Mutex<Pool>>,
}

impl Callers {
    pub fn new(broker: Endpoint) -> Self {
        Self { broker, pool: Arc::new(Mutex::new(Pool { clients: HashMap::default(), swept: Instant::now() })) }
    }

    fn kept(&self, hash: &str) -> Option<Client> {
        let (mut pool, now) = (self.pool.lock().expect("no holder panics"), Instant::now());
        if now - pool.swept > KEPT_FOR {
            pool.clients.retain(|_, (_, wanted)| now - *wanted < KEPT_FOR);
            pool.swept = now;
        }
        let (client, wanted) = pool.clients.get_mut(hash)?;
        *wanted = now;
        // A revocation closes the connection, and trying for a new one says so.
        Some(client.clone()).filter(Client::is_connected).or_else(|| pool.clients.remove(hash).and(None))
    }

    pub async fn of(&self, token: &Token) -> Result<Client, Refusal> {
        let hash = token.hash();
        if let Some(client) = self.kept(&hash) {
            return Ok(client);
        }
        let client = Client::connect(&self.broker, token).await?.with_patience(PATIENCE).passing_on_limits();
        let mut pool = self.pool.lock().expect("no holder panics");
        if pool.clients.len() < MAX_KEPT {
            pool.clients.insert(hash, (client.clone(), Instant::now()));
        }
        Ok(client)
    }
}
