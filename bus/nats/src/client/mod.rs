//! The client through which agents, adapters and the CLI call the bus.
//!
//! The calls are generic over some 200 verbs. So they only encode the request and decode the reply, and leave all the
//! rest to `exchange`, which works on bytes and is compiled once.

mod connection;
mod exchange;
mod untyped;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use async_nats::Subscriber;
use crewbus_protocol::{
    Code, Name, Refusal, RunId, Verb, Workspace,
    access::{Authenticate, Member},
    delegation::{TaskSummary, WatchBoard},
    service_message::Caller,
    sha256,
    subject::OutboundSubject,
    token::{Token, random_secret},
    verb::Page,
};
use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;

use self::connection::Connection;
use crate::endpoint::Endpoint;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(8);
const FORWARDED_ID_CHARS: usize = 24;

/// A connection to the bus under one name. Clones share the connection.
///
/// A call is resent under one request id until it is answered or times out, so it takes effect at most once.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    acting_as: Option<Name>,
    run_id: Option<RunId>,
    traceparent: Option<String>,
    timeout: Duration,
    retries_rate_limits: bool,
    /// How many requests have been sent under this name whose answers the bus remembers.
    remembered_requests: Arc<AtomicU64>,
}

/// What a service needs in order to carry out a caller's request with the help of other services.
pub struct ForwardedCall {
    /// It is the same for every repeat of the caller's request.
    pub id: String,
    /// It acts for the caller.
    pub client: Client,
}

impl Client {
    /// Connects as the token's owner.
    pub fn connect<'a>(endpoint: &'a Endpoint, token: &'a Token) -> BoxFuture<'a, Result<Self, Refusal>> {
        async { Connection::open(endpoint, token).await.map(Self::new) }.boxed()
    }

    /// Makes a client on a NATS connection that is already open. `credential` is the name under which it publishes.
    pub(crate) fn on_connection(
        nats: async_nats::Client,
        workspace: Workspace,
        credential: Name,
    ) -> BoxFuture<'static, Result<Self, Refusal>> {
        async { Connection::new(nats, workspace, credential, Arc::default()).await.map(Self::new) }.boxed()
    }

    fn new(connection: Connection) -> Self {
        Self {
            connection: Arc::new(connection),
            acting_as: None,
            run_id: None,
            traceparent: None,
            timeout: DEFAULT_TIMEOUT,
            retries_rate_limits: true,
            remembered_requests: Arc::default(),
        }
    }

    /// Makes the client act for another name. That requires the Chief's or an adapter's token.
    pub fn acting_as(mut self, name: Option<Name>) -> Self {
        let acting_as = name.filter(|name| *name != self.connection.credential);
        if acting_as != self.acting_as {
            self.remembered_requests = Arc::default();
        }
        Self { acting_as, ..self }
    }

    /// Prepares a service to pass a caller's request on to another service.
    pub fn forward_for(&self, caller: Caller, request_id: Option<String>) -> Result<ForwardedCall, Refusal> {
        if caller.acted_by.as_ref().is_some_and(|credential| !credential.is_chief()) {
            return Err(Code::Forbidden.because("only the Chief does this as someone else; do it as yourself"));
        }

        let request_id = request_id.unwrap_or_else(random_secret);
        let id = sha256(format!("{} {request_id}", caller.name))[..FORWARDED_ID_CHARS].to_owned();
        let client = self.clone().acting_as(Some(caller.name)).with_run(caller.run).with_traceparent(caller.trace);
        Ok(ForwardedCall { id, client: client.without_rate_limit_retries() })
    }

    /// Makes what is granted through this client belong to a run, so that it is freed when the run ends.
    pub fn with_run(self, run_id: Option<RunId>) -> Self {
        Self { run_id, ..self }
    }

    /// Sends this W3C `traceparent` with each request. One that could not be a header's value is left out.
    pub fn with_traceparent(self, traceparent: Option<String>) -> Self {
        let traceparent = traceparent.filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()));
        Self { traceparent, ..self }
    }

    /// Sets how long a call may go unanswered before it fails with `unavailable`. Keep it well under the ten minutes
    /// for which the bus remembers a request id.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Makes calls return `rate_limited` at once instead of retrying, so that it can be passed on to the real caller.
    pub fn without_rate_limit_retries(self) -> Self {
        Self { retries_rate_limits: false, ..self }
    }

    /// The name that this client acts for: the token's, unless [`acting_as`](Self::acting_as) gave another.
    pub fn me(&self) -> &Name {
        self.acting_as.as_ref().unwrap_or(&self.connection.credential)
    }

    pub fn run_id(&self) -> Option<&RunId> {
        self.run_id.as_ref()
    }

    /// Whether the connection to the broker is up. While it is down, calls wait for it to come back.
    pub fn is_connected(&self) -> bool {
        self.connection.is_connected()
    }

    pub fn workspace(&self) -> &Workspace {
        &self.connection.workspace
    }

    /// Sends a request and returns its reply.
    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        let reply = self.exchange(V::spec(), request.encode()).await?;
        V::decode_reply(&reply)
    }

    /// Sends a request that the bus may hold for up to `wait`, such as one for a lease that is taken.
    pub async fn wait<V: Verb>(&self, request: &V, wait: Duration) -> Result<V::Reply, Refusal> {
        let reply = self.exchange_with_wait(V::spec(), request.encode(), wait).await?;
        V::decode_reply(&reply)
    }

    /// Sends unchecked JSON, such as a file's, as the body of the verb `V`. The bus validates it.
    pub async fn call_json<V: Verb>(&self, body: Value) -> Result<V::Reply, Refusal> {
        let reply = self.exchange(V::spec(), body.to_string().into_bytes()).await?;
        V::decode_reply(&reply)
    }

    /// Fetches every page of a list. `request` makes the request for a page from that page's cursor.
    pub async fn list_all<V: Verb<Reply: Page>>(
        &self,
        request: impl Fn(Option<String>) -> V,
    ) -> Result<Vec<<V::Reply as Page>::Item>, Refusal> {
        let mut items = Vec::new();
        let mut cursor = None;
        loop {
            let (page, next_cursor) = self.call(&request(cursor)).await?.into_parts();
            items.extend(page);
            if next_cursor.is_none() {
                return Ok(items);
            }
            cursor = next_cursor;
        }
    }

    /// Subscribes to one of the subjects on which the bus publishes.
    ///
    /// The subscription is in effect by the next call at the latest. It delivers only live messages, so a reader has to
    /// ask for what it missed.
    pub async fn subscribe(&self, subject: &OutboundSubject) -> Result<Subscriber, Refusal> {
        self.connection.subscribe(self.workspace().outbound_subject(subject)).await
    }

    /// Subscribes to the live ASP events of every agent.
    pub async fn subscribe_to_status(&self) -> Result<Subscriber, Refusal> {
        self.connection.subscribe(format!("crew.{}.status.*", self.workspace())).await
    }

    /// Returns a token's owner, or `None` if it was never issued or has been revoked. It needs the Chief's authority.
    pub async fn authenticate(&self, token: &Token) -> Result<Option<Member>, Refusal> {
        match self.call(&Authenticate { name: token.name.clone(), token_hash: token.hash() }).await {
            Ok(reply) => Ok(Some(reply.member)),
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    /// Lists the tasks that this agent has claimed.
    pub async fn claimed_tasks(&self) -> Result<Vec<TaskSummary>, Refusal> {
        let request = WatchBoard { holder: Some(self.me().clone()), ..WatchBoard::default() };
        Ok(self.call(&request).await?.claimed)
    }
}
