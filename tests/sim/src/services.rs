//! The table of the stateful services, and one interface for the replicas of them all.

use std::{convert::Infallible, time::Duration};

use crewbus_protocol::{ServiceName, service_message::Caller, verb};
use crewbus_replica::{IncomingRequest, Input, MemoryIndex, Now, Output, Replica, ReplicaSettings, Service};
#[cfg(test)]
use crewbus_replica::{
    LedgerError, Migration, StoredRecord,
    checkpoint::{Checkpoint, Replay, replay},
};

/// Something that arrives at a replica.
pub enum Delivery {
    /// Anything but a request.
    Input(Input<Infallible>),
    /// A request, which is still text.
    Request { caller: Caller, verb: &'static str, body: String, reply_to: String },
}

/// A [`Replica`] of any service.
pub trait AnyReplica {
    fn deliver(&mut self, delivery: Delivery, now: Now, index: &MemoryIndex);

    /// Calls [`Replica::advance`], and returns all the outputs so far.
    fn advance(&mut self, now: Now, index: &MemoryIndex) -> Vec<Output>;

    /// How long it may sleep if no input comes.
    fn idle_time(&self, now: Now) -> Duration;

    fn is_leading(&self) -> bool;

    /// The sequence of its last record, unless it has decided more than that.
    fn flushed_seq(&self) -> Option<u64>;

    fn state_json(&self) -> String;
}

impl<S: Service> AnyReplica for Replica<S> {
    fn deliver(&mut self, delivery: Delivery, now: Now, index: &MemoryIndex) {
        let input = match delivery {
            Delivery::Request { caller, verb, body, reply_to } => {
                let parsed = verb::parse(verb, body.as_bytes()).unwrap();
                Input::Request(IncomingRequest { caller, parsed, reply_to: Some(reply_to) })
            }
            Delivery::Input(input) => input.map_request(|never| match never {}),
        };
        self.handle(input, now, index).unwrap();
    }

    fn advance(&mut self, now: Now, index: &MemoryIndex) -> Vec<Output> {
        Replica::advance(self, now, index).unwrap();
        self.take_outputs()
    }

    fn idle_time(&self, now: Now) -> Duration {
        self.wake_at(now).saturating_sub(now.monotonic)
    }

    fn is_leading(&self) -> bool {
        Replica::is_leading(self)
    }

    fn flushed_seq(&self) -> Option<u64> {
        if self.is_flushed() { Some(self.head_seq()) } else { None }
    }

    fn state_json(&self) -> String {
        Replica::state_json(self)
    }
}

type StartReplica =
    fn(name: String, settings: ReplicaSettings, snapshot: Option<&str>, now: Now) -> Box<dyn AnyReplica>;

fn start_replica<S: Service>(
    name: String,
    settings: ReplicaSettings,
    snapshot: Option<&str>,
    now: Now,
) -> Box<dyn AnyReplica> {
    let replica = match snapshot {
        Some(snapshot) => Replica::<S>::restore(name, settings, snapshot, now).unwrap(),
        None => Replica::new(name, settings, now),
    };
    Box::new(replica)
}

#[cfg(test)]
type StartReplay = fn(Option<Checkpoint>) -> Result<Box<dyn Replay>, LedgerError>;

/// All that the simulator and the tests of the sample ledgers need of one service.
pub struct ServiceEntry {
    pub name: ServiceName,
    pub follows: &'static [ServiceName],
    pub archives: bool,
    pub start_replica: StartReplica,
    #[cfg(test)]
    pub migrations: &'static [Migration],
    #[cfg(test)]
    pub start_replay: StartReplay,
    /// Reads a record into the service's types, and writes it out again.
    #[cfg(test)]
    pub round_trip_record: fn(&StoredRecord) -> Result<serde_json::Value, LedgerError>,
}

impl ServiceEntry {
    /// A new stateful service needs a line here. It also needs callers in `agent/` and checks in `oracle/`.
    pub fn named(service: ServiceName) -> Self {
        match service {
            ServiceName::Access => Self::of::<crewbus_access::Access>(),
            ServiceName::Registry => Self::of::<crewbus_registry::Registry>(),
            ServiceName::Lease => Self::of::<crewbus_lease::Leases>(),
            ServiceName::Delegation => Self::of::<crewbus_delegation::Tasks>(),
            ServiceName::Mail => Self::of::<crewbus_mail::Mail>(),
            ServiceName::Escalation => Self::of::<crewbus_escalation::EscalationService>(),
            ServiceName::Status => Self::of::<crewbus_status::Status>(),
            ServiceName::Memory => Self::of::<crewbus_memory::Memory>(),
            ServiceName::Usage => Self::of::<crewbus_usage::Usage>(),
            ServiceName::Tools => Self::of::<crewbus_tools::Catalog>(),
            ServiceName::Prompts => Self::of::<crewbus_prompts::Library>(),
            ServiceName::Eval => Self::of::<crewbus_eval::Evals>(),
            ServiceName::Conversation => Self::of::<crewbus_conversation::Conversations>(),
            ServiceName::A2a => Self::of::<crewbus_a2a::A2aAdapter>(),
            ServiceName::Ofp => Self::of::<crewbus_ofp::FloorManager>(),
            ServiceName::Invoker
            | ServiceName::Runner
            | ServiceName::Artifacts
            | ServiceName::Ledger
            | ServiceName::Gateway => {
                unreachable!("{service} has no state")
            }
        }
    }

    fn of<S: Service>() -> Self {
        Self {
            name: S::NAME,
            follows: S::FOLLOWS,
            archives: S::ARCHIVES,
            start_replica: start_replica::<S>,
            #[cfg(test)]
            migrations: S::MIGRATIONS,
            #[cfg(test)]
            start_replay: replay::<S>,
            #[cfg(test)]
            round_trip_record: |stored| Ok(serde_json::json!(stored.decode::<S::Event>()?)),
        }
    }
}
