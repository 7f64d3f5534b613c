//! What a service answers to a request.

use std::{any::Any, marker::PhantomData};

use crewbus_protocol::{Fence, Refusal, error::success_reply};
use serde::Serialize;

use crate::archive::ArchiveIndex;

/// What becomes of a request to the service `S`.
pub enum Outcome<S> {
    Reply(Reply<S>),
    /// Decide it again whenever [`crate::Effects::wake_waiters`] names this key, and a last time when the caller's
    /// wait times out.
    Wait(String),
    /// The answer depends on another service. The request is stored, so that this leader or a later one can end it
    /// with [`crate::Context::answer_pending`] or [`crate::Context::retry_pending`].
    Pending,
}

/// A reply from the service `S`.
pub struct Reply<S> {
    inner: DynReply,
    service: PhantomData<fn(&S)>,
}

/// An [`Outcome`] of any service.
pub(crate) enum DynOutcome {
    Reply(DynReply),
    Wait(String),
    Pending,
}

/// A [`Reply`] of any service.
pub(crate) struct DynReply {
    pub body: ReplyBody,
    /// The fence of the lease or the claim that it grants.
    pub grant: Option<Fence>,
}

/// Makes a reply's JSON from the service's state and its archive.
type RenderReply = Box<dyn FnOnce(&dyn Any, &ArchiveIndex) -> Result<String, Refusal>>;

pub(crate) enum ReplyBody {
    Json(String),
    Refusal(Refusal),
    /// It is rendered once the decision's events have been applied.
    FromState(RenderReply),
}

impl<S: 'static> Reply<S> {
    /// A successful reply with this result.
    pub fn success(result: &impl Serialize) -> Self {
        Self::new(ReplyBody::Json(success_reply(result)))
    }

    /// A reply that is read from the state after this decision's events have been applied.
    pub fn from_state<T: Serialize>(read: impl FnOnce(&S, &ArchiveIndex) -> Result<T, Refusal> + 'static) -> Self {
        Self::json_from_state(move |service, archive| {
            let result = read(service, archive)?;
            Ok(success_reply(&result))
        })
    }

    /// Like [`Self::from_state`], for a result that borrows from the state and so must make its own JSON.
    pub fn json_from_state(render: impl FnOnce(&S, &ArchiveIndex) -> Result<String, Refusal> + 'static) -> Self {
        Self::new(ReplyBody::FromState(Box::new(move |service, archive| {
            let service = service.downcast_ref().expect("a reply is rendered with the service that made it");
            render(service, archive)
        })))
    }

    /// A refusal that keeps the decision's events, unlike an `Err`.
    pub fn refusal(refusal: Refusal) -> Self {
        Self::new(ReplyBody::Refusal(refusal))
    }

    /// Marks the reply as granting a lease or a claim. Once that has ended, a repeat of the request gets `stale_fence`
    /// instead of this reply. See [`crate::Service::is_grant_valid`].
    pub fn with_grant(mut self, fence: Fence) -> Self {
        self.inner.grant = Some(fence);
        self
    }

    fn new(body: ReplyBody) -> Self {
        Self { inner: DynReply { body, grant: None }, service: PhantomData }
    }
}

impl<S> From<Reply<S>> for Result<Outcome<S>, Refusal> {
    fn from(reply: Reply<S>) -> Self {
        Ok(Outcome::Reply(reply))
    }
}

impl<S> Reply<S> {
    pub(crate) fn into_dyn(self) -> DynReply {
        self.inner
    }
}

impl<S> Outcome<S> {
    pub(crate) fn into_dyn(self) -> DynOutcome {
        match self {
            Self::Reply(reply) => DynOutcome::Reply(reply.into_dyn()),
            Self::Wait(key) => DynOutcome::Wait(key),
            Self::Pending => DynOutcome::Pending,
        }
    }
}
