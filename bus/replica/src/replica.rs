//! A replica is a standby until it wins the conditional append, and a leader until it loses one.

use std::time::Duration;

use crewbus_protocol::{
    Refusal, ServiceName,
    between::Caller,
    limits::{self, Quotas},
    verb::Spec,
};
use serde_json::value::RawValue;

use crate::{
    Index, Input, Now, Output, Service, Version,
    leader::{Leader, Lost, Turn},
    record::{FORMAT, to_json},
    snapshot::Snapshot,
    standby::Standby,
    state::{Head, State},
};

/// The pace of beacons, probes and resends. The driver calls [`Replica::advance`] at least this often.
pub(crate) const TICK: Duration = Duration::from_millis(500);
/// A longer gap between two calls, on either clock, means that the process was paused or the machine slept.
const PAUSE: Duration = Duration::from_millis(1200);

/// Why a replica cannot go on. Its process should stop and say so.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("{what} of the ledger has format {format}, and this crewbus reads up to {FORMAT}; upgrade crewbus")]
    NewerFormat { what: String, format: u32 },
    #[error("{what} has version {version}, and this crewbus reads up to {known}; upgrade crewbus")]
    NewerState { what: String, version: usize, known: usize },
    /// Only a snapshot gives this, and the records can take its place. A base is migrated.
    #[error("{what} has the older version {version}")]
    OlderState { what: String, version: Version },
    #[error(
        "the base of {service} has `{path}`, which this crewbus would lose; run the release that archived it, or a \
         later one"
    )]
    UnknownField { service: ServiceName, path: String },
    #[error("{what} of the ledger is damaged: {why}")]
    Damaged { what: String, why: String },
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub quotas: Quotas,
    /// Where outsiders reach the gateway, if this process knows.
    pub gateway_url: Option<String>,
    /// A batch closes at this size.
    pub batch_bytes: usize,
    /// A snapshot is due after this much ledger, or three times the last snapshot's size if that is more. So snapshots
    /// cost a fixed share of the writes, and a start replays little more than the live state.
    pub snapshot_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            quotas: Quotas::default(),
            gateway_url: None,
            batch_bytes: 512 * limits::KIB,
            snapshot_bytes: limits::MIB,
        }
    }
}

/// What a replica keeps whatever its role.
pub(crate) struct Core<S> {
    /// A leader's includes decisions that are not stored yet.
    pub state: State<S>,
    pub head: Head,
    pub outputs: Vec<Output>,
    /// Unique to this replica.
    pub name: String,
    pub settings: Settings,
    last_id: u64,
}

impl<S: Service> Core<S> {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// `state` must be as of the head.
    pub fn save_snapshot(&mut self, state: Box<RawValue>) {
        let text = to_json(&Snapshot::new(Version::of::<S>(), self.head.clone(), state));
        (self.head.bytes_since_snapshot, self.head.snapshot_bytes) = (0, text.len());
        self.outputs.push(Output::Snapshot { seq: self.head.seq, text });
    }

    pub fn read(&mut self, service: ServiceName, after: u64) -> u64 {
        let id = self.next_id();
        self.outputs.push(Output::Read { id, service, after });
        id
    }
}

enum Role<S: Service> {
    Standby(Standby),
    Leader(Box<Leader<S>>),
    Deposed,
}

pub struct Replica<S: Service> {
    core: Core<S>,
    role: Role<S>,
    last_seen: Now,
}

impl<S: Service> Replica<S> {
    /// A standby that will replay the whole ledger. `name` must differ from that of every other replica, ever.
    pub fn new(name: String, settings: Settings, now: Now) -> Self {
        let core =
            Core { state: State::default(), head: Head::default(), outputs: Vec::new(), name, settings, last_id: 0 };
        Self { core, role: Role::Standby(Standby::new(now)), last_seen: now }
    }

