//! Calls to the bus, repeated under one request id until they are answered.

use std::{
    future::poll_fn,
    iter::repeat_n,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    time::Duration,
};

use async_nats::{
    ClientError, ConnectErrorKind, Event, HeaderMap, Message, StatusCode, Subject, Subscriber, connection::State,
};
use bytes::Bytes;
use crewbus_protocol::{
    Code, Name, Refusal, RunId, Verb, Workspace,
    access::{Authenticate, Member},
    between::Caller,
    error::read_reply,
    limits, sha256,
    subject::{AS_HEADER, Outbound, PART_HEADER, RUN_HEADER, TRACE_HEADER},
    token::{Token, random_secret},
    verb::{Answered, Page, Spec},
};
use foldhash::HashMap;
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::Value;
use tokio::{
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};

use crate::{Endpoint, endpoint::is_about_tls};

const PATIENCE: Duration = Duration::from_secs(8);
/// A standby takes over after 1.5 s of silence, and this brings it the request within two.
const RESEND: Duration = Duration::from_millis(400);
/// For a request that is expected to take a while: a wait, or each part of a large one.
const RESEND_SLOWLY: Duration = Duration::from_secs(1);
/// 96 random bits name a connection in its reply subjects and request ids.
const NONCE_CHARS: usize = 16;
/// Once this many further requests have gone out under the same name, the bus may soon forget a request's id.
const SAFE_TO_REPEAT: u64 = limits::REMEMBERED_REQUESTS as u64 * 9 / 10;
const RETRY: Duration = Duration::from_millis(100);
/// A long wait is asked for a slice at a time, so that the bus soon stops waiting for a caller that has died.
const WAIT_SLICE: Duration = Duration::from_secs(4);

/// A connection under one name. Clones share it.
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    acting_as: Option<Name>,
    run: Option<RunId>,
    trace: Option<String>,
    patience: Duration,
    waits_out_limits: bool,
    /// Counts this name's requests whose answers the bus remembers.
    remembered: Arc<AtomicU64>,
}

type Calls = Arc<Mutex<HashMap<u64, Slot>>>;

/// A call's latest reply that it has yet to read, and the means to tell it of one.
#[derive(Default)]
struct Slot {
    reply: Option<Message>,
    waker: Option<Waker>,
}

struct Connection {
    nats: async_nats::Client,
    workspace: Workspace,
    credential: Name,
    /// Every copy of a request has the same reply subject, under this one.
    inbox: String,
    last_call: AtomicU64,
    calls: Calls,
    router: AbortHandle,
    /// The broker has refused the token since the connection broke.
    denied: Arc<AtomicBool>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.router.abort();
    }
}

/// A call's place in the table of those that await a reply.
struct Call<'a> {
    calls: &'a Calls,
    number: u64,
    reply_to: Subject,
}

impl Call<'_> {
    async fn reply(&self) -> Message {
        poll_fn(|cx| {
            let mut calls = self.calls.lock().expect("no holder panics");
            let slot = calls.get_mut(&self.number).expect("a call keeps its slot");
            slot.waker = Some(cx.waker().clone());
            slot.reply.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.lock().expect("no holder panics").remove(&self.number);
    }
}

/// A request with the two fields that any command may add.
fn body(request: &impl Serialize, request_id: Option<&str>, wait_ms: Option<u64>) -> Bytes {
    #[derive(Serialize)]
    struct Command<'a, Request> {
        #[serde(flatten)]
        request: Request,
        request_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        wait_ms: Option<u64>,
    }
    let mut bytes = Vec::with_capacity(limits::KIB / 2);
    let written = match request_id {
        Some(request_id) => serde_json::to_writer(&mut bytes, &Command { request, request_id, wait_ms }),
        None => serde_json::to_writer(&mut bytes, request),
    };
    written.map(|()| bytes.into()).expect("a command is an object")
}

fn bad_token() -> Refusal {
    Code::Unauthenticated.because(
        "the bus does not accept this token: it was revoked, or is another bus's; the Chief makes one with `crewbus \
         token issue NAME`",
    )
}

