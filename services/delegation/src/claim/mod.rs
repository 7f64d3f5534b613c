//! Claims: choosing a task for an agent, and beginning its attempt.
//!
//! This is a hot path, which the benchmark measures. A claim looks only at the front of the ready queues that its
//! caller may take from, however many tasks there are.

mod by_id;
mod grant;
mod most_urgent;
mod routing;
mod take_over;

use crewbus_protocol::{Code, Refusal, delegation::Claim};
use crewbus_replica::Reply;

pub(crate) use self::routing::{is_worker_that_may_not_commit, repositories_match};
use crate::{
    Context, Decided,
    state::{BOARD_CHANGED, Tasks, WORK_AVAILABLE},
};

impl Tasks {
    pub(crate) fn claim(&self, request: &Claim, cx: &mut Context) -> Decided {
        remember_preferred_workers(request, cx);
        let run = match cx.require_may_start() {
            Ok(run) => run,
            Err(refusal) if matches!(refusal.code, Code::AgentPaused | Code::BudgetExceeded) => {
                return wait_or_refuse(WORK_AVAILABLE, refusal, cx);
            }
            Err(refusal) => return Err(refusal),
        };
        if let Err(refusal) = self.require_ready_for_work(cx) {
            return wait_or_refuse(WORK_AVAILABLE, refusal, cx);
        }

        let chosen = match &request.id {
            Some(id) => {
                let entry = self.require_unfinished(id, &cx.archive, Code::TaskFinished)?;
                self.require_claimable(entry, cx).map(|()| entry)
            }
            None => self.choose_most_urgent(request, cx),
        };
        match chosen {
            Ok(entry) => self.grant_or_reserve(entry, request, run, cx),
            // Waiting would not help.
            Err(refusal) if refusal.code == Code::Forbidden => Err(refusal),
            Err(refusal) if request.id.is_some() => wait_or_refuse(BOARD_CHANGED, refusal, cx),
            Err(refusal) => wait_or_refuse(WORK_AVAILABLE, refusal, cx),
        }
    }

    fn require_ready_for_work(&self, cx: &Context) -> Result<(), Refusal> {
        let caller = cx.caller_name();
        // The registry has been asked to pause this worker, but its update may not have arrived yet.
        if self.is_circuit_open(caller) {
            return Err(Code::AgentPaused.because(format!("{caller} is paused, since it keeps failing")));
        }
        self.require_available(caller, cx.crew)
    }
}

fn remember_preferred_workers(request: &Claim, cx: &mut Context) {
    let caller = &cx.caller.name;
    match &request.leave_to {
        Some(preferred) => cx.memory.preferred_workers.insert(caller.clone(), preferred.clone()),
        None => cx.memory.preferred_workers.remove(caller),
    };
}

/// Has the claim wait on `key` if its caller can wait, and otherwise refuses it. Unlike an `Err`, both keep the events
/// that the search has recorded.
fn wait_or_refuse(key: &str, refusal: Refusal, cx: &Context) -> Decided {
    cx.wait_or_reply(key, || Reply::refusal(refusal))
}

fn lease_is_down() -> Refusal {
    Code::Unavailable
        .because("the lease service is not answering, so no task that names files can start; see `crewbus doctor`")
}