    /// A standby that will replay what follows an [`Output::Snapshot`], or the snapshot of an upgraded base.
    pub fn restore(name: String, settings: Settings, snapshot: &str, now: Now) -> Result<Self, Fault> {
        let mut replica = Self::new(name, settings, now);
        (replica.core.state, replica.core.head) = State::restore(snapshot)?;
        Ok(replica)
    }

    pub fn handle(&mut self, input: Input<S::Request>, now: Now, index: &dyn Index) -> Result<(), Fault> {
        self.notice_pause(now, index)?;
        match &mut self.role {
            Role::Standby(standby) => standby.handle(&mut self.core, input, now)?,
            Role::Leader(leader) => {
                let lost = Turn { leader, core: &mut self.core, now, index }.handle(input)?;
                self.step_down(lost, now);
            }
            Role::Deposed => {}
        }
        Ok(())
    }

    /// Fires timers and starts the next write. Call it after each round of inputs, and at [`Self::wake_at`].
    pub fn advance(&mut self, now: Now, index: &dyn Index) -> Result<(), Fault> {
        self.notice_pause(now, index)?;
        if let Role::Standby(standby) = &mut self.role
            && standby.advance(&mut self.core, now)
        {
            self.role = Role::Leader(Box::new(Leader::new(&mut self.core, now)));
        }
        if let Role::Leader(leader) = &mut self.role {
            Turn { leader, core: &mut self.core, now, index }.advance();
        }
        Ok(())
    }

    fn notice_pause(&mut self, now: Now, index: &dyn Index) -> Result<(), Fault> {
        let then = std::mem::replace(&mut self.last_seen, now);
        let by_calendar = (now.wall - then.wall).to_std().unwrap_or_default();
        if by_calendar.max(now.steady - then.steady) > PAUSE {
            self.handle(Input::Disturbed, now, index)?;
        }
        Ok(())
    }

    fn step_down(&mut self, lost: Option<Lost>, now: Now) {
        let Some(lost) = lost else { return };
        self.core.outputs.push(Output::Listen(false));
        self.role = match lost {
            Lost::Takeover => Role::Standby(Standby::new(now)),
            Lost::Leadership => {
                self.core.outputs.push(Output::Deposed);
                Role::Deposed
            }
        };
    }

    /// When, on the steady clock, to call [`Self::advance`] if no input comes first.
    pub fn wake_at(&self, now: Now) -> Duration {
        let at = match &self.role {
            Role::Standby(standby) => standby.wake_at(now),
            Role::Leader(leader) => leader.wake_at(now),
            Role::Deposed => Duration::MAX,
        };
        at.min(now.steady + TICK)
    }

    /// Before a stop: has a leader that has stored everything take a snapshot, if that would spare the next start much.
    pub fn snapshot(&mut self) {
        let Head { bytes_since_snapshot, snapshot_bytes, .. } = self.core.head;
        let is_worth_it = bytes_since_snapshot > self.core.settings.snapshot_bytes.max(snapshot_bytes) / 8;
        if self.is_leading() && self.is_settled() && is_worth_it {
            self.core.save_snapshot(self.core.state.to_raw());
        }
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.core.outputs)
    }

    pub fn is_leading(&self) -> bool {
        matches!(&self.role, Role::Leader(leader) if leader.is_established())
    }

    /// Whether everything decided is stored and answered.
    pub fn is_settled(&self) -> bool {
        !matches!(&self.role, Role::Leader(leader) if leader.is_writing())
    }

    /// Whether `caller` may send this verb, as far as this replica knows. It spares the reading of a large body.
    pub fn admit(&self, caller: &Caller, spec: &Spec) -> Result<(), Refusal> {
        self.core.state.crew.admit(caller, spec)
    }

    /// The last record that it knows of.
    pub fn seq(&self) -> u64 {
        self.core.head.seq
    }

    pub fn service(&self) -> &S {
        &self.core.state.service
    }

    /// The state as JSON, for comparing two replicas.
    pub fn state_json(&self) -> String {
        to_json(&self.core.state)
    }
}
