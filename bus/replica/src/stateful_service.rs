//! A service and its replica with their types erased, so that the code that hosts them is compiled only once.
//!
//! [`StatefulService::of`] is the one place where the generic replica is instantiated. Each service's crate calls it.

use std::{convert::Infallible, time::Duration};

use crewbus_protocol::{
    Refusal, ServiceName,
    service_message::Caller,
    verb::{self, ParsedRequest, ServiceRequest, VerbSpec},
};

use crate::{
    IncomingRequest, IndexStore, Input, LedgerError, Now, Output, Replica, ReplicaSettings, Service, StateVersion,
    checkpoint::{Checkpoint, Replay, replay},
};

/// Any input to a replica other than a request, whose type differs from service to service.
pub type ControlInput = Input<Infallible>;

type NewReplica = fn(name: String, ReplicaSettings, Now) -> Box<dyn AnyReplica>;
type RestoreReplica =
    fn(name: String, ReplicaSettings, snapshot: &str, Now) -> Result<Box<dyn AnyReplica>, LedgerError>;
type StartReplay = fn(checkpoint: Option<Checkpoint>) -> Result<Box<dyn Replay>, LedgerError>;

/// All that is needed to run a stateful service, or to replay its records, without knowing its type.
#[derive(Clone, Copy)]
pub struct StatefulService {
    pub name: ServiceName,
    /// The services whose records it follows.
    pub follows: &'static [ServiceName],
    /// Whether it moves finished items out of memory, and so needs an archive index.
    pub archives: bool,
    /// The version of the state that this build saves.
    pub version: StateVersion,
    pub verbs: VerbTable,
    /// Makes a standby that will replay the whole ledger.
    pub new_replica: NewReplica,
    /// Makes a standby that will replay what follows a snapshot.
    pub restore_replica: RestoreReplica,
    /// Migrates a checkpoint to this build's version.
    pub upgrade_checkpoint: fn(Checkpoint) -> Result<Checkpoint, LedgerError>,
    /// Starts to replay the service's records outside any replica.
    pub replay: StartReplay,
}

impl StatefulService {
    // If this were inlined, a service's `service()` could be inlined too. The replica would then be compiled in the
    // crate that calls `service()`, and not in the service's own.
    #[inline(never)]
    pub fn of<S: Service>() -> Self {
        Self {
            name: S::NAME,
            follows: S::FOLLOWS,
            archives: S::ARCHIVES,
            version: StateVersion::of::<S>(),
            verbs: VerbTable::of::<S::Request>(),
            new_replica: |name, settings, now| erase(Replica::<S>::new(name, settings, now)),
            restore_replica: |name, settings, snapshot, now| {
                Replica::<S>::restore(name, settings, snapshot, now).map(erase)
            },
            upgrade_checkpoint: Checkpoint::upgrade::<S>,
            replay: replay::<S>,
        }
    }
}

/// The verbs of one service.
#[derive(Clone, Copy)]
pub struct VerbTable {
    pub specs: &'static [&'static VerbSpec],
    /// Looks a verb up by name. Its refusal lists the verbs that exist.
    pub find: fn(&str) -> Result<&'static VerbSpec, Refusal>,
}

impl VerbTable {
    pub fn of<R: ServiceRequest>() -> Self {
        Self { specs: R::specs(), find: verb::find::<R> }
    }
}

/// A [`Replica`] of any service. The methods that have no comment here are the replica's own.
///
/// A request is handed over in two steps, because the host has to start the request's span after it has parsed and
/// before it is decided. The parsed request stays inside in between, which saves boxing it.
pub trait AnyReplica: Send {
    /// Validates and parses a request's body, and keeps it for [`Self::handle_parsed_request`].
    fn parse_request(&mut self, verb: &str, body: &[u8]) -> Result<&'static VerbSpec, Refusal>;

    /// Handles the request that [`Self::parse_request`] has just accepted.
    fn handle_parsed_request(
        &mut self,
        caller: Caller,
        reply_to: Option<String>,
        now: Now,
        index: &dyn IndexStore,
    ) -> Result<(), LedgerError>;

    fn handle(&mut self, input: ControlInput, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError>;

    fn advance(&mut self, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError>;

    fn take_outputs(&mut self) -> Vec<Output>;

    fn wake_at(&self, now: Now) -> Duration;

    fn snapshot_before_stop(&mut self);

    fn authorize(&self, caller: &Caller, spec: &VerbSpec) -> Result<(), Refusal>;

    fn is_leading(&self) -> bool;

    fn is_flushed(&self) -> bool;

    fn head_seq(&self) -> u64;
}

struct TypedReplica<S: Service> {
    replica: Replica<S>,
    parsed_request: Option<ParsedRequest<S::Request>>,
}

fn erase<S: Service>(replica: Replica<S>) -> Box<dyn AnyReplica> {
    Box::new(TypedReplica { replica, parsed_request: None })
}

impl<S: Service> AnyReplica for TypedReplica<S> {
    fn parse_request(&mut self, verb: &str, body: &[u8]) -> Result<&'static VerbSpec, Refusal> {
        let parsed = self.parsed_request.insert(verb::parse(verb, body)?);
        Ok(parsed.spec)
    }

    fn handle_parsed_request(
        &mut self,
        caller: Caller,
        reply_to: Option<String>,
        now: Now,
        index: &dyn IndexStore,
    ) -> Result<(), LedgerError> {
        let parsed = self.parsed_request.take().expect("a request is parsed before it is handled");
        self.replica.handle(Input::Request(IncomingRequest { caller, parsed, reply_to }), now, index)
    }

    fn handle(&mut self, input: ControlInput, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError> {
        // Only the type of the requests changes, and a control input is never a request.
        let input = input.map_request(|never| match never {});
        self.replica.handle(input, now, index)
    }

    fn advance(&mut self, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError> {
        self.replica.advance(now, index)
    }

    fn take_outputs(&mut self) -> Vec<Output> {
        self.replica.take_outputs()
    }

    fn wake_at(&self, now: Now) -> Duration {
        self.replica.wake_at(now)
    }

    fn snapshot_before_stop(&mut self) {
        self.replica.snapshot_before_stop();
    }

    fn authorize(&self, caller: &Caller, spec: &VerbSpec) -> Result<(), Refusal> {
        self.replica.authorize(caller, spec)
    }

    fn is_leading(&self) -> bool {
        self.replica.is_leading()
    }

    fn is_flushed(&self) -> bool {
        self.replica.is_flushed()
    }

    fn head_seq(&self) -> u64 {
        self.replica.head_seq()
    }
}
