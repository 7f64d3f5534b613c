//! The NATS connection that clones of a client share, and the routing of each reply to the call that awaits it.
//!
//! The library's own request call uses a new reply subject for each message. Here every copy of a request has the same
//! one, so a late reply to an earlier copy still ends the call.

use std::{
    future::poll_fn,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Poll, Waker},
};

use async_nats::{ClientError, ConnectError, ConnectErrorKind, Event, Message, Subject, Subscriber, connection::State};
use crewbus_protocol::{
    Code, Name, Refusal, Workspace,
    token::{Token, random_secret},
};
use foldhash::HashMap;
use futures_util::StreamExt;
use tokio::task::AbortHandle;

use crate::endpoint::{Endpoint, is_tls_error};

/// The length of the random text (96 bits) that identifies a connection in its reply subjects and request ids.
const NONCE_CHARS: usize = 16;

pub(super) struct Connection {
    pub nats: async_nats::Client,
    pub workspace: Workspace,
    /// The name of the token, or of the service, that the connection belongs to.
    pub credential: Name,
    /// The prefix of the reply subjects, which ends with the nonce. Each call adds its number.
    inbox: String,
    next_call_number: AtomicU64,
    slots: Arc<ReplySlots>,
    /// The task that runs [`route_replies`].
    router: AbortHandle,
    /// Whether the broker has rejected the token since the connection broke.
    is_token_rejected: Arc<AtomicBool>,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, token: &Token) -> Result<Self, Refusal> {
        let is_token_rejected = Arc::new(AtomicBool::new(false));
        let flag = is_token_rejected.clone();
        let options = endpoint.connect_options()?.token(token.reveal()).event_callback(move |event| {
            track_token_rejection(&flag, event);
            std::future::ready(())
        });

        let connected = options.connect(endpoint.servers()?).await;
        let nats = connected.map_err(|error| explain_connect_error(endpoint, &error))?;
        Self::new(nats, token.workspace.clone(), token.name.clone(), is_token_rejected).await
    }

    pub async fn new(
        nats: async_nats::Client,
        workspace: Workspace,
        credential: Name,
        is_token_rejected: Arc<AtomicBool>,
    ) -> Result<Self, Refusal> {
        let inbox = format!("{}.{}", workspace.reply_prefix(&credential), &random_secret()[..NONCE_CHARS]);
        let replies = subscribe(&nats, format!("{inbox}.*")).await?;
        let slots = Arc::new(ReplySlots::default());
        let router = tokio::spawn(route_replies(replies, slots.clone())).abort_handle();
        let next_call_number = AtomicU64::new(0);
        Ok(Self { nats, workspace, credential, inbox, next_call_number, slots, router, is_token_rejected })
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// Fails if the broker has rejected the token while the library was trying to reconnect.
    pub fn check_token(&self) -> Result<(), Refusal> {
        if self.is_token_rejected.load(Relaxed) { Err(token_rejected()) } else { Ok(()) }
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, Refusal> {
        subscribe(&self.nats, subject).await
    }

    /// Reserves a reply subject for a new call.
    pub fn begin_call(&self) -> PendingCall<'_> {
        let number = self.next_call_number.fetch_add(1, Relaxed);
        self.slots.lock().insert(number, ReplySlot::default());
        let reply_to = [&self.inbox, ".", &number.to_string()].concat().into();
        PendingCall { connection: self, number, reply_to }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.router.abort();
    }
}

/// A call that awaits its reply. Once it is dropped, further replies to it are discarded.
pub(super) struct PendingCall<'a> {
    connection: &'a Connection,
    number: u64,
    pub reply_to: Subject,
}

impl PendingCall<'_> {
    /// An id that no other call has: the end of the reply subject, from the nonce on.
    pub fn request_id(&self) -> &str {
        &self.reply_to[self.connection.inbox.len() - NONCE_CHARS..]
    }

    pub async fn next_reply(&self) -> Message {
        poll_fn(|context| {
            let mut slots = self.connection.slots.lock();
            let slot = slots.get_mut(&self.number).expect("a call keeps its slot until it is dropped");
            slot.waker = Some(context.waker().clone());
            slot.reply.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

impl Drop for PendingCall<'_> {
    fn drop(&mut self) {
        self.connection.slots.lock().remove(&self.number);
    }
}

/// A slot for each pending call, by the call's number.
#[derive(Default)]
struct ReplySlots(Mutex<HashMap<u64, ReplySlot>>);

#[derive(Default)]
struct ReplySlot {
    /// The latest reply that the call has not read yet.
    reply: Option<Message>,
    waker: Option<Waker>,
}

impl ReplySlots {
    fn lock(&self) -> MutexGuard<'_, HashMap<u64, ReplySlot>> {
        self.0.lock().expect("nothing panics while holding this lock")
    }
}

/// Hands each reply to the call whose number ends its subject.
async fn route_replies(mut replies: Subscriber, slots: Arc<ReplySlots>) {
    while let Some(reply) = replies.next().await {
        let number = reply.subject.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
        if let Some(number) = number
            && let Some(slot) = slots.lock().get_mut(&number)
        {
            slot.reply = Some(reply);
            if let Some(waker) = slot.waker.take() {
                waker.wake();
            }
        }
    }
}

async fn subscribe(nats: &async_nats::Client, subject: String) -> Result<Subscriber, Refusal> {
    nats.subscribe(subject).await.map_err(|error| Code::Unavailable.because(error.to_string()))
}

/// The library reports a failed reconnection only as an event that holds the error's text.
fn track_token_rejection(is_token_rejected: &AtomicBool, event: Event) {
    match event {
        Event::ClientError(ClientError::Other(reason)) => {
            is_token_rejected.store(reason == ConnectErrorKind::AuthorizationViolation.to_string(), Relaxed);
        }
        Event::Connected => is_token_rejected.store(false, Relaxed),
        _ => {}
    }
}

fn explain_connect_error(endpoint: &Endpoint, error: &ConnectError) -> Refusal {
    let url = &endpoint.url;
    match error.kind() {
        ConnectErrorKind::AuthorizationViolation => token_rejected(),
        _ if is_tls_error(error) => endpoint.tls_refusal(error),
        ConnectErrorKind::TimedOut => Code::Unavailable.because(format!(
            "the bus at {url} is not accepting connections: its access service is down, or cannot write because its \
             disk is full or most of its nodes are down"
        )),
        _ => Code::Unavailable.because(format!("no bus answers at {url} ({error}); start one with `crewbus up`")),
    }
}

fn token_rejected() -> Refusal {
    Code::Unauthenticated.because(
        "the bus does not accept this token: it was revoked, or is another bus's; the Chief makes one with `crewbus \
         token issue NAME`",
    )
}
