//! Calls to the bus, repeated under one request id until they are answered.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::{ClientError, ConnectErrorKind, Event, HeaderMap, Message, StatusCode, Subscriber, connection::State};
use bytes::Bytes;
use crewbus_protocol::{
    Code, Name, Refusal, RunId, Verb, Workspace,
    access::{Authenticate, Member},
    error::read_reply,
    limits,
    subject::{AS_HEADER, Outbound, PART_HEADER, RUN_HEADER, TRACE_HEADER},
    token::Token,
    verb::{Answered, Page, Spec},
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    task::AbortHandle,
    time::{Instant, sleep, timeout},
};
use uuid::Uuid;

use crate::{Endpoint, endpoint::is_about_tls};

const PATIENCE: Duration = Duration::from_secs(8);
/// A standby takes over after 1.5 s of silence, and this brings it the request within two.
const RESEND: Duration = Duration::from_millis(400);
/// For a request that is expected to take a while: a wait, or each part of a large one.
const RESEND_SLOWLY: Duration = Duration::from_secs(1);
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
}

type Calls = Arc<Mutex<HashMap<String, mpsc::UnboundedSender<Message>>>>;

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
    reply_to: String,
    replies: mpsc::UnboundedReceiver<Message>,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.calls.lock().expect("no holder panics").remove(&self.reply_to);
    }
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
        let inbox = format!("{}.{}", workspace.reply_prefix(&credential), Uuid::new_v4().simple());
        let mut replies =
            nats.subscribe(format!("{inbox}.*")).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
        let calls = Calls::default();
        let table = calls.clone();
        let router = tokio::spawn(async move {
            while let Some(reply) = replies.next().await {
                if let Some(call) = table.lock().expect("no holder panics").get(reply.subject.as_str()) {
                    _ = call.send(reply);
                }
            }
        });
        let (last_call, router) = (AtomicU64::new(0), router.abort_handle());
        let connection = Arc::new(Connection { nats, workspace, credential, inbox, last_call, calls, router, denied });
        Ok(Self { connection, acting_as: None, run: None, trace: None, patience: PATIENCE })
    }

    /// Speaks for another name, which takes the Chief's or an adapter's token.
    pub fn acting_as(self, name: Option<Name>) -> Self {
        Self { acting_as: name.filter(|name| *name != self.connection.credential), ..self }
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

    pub fn me(&self) -> &Name {
        self.acting_as.as_ref().unwrap_or(&self.connection.credential)
    }

    pub fn workspace(&self) -> &Workspace {
        &self.connection.workspace
    }

    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        self.wait(request, Duration::ZERO).await
    }

    /// Calls a verb that can wait, for up to `wait`.
    pub async fn wait<V: Verb>(&self, request: &V, wait: Duration) -> Result<V::Reply, Refusal> {
        let body = serde_json::to_value(request).expect("requests are plain data");
        let until = Instant::now() + wait.min(Duration::from_secs(u32::MAX.into()));
        loop {
            let began = Instant::now();
            let reply = self.exchange::<V>(body.clone(), until).await;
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
        self.exchange::<V>(body, Instant::now()).await
    }

    /// What the bus publishes on one of its subjects from now on. That is live only: a reader catches up by asking.
    pub async fn listen(&self, subject: &Outbound) -> Result<Subscriber, Refusal> {
        let Connection { nats, workspace, .. } = &*self.connection;
        let unavailable = |error: &dyn ToString| Code::Unavailable.because(error.to_string());
        let messages = nats.subscribe(workspace.outbound(subject)).await.map_err(|error| unavailable(&error))?;
        nats.flush().await.map_err(|error| unavailable(&error)).map(|()| messages)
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

    async fn exchange<V: Verb>(&self, mut body: Value, until: Instant) -> Result<V::Reply, Refusal> {
        let (spec, waits) = (V::spec(), until > Instant::now());
        if spec.door.is_none() && (spec.answered == Answered::Once || waits) {
            body["request_id"] = json!(Uuid::new_v4().simple().to_string());
        }
        let mut call = self.begin_call();
        let mut give_up = Instant::now() + self.patience;
        loop {
            let left = until.saturating_duration_since(Instant::now());
            if waits {
                body["wait_ms"] = json!(left.min(WAIT_SLICE).as_millis() as u64);
            }
            let problem = match self.send(spec, &body, &call.reply_to).await? {
                None => "the connection to the broker is down".to_owned(),
                Some(parts) => {
                    match timeout(if waits || parts > 1 { RESEND_SLOWLY * parts } else { RESEND }, call.replies.recv())
                        .await
                        .ok()
                        .flatten()
                    {
                        // Silence is what a wait sounds like.
                        None if !left.is_zero() || parts > 1 && Instant::now() < give_up + RESEND_SLOWLY * parts => {
                            give_up = if waits { Instant::now() + self.patience } else { give_up };
                            continue;
                        }
                        None => format!("the {} service did not answer, so it may or may not have acted", spec.service),
                        Some(reply) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                            format!("no {} service is running", spec.service)
                        }
                        Some(reply) => match read_reply(&reply.payload) {
                            Err(refusal) if refusal.code.is_passing() && Instant::now() + RETRY < give_up => {
                                refusal.message
                            }
                            reply => return reply,
                        },
                    }
                }
            };
            if Instant::now() >= give_up {
                return Err(Code::Unavailable.because(format!("{problem}; `crewbus doctor` looks for the cause")));
            }
            sleep(RETRY).await;
        }
    }

    fn begin_call(&self) -> Call<'_> {
        let Connection { inbox, last_call, calls, .. } = &*self.connection;
        let (reply_to, (sender, replies)) =
            (format!("{inbox}.{}", last_call.fetch_add(1, Relaxed)), mpsc::unbounded_channel());
        calls.lock().expect("no holder panics").insert(reply_to.clone(), sender);
        Call { calls, reply_to, replies }
    }

    /// Gives the number of parts sent. Nothing is sent without a connection: the library would keep it for later, and
    /// a stale command is worse than a failed one.
    async fn send(&self, spec: &Spec, body: &Value, reply_to: &str) -> Result<Option<u32>, Refusal> {
        let Connection { nats, workspace, credential, denied, .. } = &*self.connection;
        let bytes = Bytes::from(serde_json::to_vec(body).expect("a JSON value can be written"));
        spec.check_size(bytes.len())?;
        if nats.connection_state() != State::Connected {
            return if denied.load(Relaxed) { Err(bad_token()) } else { Ok(None) };
        }
        let mut headers = HeaderMap::new();
        self.acting_as.iter().for_each(|name| headers.insert(AS_HEADER, name.as_str()));
        self.run.iter().for_each(|run| headers.insert(RUN_HEADER, run.as_str()));
        self.trace.iter().for_each(|trace| headers.insert(TRACE_HEADER, trace.as_str()));
        let (subject, parts) = (workspace.inbound(spec, credential.as_str()), bytes.len().div_ceil(limits::PART_BYTES));
        for (n, part) in (1..).zip(bytes.chunks(limits::PART_BYTES)) {
            let (subject, mut headers, part) = (subject.clone(), headers.clone(), bytes.slice_ref(part));
            if parts > 1 {
                headers.insert(PART_HEADER, format!("{reply_to} {n} {parts}"));
            }
            let sent = match n == parts {
                true => nats.publish_with_reply_and_headers(subject, reply_to.to_owned(), headers, part).await,
                false => nats.publish_with_headers(subject, headers, part).await,
            };
            sent.map_err(|error| Code::Unavailable.because(format!("the request could not be sent: {error}")))?;
        }
        Ok(Some(parts as u32))
    }
}
