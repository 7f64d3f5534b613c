//! Signing in. An address ends up in a process list and a browser's history, so it holds a ticket that works once and
//! never the token.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Json, body::Body, extract::State, http::HeaderMap};
use crewbus_http::incoming::{self, CallerClient, HttpRefusal, authorization_header};
use crewbus_protocol::{
    Code, Repository,
    access::Whoami,
    limits::KIB,
    sha256,
    token::{Token, random_secret},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Dashboard;

const GOOD_FOR: Duration = Duration::from_secs(600);
/// For each token. A further one displaces the oldest.
const MAX_TICKETS: usize = 20;

struct Ticket {
    token: Token,
    repository: Option<Repository>,
    issued: Instant,
}

/// By their hashes.
#[derive(Clone, Default)]
pub struct Tickets(Arc<Mutex<HashMap<String, Ticket>>>);

#[derive(Deserialize)]
struct Wanted {
    /// That of the tasks which the page adds.
    repository: Option<Repository>,
}

pub(super) async fn issue(
    State(dashboard): State<Dashboard>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, HttpRefusal> {
    caller?.call(&Whoami {}).await?;
    let (token, Wanted { repository }) = (
        Token::from_bearer(authorization_header(&headers))?,
        incoming::parse_json(&incoming::read_body(body, KIB).await?)?,
    );
    let (secret, mut tickets) = (random_secret(), dashboard.tickets.0.lock().expect("no holder panics"));
    let mut own: Vec<_> = tickets.values().filter(|ticket| ticket.token == token).map(|ticket| ticket.issued).collect();
    own.sort();
    let displaced = own.len().checked_sub(MAX_TICKETS).map(|excess| own[excess]);
    tickets.retain(|_, ticket| {
        ticket.issued.elapsed() < GOOD_FOR && (ticket.token != token || Some(ticket.issued) > displaced)
    });
    tickets.insert(sha256(&secret), Ticket { token, repository, issued: Instant::now() });
    Ok(Json(json!({ "ticket": secret })))
}

pub(super) async fn redeem(State(dashboard): State<Dashboard>, headers: HeaderMap) -> Result<Json<Value>, HttpRefusal> {
    let secret = authorization_header(&headers).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    let ticket = dashboard.tickets.0.lock().expect("no holder panics").remove(&sha256(secret));
    let spent = || Code::Unauthenticated.because("that link has been used, or is over ten minutes old");
    let Ticket { token, repository, .. } =
        ticket.filter(|ticket| ticket.issued.elapsed() < GOOD_FOR).ok_or_else(spent)?;
    Ok(Json(json!({ "token": token.reveal(), "repository": repository })))
}
