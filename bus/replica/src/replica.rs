//! The replica as its driver sees it. This is a thin typed layer over [`StateMachine`], which does the work.

use std::time::Duration;

use crewbus_protocol::{Refusal, service_message::Caller, verb::VerbSpec};

use crate::{
    archive::IndexStore,
    dyn_service::{ServiceInstance, box_request},
    error::LedgerError,
    io::{Input, Output},
    service::{Service, ServiceInfo},
    settings::ReplicaSettings,
    snapshot,
    state_machine::StateMachine,
    time::Now,
};

/// One copy of the service `S`, which is either its leader or a standby.
///
/// A driver runs it in a loop: [`Self::handle`] for each input that has arrived, then [`Self::advance`], then
/// [`Self::take_outputs`], and then a sleep until the next input or [`Self::wake_at`]. After an error, the driver must
/// drop the replica.
pub struct Replica<S: Service> {
    machine: StateMachine,
    service: ServiceInstance<S>,
}

impl<S: Service> Replica<S> {
    /// A standby that will replay the whole ledger. No other replica, past or future, may have the same `name`.
    pub fn new(name: String, settings: ReplicaSettings, now: Now) -> Self {
        let machine = StateMachine::new(ServiceInfo::of::<S>(), name, settings, now);
        Self { machine, service: ServiceInstance::new() }
    }

    /// A standby that will replay the records after a snapshot. That comes from an [`Output::Snapshot`], or from a
    /// checkpoint that has been upgraded.
    pub fn restore(name: String, settings: ReplicaSettings, snapshot: &str, now: Now) -> Result<Self, LedgerError> {
        let mut replica = Self::new(name, settings, now);
        replica.machine.restore(&mut replica.service.state, snapshot)?;
        Ok(replica)
    }

    pub fn handle(&mut self, input: Input<S::Request>, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError> {
        self.machine.handle(&mut self.service, input.map_request(box_request), now, index)
    }

    /// Fires timers and starts the next write. Call it after each round of inputs, and at [`Self::wake_at`].
    pub fn advance(&mut self, now: Now, index: &dyn IndexStore) -> Result<(), LedgerError> {
        self.machine.advance(&mut self.service, now, index)
    }

    /// When, on the monotonic clock, to call [`Self::advance`] if no input comes first.
    pub fn wake_at(&self, now: Now) -> Duration {
        self.machine.wake_at(&self.service, now)
    }

    /// The driver must put the items of each [`Output::Archive`] in its index before it calls the replica again.
    pub fn take_outputs(&mut self) -> Vec<Output> {
        self.machine.take_outputs()
    }

    /// Outputs a snapshot if this is a leader that has stored everything, and if the snapshot would save the next start
    /// much replaying.
    pub fn snapshot_before_stop(&mut self) {
        self.machine.snapshot_before_stop(&self.service.state);
    }

    /// Whether it has won a takeover, and has not yet found that another replica has won a later one.
    pub fn is_leading(&self) -> bool {
        self.machine.is_leading()
    }

    /// Whether everything that it has decided is stored and answered.
    pub fn is_flushed(&self) -> bool {
        self.machine.is_flushed()
    }

    /// Refuses a caller that may not send this verb, as far as this replica knows. A driver can use it to avoid reading
    /// a large body. The leader checks every request again.
    pub fn authorize(&self, caller: &Caller, spec: &VerbSpec) -> Result<(), Refusal> {
        self.machine.core.state.crew.authorize(caller, spec)
    }

    /// The sequence of the last record that it knows to be stored.
    pub fn head_seq(&self) -> u64 {
        self.machine.core.head.seq
    }

    pub fn service(&self) -> &S {
        &self.service.state
    }

    /// All of the state as JSON, for comparing two replicas.
    pub fn state_json(&self) -> String {
        snapshot::state_json(&self.service.state, &self.machine.core.state).get().to_owned()
    }
}
