//! One simulated process, running one service's real replica.

use std::{convert::Infallible, time::Duration};

use chrono::TimeDelta;
use crewbus_protocol::{ServiceName, Timestamp, between::Caller, verb};
use crewbus_replica::{Input, MemoryIndex, Now, Output, Replica, Request, Service, Settings};

/// Milliseconds of true time.
pub type Time = u64;

pub enum Delivery {
    Input(Input<Infallible>),
    Request { caller: Caller, verb: &'static str, body: String, reply_to: String },
}

/// A replica of any service.
pub trait AnyReplica {
    fn deliver(&mut self, delivery: Delivery, now: Now, index: &MemoryIndex);
    /// Also gives when to call again.
    fn advance(&mut self, now: Now, index: &MemoryIndex) -> (Vec<Output>, Duration);
    fn is_leading(&self) -> bool;
    /// Its last record, unless it has decided more than that.
    fn settled_at(&self) -> Option<u64>;
    fn state(&self) -> String;
}

impl<S: Service> AnyReplica for Replica<S> {
    fn deliver(&mut self, delivery: Delivery, now: Now, index: &MemoryIndex) {
        let input = match delivery {
            Delivery::Request { caller, verb, body, reply_to } => Input::Request(Request {
                caller,
                parsed: verb::parse(verb, body.as_bytes()).unwrap(),
                reply_to: Some(reply_to),
            }),
            Delivery::Input(Input::Peer(peer)) => Input::Peer(peer),
            Delivery::Input(Input::Beacon(beacon)) => Input::Beacon(beacon),
            Delivery::Input(Input::Written { id, result }) => Input::Written { id, result },
            Delivery::Input(Input::Read { id, result }) => Input::Read { id, result },
            Delivery::Input(Input::Recalled { id, result }) => Input::Recalled { id, result },
            Delivery::Input(Input::NoLeader) => Input::NoLeader,
            Delivery::Input(Input::Disturbed) => Input::Disturbed,
            Delivery::Input(Input::Request(_)) => unreachable!("requests arrive as text"),
        };
        self.handle(input, now, index).unwrap();
    }

    fn advance(&mut self, now: Now, index: &MemoryIndex) -> (Vec<Output>, Duration) {
        self.advance(now, index).unwrap();
        (self.take_outputs(), self.wake_at(now).saturating_sub(now.steady))
    }

    fn is_leading(&self) -> bool {
        self.is_leading()
    }

    fn settled_at(&self) -> Option<u64> {
        self.is_settled().then(|| self.seq())
    }

    fn state(&self) -> String {
        self.state_json()
    }
}

type Boot = fn(String, Settings, Option<&str>, Now) -> Box<dyn AnyReplica>;

fn boot<S: Service>(name: String, settings: Settings, snapshot: Option<&str>, now: Now) -> Box<dyn AnyReplica> {
    Box::new(match snapshot {
        Some(snapshot) => Replica::<S>::restore(name, settings, snapshot, now).unwrap(),
        None => Replica::new(name, settings, now),
    })
}

pub struct Node {
    pub service: ServiceName,
    pub follows: &'static [ServiceName],
    pub finishes: bool,
    pub boot: Boot,
    #[cfg(test)]
    pub readers: crate::samples::Readers,
    /// Absent while it is down.
    pub replica: Option<Box<dyn AnyReplica>>,
    /// Counts its replicas, so that an answer for one does not reach the next.
    pub life: u64,
    pub listening: bool,
    /// What has arrived while it is paused.
    pub backlog: Option<Vec<Delivery>>,
    /// Until then its connection to the ledger's account is dead, and it does not know.
    pub cut_until: Time,
    /// The agent that is on its side of that cut, if it divides the agents too. That one reaches no other process.
    pub cut_with: Option<usize>,
    pub alarm: Time,
    /// How long its steady clock has stood still, and how far its calendar is off.
    pub slept: Time,
    pub skew: i64,
    /// The index and how far it is complete: as it is, and as a crash would leave it.
    pub index: (MemoryIndex, u64),
    pub flushed: (MemoryIndex, u64),
}

impl Node {
    /// A new stateful service joins the simulation here, and in `agents.rs`.
    pub fn running(service: ServiceName) -> Self {
        match service {
            ServiceName::Access => Self::new::<crewbus_access::Access>(),
            ServiceName::Registry => Self::new::<crewbus_registry::Registry>(),
            ServiceName::Lease => Self::new::<crewbus_lease::Leases>(),
            ServiceName::Delegation => Self::new::<crewbus_delegation::Tasks>(),
            ServiceName::Mail => Self::new::<crewbus_mail::Mail>(),
            ServiceName::Escalation => Self::new::<crewbus_escalation::Desk>(),
            ServiceName::Status => Self::new::<crewbus_status::Status>(),
            ServiceName::Memory => Self::new::<crewbus_memory::Memory>(),
            ServiceName::Usage => Self::new::<crewbus_usage::Usage>(),
            ServiceName::Tools => Self::new::<crewbus_tools::Catalog>(),
            ServiceName::Prompts => Self::new::<crewbus_prompts::Library>(),
            ServiceName::Eval => Self::new::<crewbus_eval::Evals>(),
            ServiceName::Conversation => Self::new::<crewbus_conversation::Conversations>(),
            ServiceName::A2a => Self::new::<crewbus_a2a::Bridge>(),
            ServiceName::Ofp => Self::new::<crewbus_ofp::Hall>(),
            ServiceName::Invoker | ServiceName::Runner | ServiceName::Ledger | ServiceName::Gateway => {
                unreachable!("{service} has no state")
            }
        }
    }

    fn new<S: Service>() -> Self {
        let (replica, life, listening, backlog, cut_until, cut_with, alarm, slept, skew, index, flushed) =
            Default::default();
        let (service, follows, finishes) = (S::NAME, S::FOLLOWS, S::FINISHES);
        Self {
            service,
            follows,
            finishes,
            boot: boot::<S>,
            #[cfg(test)]
            readers: crate::samples::Readers::of::<S>(),
            replica,
            life,
            listening,
            backlog,
            cut_until,
            cut_with,
            alarm,
            slept,
            skew,
            index,
            flushed,
        }
    }

    pub fn clock(&self, time: Time) -> Now {
        let wall = Timestamp::from_timestamp_nanos(1_800_000_000_000_000_000)
            + TimeDelta::milliseconds(time as i64 + self.skew);
        Now { steady: Duration::from_millis(time - self.slept), wall }
    }

    pub fn is_leading(&self) -> bool {
        self.replica.as_ref().is_some_and(|replica| replica.is_leading())
    }
}
