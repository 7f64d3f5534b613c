//! What happens to an agent's leases and waits when its state changes, as when its run ends or it is quarantined.

use crewbus_protocol::{
    lease::{EndReason, Event},
    service_message::{AgentUpdate, GrantAction},
};
use crewbus_replica::Context;

use crate::state::Leases;

impl Leases {
    pub(crate) fn handle_agent_update(&self, update: &AgentUpdate, cx: &mut Context<Self>) {
        // `delegation` decides what happens to the lease on a task's files.
        let own_leases = self.held_by(&update.name).filter(|lease| lease.task_id.is_none());
        for lease in own_leases {
            match update.action_on_grant(lease.run.as_ref()) {
                Some(GrantAction::Release) => self.end_lease(lease, EndReason::RunEnded, cx),
                Some(GrantAction::Revoke(reason)) if !lease.revoked => {
                    cx.record_for(&lease.holder, Event::LeaseRevoked { fence: lease.fence, reason: reason.to_owned() });
                }
                _ => {}
            }
        }
        cx.confirm_quarantine(update);

        // Its waiting requests are decided again, and are refused if it may no longer start anything.
        for (_, queued) in self.queued_by(&update.name) {
            cx.effects().wake_waiters(queued.request_key.clone());
        }
    }
}