impl Client {
    pub async fn connect(endpoint: &Endpoint, token: &Token) -> Result<Self, Refusal> {
        let denied = Arc::new(AtomicBool::new(false));
        let flag = denied.clone();
        let (url, options) = (&endpoint.url, endpoint.options()?);
        let options = options.token(token.reveal()).event_callback(move |event| {
            match event {
                Event::ClientError(ClientError::Other(why)) => {
                    flag.store(why == ConnectErrorKind::AuthorizationViolation.to_string(), Relaxed);
                }
                Event::Connected => flag.store(false, Relaxed),
                _ => {}
            }
            std::future::ready(())
        });
        let nats = options.connect(endpoint.servers()?).await.map_err(|error| match error.kind() {
            ConnectErrorKind::AuthorizationViolation => bad_token(),
            _ if is_about_tls(&error) => endpoint.untrusted(&error),
            ConnectErrorKind::TimedOut => Code::Unavailable.because(format!(
                "the bus at {url} lets nobody in: its access service is down, or cannot write because its disk is \
                 full or most of its nodes are away"
            )),
            _ => Code::Unavailable.because(format!("no bus answers at {url} ({error}); start one with `crewbus up`")),
        })?;
        Self::over(nats, token.workspace.clone(), token.name.clone(), denied).await
    }

    pub(crate) async fn over(
        nats: async_nats::Client,
        workspace: Workspace,
        credential: Name,
        denied: Arc<AtomicBool>,
    ) -> Result<Self, Refusal> {
        let inbox = format!("{}.{}", workspace.reply_prefix(&credential), &random_secret()[..NONCE_CHARS]);
        let mut replies =
            nats.subscribe(format!("{inbox}.*")).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let calls = Calls::default();
        let table = calls.clone();
        let router = tokio::spawn(async move {
            while let Some(reply) = replies.next().await {
                let number = reply.subject.rsplit('.').next().and_then(|number| number.parse().ok());
                if let Some(slot) = table.lock().expect("no holder panics").get_mut(&number.unwrap_or(u64::MAX)) {
                    slot.reply = Some(reply);
                    slot.waker.take().into_iter().for_each(Waker::wake);
                }
            }
        });
        let (last_call, router) = (AtomicU64::new(0), router.abort_handle());
        let connection = Arc::new(Connection { nats, workspace, credential, inbox, last_call, calls, router, denied });
        Ok(Self {
            connection,
            acting_as: None,
            run: None,
            trace: None,
            patience: PATIENCE,
            waits_out_limits: true,
            remembered: Arc::default(),
        })
    }

    /// Speaks for another name, which takes the Chief's or an adapter's token.
    pub fn acting_as(self, name: Option<Name>) -> Self {
        let acting_as = name.filter(|name| *name != self.connection.credential);
        Self {
            remembered: if acting_as == self.acting_as { self.remembered } else { Arc::default() },
            acting_as,
            ..self
        }
    }

    /// For a service that passes a request on: an id that is the same for its repeats, and a client that speaks for
    /// its caller.
    pub fn relaying(&self, caller: Caller, request_id: Option<String>) -> Result<(String, Self), Refusal> {
        if caller.acted_by.as_ref().is_some_and(|credential| !credential.is_chief()) {
            return Err(Code::Forbidden.because("only the Chief does this as someone else; do it as yourself"));
        }
        let id = sha256(format!("{} {}", caller.name, request_id.unwrap_or_else(random_secret)))[..24].to_owned();
        Ok((
            id,
            self.clone().acting_as(Some(caller.name)).in_run(caller.run).in_trace(caller.trace).passing_on_limits(),
        ))
    }

    pub fn in_run(self, run: Option<RunId>) -> Self {
        Self { run, ..self }
    }

    /// Sends this W3C `traceparent` with each request.
    pub fn in_trace(self, trace: Option<String>) -> Self {
        Self { trace: trace.filter(|trace| trace.bytes().all(|byte| byte.is_ascii_graphic())), ..self }
    }

