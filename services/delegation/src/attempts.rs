//! An attempt from its claim to its end.

use crewbus_protocol::{
    Code, Fence, Name, Refusal, ServiceName, TaskId,
    delegation::{Event, Fail, GiveUp, HarnessBlocked, Progress, Release, Renew, Renewed, SetupFailed, Submit},
    format_duration, limits,
    mail::MessageType,
    service_message::{AgentUpdate, GrantAction, ServiceMessage},
    task::{Attempt, AttemptOutcome, BeforeAndAfter, Commit, Task, TaskState},
    truncate_to_json_bytes,
};
use crewbus_replica::{Deadline, Reply};

use crate::{
    BOARD, Cx, Decided, Tasks, Timer, WORK, alarms, claiming::unreserve, delegating::report, rights::may_commit,
    tasks::Entry, verdicts::refer, views::task_reply,
};

/// Of each half of the evidence for a fix, so that a task with ten attempts still fits in a reply.
const EVIDENCE_BYTES: usize = 4 * limits::KIB;

pub(crate) fn quoted(text: &str) -> String {
    truncate_to_json_bytes(text, limits::MAX_TASK_TEXT_BYTES)
}

/// How an attempt is to end.
pub(crate) struct Ending {
    pub outcome: AttemptOutcome,
    pub output: String,
    pub commit: Option<Commit>,
    pub verified_by: Option<Name>,
    /// The fault is the worker's, so the task is not given up.
    pub is_excused: bool,
    /// The task is given up, whatever attempts it has left.
    pub is_final: bool,
}

impl Ending {
    pub fn new(outcome: AttemptOutcome, output: impl Into<String>) -> Self {
        let output = quoted(&output.into());
        Self { outcome, output, commit: None, verified_by: None, is_excused: false, is_final: false }
    }
}

/// Ends the task's attempt or reservation, if it has one, and frees its files with it.
pub(crate) fn end_attempt(entry: &Entry, ending: Ending, cx: Cx) {
    unreserve(entry, cx);
    let task = &entry.task;
    let Some((agent, fence)) = task.holder.clone().zip(task.fence) else { return };
    let Ending { outcome, output, commit, verified_by, is_excused, is_final } = ending;
    let commit = commit.or_else(|| task.submission.as_ref()?.commit.clone());
    let evidence = task.submission.as_ref().and_then(|submission| submission.evidence.clone());
    let limit = entry.terms.and_then(|terms| terms.max_failures).unwrap_or(u32::MAX).min(limits::MAX_ATTEMPTS);
    let is_last = matches!(outcome, AttemptOutcome::Failed | AttemptOutcome::Rejected | AttemptOutcome::Lost)
        && !is_excused
        && (is_final || task.attempts >= limit || entry.has_used_up(&agent, entry.terms));
    let last_words = is_last.then(|| output.clone());
    let attempt =
        Attempt { agent: agent.clone(), fence, outcome, output, commit, verified_by, evidence, ended_at: cx.now.wall };
    cx.record_for(&agent, Event::TaskAttemptEnded { task_id: task.id.clone(), attempt });
    if !task.files.is_empty() {
        cx.send_message(ServiceName::Lease, ServiceMessage::ReleaseFiles { task_id: task.id.clone() });
    }
    last_words.iter().for_each(|words| give_up(task, &agent, words, cx));
}

pub(crate) fn give_up(task: &Task, agent: &Name, why: &str, cx: Cx) {
    cx.record_for(agent, Event::TaskFailed { task_id: task.id.clone() });
    report(task, MessageType::TaskFailed, "has failed, and waits for the Chief", why, cx);
}

impl Tasks {
    /// The caller's live claim on a task.
    pub(crate) fn own_claim(&self, id: &TaskId, fence: Option<Fence>, cx: &Cx) -> Result<&Entry, Refusal> {
        let entry = self.unfinished(id, &cx.archive, Code::StaleFence)?;
        let task = &entry.task;
        let is_own =
            task.holder.as_ref() == Some(cx.caller_name()) && fence.is_none_or(|fence| task.fence == Some(fence));
        if is_own && task.state == TaskState::Claimed && entry.revoked.is_none() {
            return Ok(entry);
        }
        let holder = task.holder.as_ref().map(|holder| format!(", with {holder}")).unwrap_or_default();
        let message = match entry.revoked.as_ref().filter(|_| is_own) {
            Some(why) => format!("your claim on {id} was revoked, since {why}; stop working on it"),
            None => format!(
                "you have no live claim on {id} (it is {}{holder}); leave it, or claim it when it is ready",
                task.state
            ),
        };
        Err(Code::StaleFence.because(message).with_detail("state", task.state))
    }

    pub(crate) fn renew(&self, Renew { id, fence }: &Renew, cx: Cx) -> Decided {
        let ttl_ms = self.own_claim(id, Some(*fence), &cx)?.task.ttl_ms.expect("a claim has a countdown");
        cx.effects().start_timer(Timer::Claim(id.clone()), Deadline::after_ms(ttl_ms));
        Reply::success(&Renewed { id: id.clone(), fence: *fence, ttl_ms }).into()
    }

    pub(crate) fn progress(&self, Progress { id, note }: &Progress, cx: Cx) -> Decided {
        self.own_claim(id, None, &cx)?;
        cx.record(Event::TaskProgress { task_id: id.clone(), note: quoted(note) });
        task_reply(id)
    }

