//! How a hook responds when the bus, or the daemon that leads to it, cannot be reached.

use crewbus_harness::hook::{HookEventKind, HookResponse};

pub struct Outage {
    pub reason: String,
    /// The project's `[hooks] strict` setting, which refuses edits that cannot be leased.
    pub is_strict: bool,
}

impl Outage {
    /// The response to an event. It always has a warning, which the caller removes if the user has seen one already.
    pub fn response_to(&self, kind: &HookEventKind) -> HookResponse {
        let consequence = if self.is_strict {
            "edits are refused, since [hooks] strict is set"
        } else {
            "editing goes on without leases"
        };
        let message = format!("crewbus is not reachable, so {consequence}: {}", self.reason);
        let is_refused = self.is_strict && matches!(kind, HookEventKind::Edit(_));
        HookResponse { block_reason: is_refused.then(|| message.clone()), context: Vec::new(), warning: Some(message) }
    }
}
