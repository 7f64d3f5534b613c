//! A replica's changes of role. It is a standby until it wins a conditional append, and the leader until it loses one.

use std::time::Duration;

use crate::{
    archive::IndexStore,
    core::Core,
    dyn_service::{DynRequest, DynService, DynState},
    error::LedgerError,
    io::{Input, Output},
    leader::{Leader, Lost, Turn},
    service::ServiceInfo,
    settings::ReplicaSettings,
    snapshot,
    standby::Standby,
    time::{Now, TICK_INTERVAL},
};

/// A longer gap between two calls, on either clock, means that the process was paused or the machine slept.
const MAX_GAP_BETWEEN_CALLS: Duration = Duration::from_millis(1200);
/// At a stop, a snapshot is taken if the records since the last one exceed this fraction of the usual interval, or of
/// the last snapshot's size if that is more.
const STOP_SNAPSHOT_DIVISOR: usize = 8;

enum Role {
    Standby(Standby),
    Leader(Box<Leader>),
    /// It has lost the lead, and does nothing more.
    Deposed,
}

/// All of a [`crate::Replica`] that does not depend on the service's types. That type documents the methods.
pub(crate) struct StateMachine {
    pub core: Core,
    role: Role,
    last_called_at: Now,
}

impl StateMachine {
    pub fn new(info: ServiceInfo, name: String, settings: ReplicaSettings, now: Now) -> Self {
        Self { core: Core::new(info, name, settings), role: Role::Standby(Standby::new(now)), last_called_at: now }
    }

    pub fn restore(&mut self, service: &mut dyn DynState, snapshot: &str) -> Result<(), LedgerError> {
        let restored = snapshot::restore(snapshot, service)?;
        self.core.state = restored.state;
        self.core.head = restored.head;
        Ok(())
    }

    pub fn handle(
        &mut self,
        service: &mut dyn DynService,
        input: Input<DynRequest>,
        now: Now,
        index: &dyn IndexStore,
    ) -> Result<(), LedgerError> {
        self.detect_pause(service, now, index)?;
        match &mut self.role {
            Role::Standby(standby) => standby.handle(&mut self.core, service.state_mut(), input, now)?,
            Role::Leader(leader) => {
                let mut turn = Turn { leader, core: &mut self.core, service, now, index };
                if let Some(lost) = turn.handle(input)? {
                    self.step_down(lost, now);
                }
            }
            Role::Deposed => {}
        }
        Ok(())
    }

    pub fn advance(
        &mut self,
        service: &mut dyn DynService,
        now: Now,
        index: &dyn IndexStore,
    ) -> Result<(), LedgerError> {
        self.detect_pause(service, now, index)?;
        if let Role::Standby(standby) = &mut self.role
            && let Some(vacancy) = standby.advance(&mut self.core, now)
        {
            service.start_leading(now);
            self.role = Role::Leader(Box::new(Leader::begin_takeover(&mut self.core, vacancy, now)));
        }
        if let Role::Leader(leader) = &mut self.role {
            let mut turn = Turn { leader, core: &mut self.core, service, now, index };
            turn.advance();
        }
        Ok(())
    }

    pub fn take_outputs(&mut self) -> Vec<Output> {
        let outputs = std::mem::take(&mut self.core.outputs);
        if let Role::Leader(leader) = &mut self.role {
            for output in &outputs {
                if let Output::Archive { items, .. } = output {
                    leader.forget_archived(items);
                }
            }
        }
        outputs
    }

    /// Treats a pause like a broken connection, since messages may have been missed during it.
    fn detect_pause(
        &mut self,
        service: &mut dyn DynService,
        now: Now,
        index: &dyn IndexStore,
    ) -> Result<(), LedgerError> {
        let previous = std::mem::replace(&mut self.last_called_at, now);
        // `to_std` fails if the wall clock was set back, which is not a pause.
        let wall_gap = (now.wall - previous.wall).to_std().unwrap_or_default();
        let gap = wall_gap.max(now.monotonic - previous.monotonic);
        if gap > MAX_GAP_BETWEEN_CALLS {
            tracing::debug!("{} did not run for {gap:.1?}, and may have missed messages", self.core.info.name);
            self.handle(service, Input::Interrupted, now, index)?;
        }
        Ok(())
    }

    fn step_down(&mut self, lost: Lost, now: Now) {
        let service = self.core.info.name;
        self.core.outputs.push(Output::Listen(false));
        match lost {
            Lost::Takeover => {
                tracing::debug!("another process won the takeover of {service}; this one stays a standby");
                self.role = Role::Standby(Standby::new(now));
            }
            Lost::Leadership => {
                tracing::warn!(
                    "this process lost the lead of {service} in epoch {}, because another has taken over",
                    self.core.head.epoch
                );
                self.core.outputs.push(Output::Deposed);
                self.role = Role::Deposed;
            }
        }
    }

    pub fn wake_at(&self, service: &dyn DynService, now: Now) -> Duration {
        let wanted = match &self.role {
            Role::Standby(standby) => standby.wake_at(now),
            Role::Leader(leader) => leader.wake_at(service, now),
            Role::Deposed => Duration::MAX,
        };
        wanted.min(now.monotonic + TICK_INTERVAL)
    }

    pub fn snapshot_before_stop(&mut self, service: &dyn DynState) {
        let head = &self.core.head;
        let threshold = self.core.settings.snapshot_after_bytes.max(head.last_snapshot_bytes) / STOP_SNAPSHOT_DIVISOR;
        if self.is_leading() && self.is_flushed() && head.bytes_since_snapshot > threshold {
            let state_json = snapshot::state_json(service, &self.core.state);
            self.core.save_snapshot(state_json);
        }
    }

    pub fn is_leading(&self) -> bool {
        matches!(&self.role, Role::Leader(leader) if leader.is_established())
    }

    pub fn is_flushed(&self) -> bool {
        match &self.role {
            Role::Leader(leader) => !leader.is_writing(),
            Role::Standby(_) | Role::Deposed => true,
        }
    }
}
