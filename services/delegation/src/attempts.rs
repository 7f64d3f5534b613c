//! An attempt from its claim to its end.

use crewbus_protocol::{
    Code, Fence, Name, Refusal, ServiceName, TaskId,
    between::{News, RunVerdict, Tell},
    clip,
    delegation::{Event, Fail, Progress, Release, Renew, Renewed, Submit},
    limits,
    task::{Attempt, Commit, Outcome, TaskState},
};
use crewbus_replica::{Reply, When};

use crate::{BOARD, Cx, Decided, Tasks, Timer, WORK, claiming::unreserve, tasks::Entry, views::task_reply};

pub(crate) fn quoted(text: &str) -> String {
    clip(text, limits::QUOTED_BYTES)
}

/// How an attempt is to end.
pub(crate) struct Ending {
    pub outcome: Outcome,
    pub output: String,
    pub commit: Option<Commit>,
    pub verified_by: Option<Name>,
}

impl Ending {
    pub fn new(outcome: Outcome, output: impl Into<String>) -> Self {
        Self { outcome, output: quoted(&output.into()), commit: None, verified_by: None }
    }
}

/// Ends the task's attempt or reservation, if it has one, and frees its files with it.
pub(crate) fn end_attempt(entry: &Entry, ending: Ending, cx: Cx) {
    unreserve(entry, cx);
    let task = &entry.task;
    let Some((agent, fence)) = task.holder.clone().zip(task.fence) else { return };
    let Ending { outcome, output, commit, verified_by } = ending;
    let commit = commit.or_else(|| task.submission.as_ref()?.commit.clone());
    let attempt = Attempt { agent: agent.clone(), fence, outcome, output, commit, verified_by, ended_at: cx.now.wall };
    cx.record_for(&agent, Event::TaskAttemptEnded { task_id: task.id.clone(), attempt });
    if !task.files.is_empty() {
        cx.tell(ServiceName::Lease, Tell::ReleaseFiles { task_id: task.id.clone() });
    }
    if matches!(outcome, Outcome::Failed | Outcome::Rejected | Outcome::Lost) && task.attempts >= limits::ATTEMPTS {
        cx.record_for(agent, Event::TaskFailed { task_id: task.id.clone() });
    }
}

impl Tasks {
    /// The caller's live claim on a task.
    fn own_claim(&self, id: &TaskId, fence: Option<Fence>, cx: &Cx) -> Result<&Entry, Refusal> {
        let entry = self.unfinished(id, &cx.finished, Code::StaleFence)?;
        let task = &entry.task;
        let is_own = task.holder.as_ref() == Some(cx.me()) && fence.is_none_or(|fence| task.fence == Some(fence));
        if is_own && task.state == TaskState::Claimed && !entry.revoked {
            return Ok(entry);
        }
        let holder = task.holder.as_ref().map(|holder| format!(", with {holder}")).unwrap_or_default();
        let message = match is_own && entry.revoked {
            true => format!(
                "your claim on {id} was revoked, since you were unreachable or started again; stop working on it"
            ),
            false => format!(
                "you have no live claim on {id} (it is {}{holder}); leave it, or claim it when it is ready",
                task.state
            ),
        };
        Err(Code::StaleFence.because(message).with("state", task.state))
    }

    pub(crate) fn renew(&self, Renew { id, fence }: &Renew, cx: Cx) -> Decided {
        let ttl_ms = self.own_claim(id, Some(*fence), &cx)?.task.ttl_ms.expect("a claim has a countdown");
        cx.effects().arm(Timer::Claim(id.clone()), When::after_ms(ttl_ms));
        Reply::of(&Renewed { id: id.clone(), fence: *fence, ttl_ms }).into()
    }

    pub(crate) fn progress(&self, Progress { id, note }: &Progress, cx: Cx) -> Decided {
        self.own_claim(id, None, &cx)?;
        cx.record(Event::TaskProgress { task_id: id.clone(), note: quoted(note) });
        task_reply(id)
    }

    pub(crate) fn submit(&self, submit: &Submit, cx: Cx) -> Decided {
        let Submit { id, fence, commit, summary } = submit.clone();
        if let Some(child) = self.own_claim(&id, Some(fence), &cx)?.task.waits_for.first() {
            return Err(Code::TaskBlocked.because(format!(
                "{id} waits for its child {child}; hand it back with `crewbus task release {id}`, and it will be \
                 ready when they are done"
            )));
        }
        let has_commit = commit.is_some();
        cx.record(Event::TaskSubmitted { task_id: id.clone(), fence, commit, summary: summary.as_deref().map(quoted) });
        if !has_commit {
            cx.record(Event::TaskReferred {
                task_id: id.clone(),
                reason: "it has no commit for a judge to check".to_owned(),
            });
        }
        task_reply(&id)
    }

    pub(crate) fn fail(&self, Fail { id, fence, reason, commit }: &Fail, cx: Cx) -> Decided {
        let entry = self.own_claim(id, Some(*fence), &cx)?;
        end_attempt(entry, Ending { commit: commit.clone(), ..Ending::new(Outcome::Failed, reason) }, cx);
        task_reply(id)
    }

    pub(crate) fn release(&self, Release { id, fence, reason, commit }: &Release, cx: Cx) -> Decided {
        let entry = self.own_claim(id, Some(*fence), &cx)?;
        let ending = Ending::new(Outcome::Released, reason.clone().unwrap_or_default());
        end_attempt(entry, Ending { commit: commit.clone(), ..ending }, cx);
        task_reply(id)
    }

    pub(crate) fn claim_ran_out(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.task.state == TaskState::Claimed) {
            end_attempt(entry, Ending::new(Outcome::Lost, "the claim was not renewed in time"), cx);
        }
    }

    /// A submission stands whatever becomes of its author.
    pub(crate) fn follow_run(&self, news: &News, cx: Cx) {
        let fences = self.index.by_holder.range((news.name.clone(), Fence(0))..=(news.name.clone(), Fence(u64::MAX)));
        let entries = fences.filter_map(|(_, fence)| Some((*fence, self.attempt(*fence)?)));
        for (fence, entry) in entries.filter(|(_, entry)| entry.task.state != TaskState::Verifying) {
            let run = entry.reservation.as_ref().map_or(&entry.run, |reservation| &reservation.run);
            match news.verdict_on(run.as_ref()) {
                Some(RunVerdict::Revoke(_)) if entry.revoked => {}
                Some(RunVerdict::Revoke(reason)) if entry.reservation.is_none() => {
                    let (task_id, reason) = (entry.task.id.clone(), reason.to_owned());
                    cx.record_for(&news.name, Event::TaskClaimRevoked { task_id, fence, reason });
                }
                Some(_) => end_attempt(entry, Ending::new(Outcome::Lost, "its worker ended before the task did"), cx),
                None => {}
            }
        }
        // The agent's waiting claims may now be refused, or, after a pause, granted.
        [WORK, BOARD].into_iter().for_each(|key| cx.effects().wake(key));
    }
}