    pub(crate) fn submit(&self, submit: &Submit, cx: Cx) -> Decided {
        let Submit { id, fence, commit, summary, evidence } = submit.clone();
        let entry = self.own_claim(&id, Some(fence), &cx)?;
        if let Some(child) = entry.task.waits_for.first() {
            return Err(Code::TaskBlocked.because(format!(
                "{id} waits for its child {child}; hand it back with `crewbus task release {id}`, and it will be \
                 ready when they are done"
            )));
        }
        if commit.is_some() {
            may_commit(&entry.task, &cx)?;
        }
        if evidence.is_none() && entry.terms.is_some_and(|terms| terms.before_and_after) {
            return Err(Refusal::invalid(
                "evidence",
                "your role must show the check before and after a fix; give --check-before and --check-after",
            ));
        }
        let shown = |text: String| truncate_to_json_bytes(&text, EVIDENCE_BYTES);
        let evidence = evidence.map(|both| BeforeAndAfter { before: shown(both.before), after: shown(both.after) });
        let (has_commit, summary) = (commit.is_some(), summary.as_deref().map(quoted));
        cx.record(Event::TaskSubmitted { task_id: id.clone(), fence, commit, summary, evidence });
        if !has_commit {
            refer(&entry.task, "it has no commit for a judge to check".to_owned(), false, cx);
        }
        task_reply(&id)
    }

    pub(crate) fn fail(&self, Fail { id, fence, reason, commit }: &Fail, cx: Cx) -> Decided {
        let entry = self.own_claim(id, Some(*fence), &cx)?;
        self.end_badly(entry, Ending { commit: commit.clone(), ..Ending::new(AttemptOutcome::Failed, reason) }, cx);
        task_reply(id)
    }

    /// It is no part of a worker's streak, since being benched would give the task its attempts back.
    pub(crate) fn fail_for_good(&self, GiveUp { id, fence, reason }: &GiveUp, cx: Cx) -> Decided {
        let entry = self.own_claim(id, Some(*fence), &cx)?;
        if entry.task.to.as_ref() != Some(cx.caller_name()) && entry.task.needs.is_empty() {
            return Err(Code::Forbidden.because(format!("{id} is for anyone, so another may yet do it; use `fail`")));
        }
        end_attempt(entry, Ending { is_final: true, ..Ending::new(AttemptOutcome::Failed, reason) }, cx);
        task_reply(id)
    }

    pub(crate) fn unprepared(&self, SetupFailed { id, fence, reason }: &SetupFailed, cx: Cx) -> Decided {
        self.end_badly(self.own_claim(id, Some(*fence), &cx)?, Ending::new(AttemptOutcome::SetupFailed, reason), cx);
        task_reply(id)
    }

    pub(crate) fn hindered(&self, HarnessBlocked { id, fence, reason, commit }: &HarnessBlocked, cx: Cx) -> Decided {
        let ending = Ending { commit: commit.clone(), ..Ending::new(AttemptOutcome::HarnessBlocked, reason) };
        self.end_badly(self.own_claim(id, Some(*fence), &cx)?, ending, cx);
        task_reply(id)
    }

    pub(crate) fn release(&self, Release { id, fence, reason, commit }: &Release, cx: Cx) -> Decided {
        let entry = self.own_claim(id, Some(*fence), &cx)?;
        let ending = Ending::new(AttemptOutcome::Released, reason.clone().unwrap_or_default());
        end_attempt(entry, Ending { commit: commit.clone(), ..ending }, cx);
        task_reply(id)
    }

    pub(crate) fn claim_ran_out(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.task.state == TaskState::Claimed) {
            end_attempt(
                entry,
                Ending::new(
                    AttemptOutcome::Lost,
                    entry.revoked.as_deref().unwrap_or("the claim was not renewed in time"),
                ),
                cx,
            );
        }
    }

    /// The holder may still be writing, so the claim is only revoked, and ends when it would have.
    pub(crate) fn overtime(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.revoked.is_none())
            && let (Some((holder, fence)), Some(Deadline::After(allowed))) = (entry.grant(), entry.time_allowed())
        {
            let reason = format!("its holder's role allows {}", format_duration(allowed));
            cx.record_for(holder, Event::TaskClaimRevoked { task_id: id.clone(), fence, reason });
        }
    }

    /// A submission stands whatever becomes of its author.
    pub(crate) fn follow_run(&self, news: &AgentUpdate, cx: Cx) {
        let fences = self.index.by_holder.range((news.name.clone(), Fence(0))..=(news.name.clone(), Fence(u64::MAX)));
        let entries = fences.filter_map(|(_, fence)| Some((*fence, self.attempt(*fence)?)));
        for (fence, entry) in entries.filter(|(_, entry)| entry.task.state != TaskState::Verifying) {
            let run = entry.reservation.as_ref().map_or(&entry.run, |reservation| &reservation.run);
            match news.action_on_grant(run.as_ref()) {
                Some(GrantAction::Revoke(_)) if entry.revoked.is_some() => {}
                Some(GrantAction::Revoke(reason)) if entry.reservation.is_none() => {
                    let (task_id, reason) = (entry.task.id.clone(), reason.to_owned());
                    cx.record_for(&news.name, Event::TaskClaimRevoked { task_id, fence, reason });
                }
                Some(_) => {
                    end_attempt(entry, Ending::new(AttemptOutcome::Lost, "its worker ended before the task did"), cx)
                }
                None => {}
            }
        }
        // The agent's waiting claims may now be refused, or, after a pause, granted.
        [WORK, BOARD].into_iter().for_each(|key| cx.effects().wake_waiters(key));
        if !self.live.is_empty() {
            cx.effects().start_timer_unless_running(Timer::Review, alarms::pause(self.live.len()));
        }
    }
}