    /// How long a call goes unanswered before it is `unavailable`. Keep it well inside the ten minutes for which the
    /// bus remembers a request id.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Gives `rate_limited` at once, for a caller who passes it on to its own.
    pub fn passing_on_limits(self) -> Self {
        Self { waits_out_limits: false, ..self }
    }

    pub fn me(&self) -> &Name {
        self.acting_as.as_ref().unwrap_or(&self.connection.credential)
    }

    pub fn run(&self) -> Option<&RunId> {
        self.run.as_ref()
    }

    /// While it is not, calls wait for the connection to come back.
    pub fn is_connected(&self) -> bool {
        self.connection.nats.connection_state() == State::Connected
    }

    pub fn workspace(&self) -> &Workspace {
        &self.connection.workspace
    }

    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        self.exchange::<V>(request, None).await
    }

    /// Calls a verb that can wait, for up to `wait`.
    pub async fn wait<V: Verb>(&self, request: &V, wait: Duration) -> Result<V::Reply, Refusal> {
        let until = Instant::now() + wait.min(Duration::from_secs(u32::MAX.into()));
        loop {
            let began = Instant::now();
            let reply = self.exchange::<V>(request, Some(until).filter(|until| *until > began)).await;
            // If our repeats were held up, the bus ended the wait early. That answer is final for its request id.
            let cut_short = began.elapsed() >= WAIT_SLICE && Instant::now() + RESEND_SLOWLY < until;
            let could_change = |code| {
                matches!(
                    code,
                    Code::LeaseHeld | Code::NothingReady | Code::TaskBlocked | Code::TaskClaimed | Code::Undecided
                )
            };
            if !(cut_short && reply.as_ref().is_err_and(|refusal| could_change(refusal.code))) {
                return reply;
            }
        }
    }

    /// Sends a body as it stands, such as one from a file, and leaves it to the bus to check.
    pub async fn call_with<V: Verb>(&self, body: Value) -> Result<V::Reply, Refusal> {
        self.exchange::<V>(&body, None).await
    }

    /// What the bus publishes on one of its subjects, from the next call on at the latest. That is live only: a reader catches up by asking.
    pub async fn listen(&self, subject: &Outbound) -> Result<Subscriber, Refusal> {
        let Connection { nats, workspace, .. } = &*self.connection;
        nats.subscribe(workspace.outbound(subject)).await.map_err(|error| Code::Unavailable.because(error.to_string()))
    }

    /// The ASP events of every agent, live.
    pub async fn listen_to_status(&self) -> Result<Subscriber, Refusal> {
        let Connection { nats, workspace, .. } = &*self.connection;
        nats.subscribe(format!("crew.{workspace}.status.*"))
            .await
            .map_err(|error| Code::Unavailable.because(error.to_string()))
    }

    /// Whose token this is, or `None` if it was never issued or has been revoked. It takes the Chief's authority.
    pub async fn authenticate(&self, token: &Token) -> Result<Option<Member>, Refusal> {
        match self.call(&Authenticate { name: token.name.clone(), token_hash: token.hash() }).await {
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            answer => answer.map(|reply| Some(reply.member)),
        }
    }

    /// Every item of a list. `request` is given each page's cursor.
    pub async fn all<V: Verb<Reply: Page>>(
        &self,
        request: impl Fn(Option<String>) -> V,
    ) -> Result<Vec<<V::Reply as Page>::Item>, Refusal> {
        let (mut items, mut cursor) = (Vec::new(), None);
        loop {
            let (page, next) = self.call(&request(cursor)).await?.into_parts();
            items.extend(page);
            let Some(next) = next else { return Ok(items) };
            cursor = Some(next);
        }
    }

    async fn exchange<V: Verb>(&self, request: &impl Serialize, until: Option<Instant>) -> Result<V::Reply, Refusal> {
        let (spec, call, waits) = (V::spec(), self.begin_call(), until.is_some());
        let is_remembered = spec.answered == Answered::Once;
        let request_id = (spec.door.is_none() && (is_remembered || waits)).then(|| self.request_id(&call));
        let ordinal = self.remembered.fetch_add(is_remembered.into(), Relaxed);
        let mut give_up = Instant::now() + self.patience;
        loop {
            let left = until.map(|until| until.saturating_duration_since(Instant::now()));
            let wait_ms = left.map(|left| left.min(WAIT_SLICE).as_millis() as u64);
            let problem = match self.send(spec, body(request, request_id, wait_ms), &call.reply_to).await? {
                None => "the connection to the broker is down".to_owned(),
                Some(parts) => {
                    let resend = if waits || parts > 1 { RESEND_SLOWLY * parts } else { RESEND };
                    match timeout(resend, call.reply()).await.ok() {
                        // Silence is what a wait sounds like.
                        None if left > Some(Duration::ZERO) || parts > 1 && Instant::now() < give_up + resend => {
                            give_up = if waits { Instant::now() + self.patience } else { give_up };
                            continue;
                        }
                        None => format!("the {} service did not answer, so it may or may not have acted", spec.service),
                        Some(reply) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                            format!("no {} service is running", spec.service)
                        }
                        Some(reply) => match read_reply(&reply.payload) {
                            Err(refusal) if refusal.code == Code::RateLimited && !self.waits_out_limits => {
                                return Err(refusal);
                            }
                            Err(refusal) if refusal.code.is_transient() && Instant::now() + RETRY < give_up => {
                                refusal.message
                            }
                            reply => return reply,
                        },
                    }
                }
            };
            sleep(RETRY).await;
            let may_be_forgotten = is_remembered && !waits && self.remembered.load(Relaxed) - ordinal > SAFE_TO_REPEAT;
            if Instant::now() >= give_up || may_be_forgotten {
                return Err(Code::Unavailable.because(format!("{problem}; `crewbus doctor` looks for the cause")));
            }
        }
    }

    /// The end of the call's reply subject, which no other call has.
    fn request_id<'a>(&self, call: &'a Call) -> &'a str {
        &call.reply_to[self.connection.inbox.len() - NONCE_CHARS..]
    }

    fn begin_call(&self) -> Call<'_> {
        let Connection { inbox, last_call, calls, .. } = &*self.connection;
        let number = last_call.fetch_add(1, Relaxed);
        calls.lock().expect("no holder panics").insert(number, Slot::default());
        Call { calls, number, reply_to: [inbox, ".", &number.to_string()].concat().into() }
    }

    /// Gives the number of parts sent. Nothing is sent without a connection: the library would keep it for later, and
    /// a stale command is worse than a failed one.
    async fn send(&self, spec: &Spec, bytes: Bytes, reply_to: &Subject) -> Result<Option<u32>, Refusal> {
        let Connection { nats, workspace, credential, denied, .. } = &*self.connection;
        spec.check_size(bytes.len())?;
        if nats.connection_state() != State::Connected {
            return if denied.load(Relaxed) { Err(bad_token()) } else { Ok(None) };
        }
        let mut headers = HeaderMap::new();
        self.acting_as.iter().for_each(|name| headers.insert(AS_HEADER, name.as_str()));
        self.run.iter().for_each(|run| headers.insert(RUN_HEADER, run.as_str()));
        self.trace.iter().for_each(|trace| headers.insert(TRACE_HEADER, trace.as_str()));
        let subject = Subject::from(workspace.inbound(spec, credential.as_str()));
        let parts = bytes.len().div_ceil(limits::PART_BYTES);
        for (n, (part, mut headers)) in (1..).zip(bytes.chunks(limits::PART_BYTES).zip(repeat_n(headers, parts))) {
            let (subject, part) = (subject.clone(), bytes.slice_ref(part));
            if parts > 1 {
                headers.insert(PART_HEADER, format!("{reply_to} {n} {parts}"));
            }
            let sent = match n == parts {
                true => nats.publish_with_reply_and_headers(subject, reply_to.clone(), headers, part).await,
                false => nats.publish_with_headers(subject, headers, part).await,
            };
            sent.map_err(|error| Code::Unavailable.because(format!("the request could not be sent: {error}")))?;
        }
        Ok(Some(parts as u32))
    }
}
