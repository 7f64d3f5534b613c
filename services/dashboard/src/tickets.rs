//! Signing in with a link.
//!
//! A link ends up in the process list and in the browser's history, so it never holds the token. It holds a ticket
//! instead, which the page can exchange for the token once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use axum::{Json, body::Body, extract::State, http::HeaderMap};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal, authorization_header};
use crewbus_protocol::{
    Code, Target,
    access::Whoami,
    limits::KIB,
    sha256,
    token::{Token, random_secret},
};
use serde::Deserialize;
use serde_json::{Value, json};

const TICKET_LIFETIME: Duration = Duration::from_secs(600);
/// A further ticket for the same token replaces its oldest one.
const MAX_TICKETS_PER_TOKEN: usize = 20;
const MAX_REQUEST_BYTES: usize = 4 * KIB;

struct Ticket {
    token: Token,
    target: Option<Target>,
    issued_at: Instant,
}

impl Ticket {
    fn has_expired(&self) -> bool {
        self.issued_at.elapsed() >= TICKET_LIFETIME
    }
}

/// The tickets that have not been used yet. Clones share them.
#[derive(Clone, Default)]
pub struct Tickets {
    by_secret_hash: Arc<Mutex<HashMap<String, Ticket>>>,
}

impl Tickets {
    /// Makes a ticket for a token, and returns its secret.
    fn add(&self, token: Token, target: Option<Target>) -> String {
        let secret = random_secret();
        let mut tickets = self.lock();
        tickets.retain(|_, ticket| !ticket.has_expired());

        let for_this_token = tickets.iter().filter(|(_, ticket)| ticket.token == token);
        if for_this_token.clone().count() >= MAX_TICKETS_PER_TOKEN
            && let Some((oldest_hash, _)) = for_this_token.min_by_key(|(_, ticket)| ticket.issued_at)
        {
            let oldest_hash = oldest_hash.clone();
            tickets.remove(&oldest_hash);
        }

        tickets.insert(sha256(&secret), Ticket { token, target, issued_at: Instant::now() });
        secret
    }

    /// Uses up a ticket. Returns `None` if it is unknown, used or expired.
    fn take(&self, secret: &str) -> Option<Ticket> {
        let ticket = self.lock().remove(&sha256(secret))?;
        if ticket.has_expired() { None } else { Some(ticket) }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Ticket>> {
        self.by_secret_hash.lock().expect("nothing panics while it holds this lock")
    }
}

#[derive(Deserialize)]
struct TicketRequest {
    /// The repository and the branch that the page proposes for new tasks.
    target: Option<Target>,
}

/// `/dashboard/tickets`: gives the caller a ticket for its own token.
pub async fn issue(
    State(tickets): State<Tickets>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, HttpRefusal> {
    // The client may come from the pool, so ask the bus whether its token still works.
    caller?.call(&Whoami {}).await?;
    let token = Token::from_bearer(authorization_header(&headers))?;
    let body = incoming::read_body(body, MAX_REQUEST_BYTES).await?;
    let request: TicketRequest = incoming::parse_json(&body)?;

    let secret = tickets.add(token, request.target);
    Ok(Json(json!({ "ticket": secret })))
}

/// `/dashboard/sign-in`: exchanges the ticket in the `Authorization` header for its token.
pub async fn redeem(State(tickets): State<Tickets>, headers: HeaderMap) -> Result<Json<Value>, HttpRefusal> {
    let secret = authorization_header(&headers).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let Some(ticket) = tickets.take(secret) else {
        return Err(Code::Unauthenticated.because("that link has been used, or is over ten minutes old").into());
    };
    Ok(Json(json!({ "token": ticket.token.reveal(), "target": ticket.target })))
}
