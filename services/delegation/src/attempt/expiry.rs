//! Claims that end without a request from their holder: they expire, take too long, or lose their run.
//!
//! If the holder may still be writing files, its claim is only *revoked*. It can then no longer be renewed, and the
//! attempt ends when the claim expires.

use crewbus_protocol::{
    TaskId,
    delegation::Event,
    format_duration,
    service_message::{AgentChange, AgentUpdate, GrantAction},
    task::{AttemptOutcome, TaskState},
};

use super::end::{Ending, Retry, end_attempt};
use crate::{
    Context,
    state::{Entry, Grant, Tasks},
};

impl Tasks {
    pub(crate) fn expire_claim(&self, id: &TaskId, cx: &mut Context) {
        let Some(entry) = self.live.get(id) else { return };
        if entry.task.state == TaskState::Claimed {
            let reason = entry.revoked_reason.as_deref().unwrap_or("the claim was not renewed in time");
            end_attempt(entry, Ending::new(AttemptOutcome::Lost, reason), cx);
        }
    }

    /// Revokes a claim that has lasted as long as its holder's role allows.
    pub(crate) fn revoke_timed_out_claim(&self, id: &TaskId, cx: &mut Context) {
        let Some(entry) = self.live.get(id) else { return };
        if let Some(timeout) = entry.attempt_timeout() {
            revoke_claim(entry, format!("its holder's role allows {}", format_duration(timeout)), cx);
        }
    }

    /// Acts on an agent's claims and reservations when its run has ended or it may no longer work.
    pub(crate) fn end_or_revoke_claims(&self, update: &AgentUpdate, cx: &mut Context) {
        for entry in self.granted_to(&update.name) {
            // A submission stands, whatever becomes of its author.
            if entry.task.state == TaskState::Verifying {
                continue;
            }

            let run = match &entry.reservation {
                Some(reservation) => &reservation.run,
                None => &entry.run,
            };
            let Some(action) = update.action_on_grant(run.as_ref()) else { continue };
            let is_worker_lost = record_if_worker_is_lost(entry, &update.change, cx);
            match action {
                // Nobody writes under a reservation, so that ends at once in either case.
                GrantAction::Revoke(reason) if entry.reservation.is_none() => {
                    revoke_claim(entry, reason.to_owned(), cx);
                }
                _ => {
                    let retry = if is_worker_lost { Retry::UnlessWorkersKeepDying } else { Retry::IfAttemptsLeft };
                    let ending = Ending::new(AttemptOutcome::Lost, "its worker ended before the task did");
                    end_attempt(entry, ending.with_retry(retry), cx);
                }
            }
        }
    }
}

/// Records the death of the run that has a sound claim. A claim that was revoked before has ended for that reason.
fn record_if_worker_is_lost(entry: &Entry, change: &AgentChange, cx: &mut Context) -> bool {
    let has_run_died =
        matches!(change, AgentChange::RunEnded(_) | AgentChange::RunLost(_) | AgentChange::RunStarted(_));
    let has_sound_claim = entry.task.state == TaskState::Claimed && entry.revoked_reason.is_none();
    let Some(Grant { holder, fence }) = entry.grant().filter(|_| has_run_died && has_sound_claim) else { return false };
    cx.record_for(holder, Event::TaskWorkerLost { task_id: entry.task.id.clone(), fence });
    true
}

/// A claim that is revoked already keeps its first reason.
fn revoke_claim(entry: &Entry, reason: String, cx: &mut Context) {
    if entry.revoked_reason.is_none()
        && let Some(Grant { holder, fence }) = entry.grant()
    {
        cx.record_for(holder, Event::TaskClaimRevoked { task_id: entry.task.id.clone(), fence, reason });
    }
}
