//! What a service implements, and what it is given.

mod context;
mod decision;
mod effects;
mod reply;

use crewbus_protocol::ServiceEvent;
use crewbus_protocol::{
    Fence, Refusal, ServiceName, Timestamp,
    limits::Quotas,
    service_message::{AgentUpdate, Caller, ServiceMessage},
    verb::ServiceRequest,
};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::{
    decision::{Decision, NewEntry, Resolution},
    effects::TimerChange,
    reply::{DynOutcome, DynReply, ReplyBody},
};
pub use self::{
    effects::Effects,
    reply::{Outcome, Reply},
};
use crate::{
    archive::ArchiveIndex,
    crew::Crew,
    migration::{Migration, REPLICA_MIGRATIONS},
    time::Now,
    timers::{Deadline, Timers},
    version::StateVersion,
};

/// A service's state and its rules.
///
/// `decide` and `react` hold every rule and change no state: they only record events. `apply` changes the state for one
/// event and checks no rule, so that an old ledger still replays after the rules have changed.
///
/// The value is saved as JSON. A change to that JSON needs a step in [`Self::MIGRATIONS`].
pub trait Service: Default + PartialEq + Serialize + DeserializeOwned + Send + 'static {
    const NAME: ServiceName;
    /// The services whose agent updates fill [`Context::crew`].
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry];
    /// Whether `apply` ever calls [`Effects::archive`].
    const ARCHIVES: bool = false;
    /// The steps that bring saved state and archived items from version 1 to today's, oldest first. Adding one raises
    /// the version.
    const MIGRATIONS: &'static [Migration] = &[];

    type Request: ServiceRequest + Send;
    /// It must serialise as an object whose first field is its `kind`.
    type Event: ServiceEvent + Send;
    /// Identifies a timer.
    type Timer: Ord + Clone + Send;
    /// What a leader knows and does not record. It starts empty at each takeover.
    type LeaderMemory: Default + Send;

    /// Answers a request. After an `Err`, nothing that was recorded or sent through `cx` takes effect.
    fn decide(&self, request: &Self::Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal>;

    /// Responds to anything but a request.
    fn react(&self, _cause: Cause<Self::Timer>, _cx: &mut Context<Self>) {}

    /// Changes the state for an event that was recorded at `at`. It runs on every replica.
    fn apply(&mut self, event: &Self::Event, at: Timestamp, effects: &mut Effects<Self::Timer>);

    /// The timers that a new leader must start.
    fn timers_at_takeover(&self) -> Vec<(Self::Timer, Deadline)> {
        Vec::new()
    }

    /// Rebuilds the fields that a snapshot leaves out.
    fn rebuild_indexes(&mut self) {}

    /// The trace that an event belongs to, if that is not the trace of the request that caused it.
    fn trace_of(&self, _event: &Self::Event) -> Option<&String> {
        None
    }

    /// Whether the lease or claim that was named in [`Reply::with_grant`] is still held.
    fn is_grant_valid(&self, _fence: Fence) -> bool {
        true
    }
}

/// What makes a service [`Service::react`].
pub enum Cause<Timer> {
    /// A timer has fired.
    Timer(Timer),
    /// Another service has sent a message.
    Message(ServiceMessage),
    /// A followed service has announced an update. [`Context::crew`] includes it already.
    AgentUpdate(AgentUpdate),
    /// The request with this key has been answered after an [`Outcome::Wait`].
    WaitEnded(String),
}

/// What one call of [`Service::decide`] or [`Service::react`] may know, and where it puts what it decides.
pub struct Context<'a, S: Service> {
    pub now: Now,
    /// Who sent the request. In `react`, it is the service itself.
    pub caller: &'a Caller,
    /// Identifies the request. A repeat has the same key. In `react`, it is empty.
    pub request_key: &'a str,
    /// The service that forwarded the request, if one did.
    pub forwarded_by: Option<ServiceName>,
    /// Whether the decision may be [`Outcome::Wait`].
    pub can_wait: bool,
    pub crew: &'a Crew,
    pub archive: ArchiveIndex<'a>,
    pub memory: &'a mut S::LeaderMemory,
    pub quotas: &'a Quotas,
    /// The URL at which outsiders reach the gateway, if this process knows it.
    pub gateway_url: Option<&'a str>,
    pub(crate) service: &'a S,
    pub(crate) timers: &'a Timers<S::Timer>,
    /// The events recorded so far, each with its time. `decision` has them too, as JSON.
    pub(crate) events: Vec<(S::Event, Timestamp)>,
    pub(crate) effects: Effects<S::Timer>,
    pub(crate) decision: &'a mut Decision,
}

/// The constants of a [`Service`], for code that is not generic.
#[derive(Clone, Copy)]
pub(crate) struct ServiceInfo {
    pub name: ServiceName,
    pub follows: &'static [ServiceName],
    pub archives: bool,
    pub migrations: &'static [Migration],
}

impl ServiceInfo {
    pub fn of<S: Service>() -> Self {
        Self { name: S::NAME, follows: S::FOLLOWS, archives: S::ARCHIVES, migrations: S::MIGRATIONS }
    }

    /// The version in which this build saves the service.
    pub fn version(&self) -> StateVersion {
        StateVersion { replica: REPLICA_MIGRATIONS.len() + 1, service: self.migrations.len() + 1 }
    }
}

impl StateVersion {
    /// The version in which this build saves `S`.
    pub fn of<S: Service>() -> Self {
        ServiceInfo::of::<S>().version()
    }
}
