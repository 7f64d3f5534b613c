//! The ways in which an attempt ends. Each saves the work, and then tells the bus.

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::{
    Code, Refusal, Verb, clip,
    delegation::{Fail, Release, Show, Submit, Unprepared},
    lease, limits, line, shorten,
    task::{BeforeAndAfter, Commit, Outcome},
};
use crewbus_repo::slot::SavedWork;

use super::{
    Attempt, AttemptOutcome, SHORT_TIMEOUT,
    changed_files::ChangedFilesReporter,
    process::{Ending, RunReport},
};
use crate::{
    first_line,
    session::{AgentSession, Answer},
};

fn has_lost_the_claim(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::StaleFence | Code::AgentQuarantined | Code::AgentDisabled)
}

/// Hands back a task that an error of ours has kept from being attempted.
pub async fn report_error(mut request: Unprepared, session: &mut AgentSession) -> AttemptOutcome {
    request.reason = clip(&request.reason, limits::QUOTED_BYTES);
    match session.call(&request).await {
        Answer::Stopped(stop) => AttemptOutcome::Stopped(stop),
        // A claim that cannot be handed back is over already, or runs out by its countdown.
        Answer::Reply(_) | Answer::Refused(_) => AttemptOutcome::NotStarted,
    }
}

/// What the command leased for itself ends with the attempt. If the bus is away, the countdowns see to it.
pub async fn release_leases(session: &AgentSession) {
    let client = session.client.clone().with_patience(Duration::ZERO);
    for held in client.call(&lease::Keep {}).await.map(|reply| reply.leases).unwrap_or_default() {
        _ = client.call(&lease::Release { resources: held.resources, fence: held.fence }).await;
    }
}

impl Attempt<'_> {
    /// There is no `changed_files` unless it is the agent that has run.
    pub(super) async fn conclude(
        &mut self,
        RunReport { ending, output, .. }: RunReport,
        changed_files: Option<&mut ChangedFilesReporter<'_>>,
    ) -> Result<AttemptOutcome> {
        match (ending, changed_files) {
            (Ending::Exited(status), Some(changed_files)) if status.success() => {
                self.hand_in(output, None, changed_files).await
            }
            (Ending::Exited(status), _) => self.fail(format!("the command failed ({status})\n{output}"), None).await,
            (Ending::TimedOut(why), _) => {
                let work = self.save_unfinished_work().await?;
                self.fail(format!("the command {why}\n{output}"), work).await
            }
            (Ending::Lost(refusal), _) => self.wind_up(&refusal.message).await,
            (Ending::Stopped(stop), changed_files) => {
                let work = if changed_files.is_some() { self.save_unfinished_work().await? } else { None };
                self.slot.rescue().await?;
                self.hand_back("its worker was stopped", work).await;
                Ok(AttemptOutcome::Stopped(stop))
            }
        }
    }

    async fn save_work(&mut self) -> Result<SavedWork> {
        if let Some(commit) = &self.saved {
            return Ok(SavedWork::Committed(commit.clone()));
        }
        let saved = self.slot.save_work(&format!("{}\n\nTask: {}", line(&self.task.title), self.task.id)).await?;
        if let SavedWork::Committed(commit) = &saved {
            self.saved = Some(commit.clone());
        }
        for name in self.context.project.leftovers_of(&self.task.id, self.fence).await? {
            self.sink.announce(&format!("work that is not submitted is kept as {name}"));
        }
        Ok(saved)
    }

    /// Commits all the changes so far, for the next attempt to start from. `None` if there are none that it can use.
    pub(super) async fn save_unfinished_work(&mut self) -> Result<Option<Commit>> {
        if self.saved.is_none() && !self.slot.has_attempt() {
            return Ok(None);
        }
        Ok(match self.save_work().await? {
            SavedWork::Committed(commit) if commit != self.start => Some(commit),
            SavedWork::Committed(_) | SavedWork::Refused(_) => None,
        })
    }

    pub(super) async fn hand_in(
        &mut self,
        output: String,
        evidence: Option<BeforeAndAfter>,
        changed_files: &mut ChangedFilesReporter<'_>,
    ) -> Result<AttemptOutcome> {
        let mut submit = Submit { id: self.task.id.clone(), fence: self.fence, commit: None, summary: None, evidence };
        match self.save_work().await? {
            SavedWork::Refused(problem) if !self.task.read_only => return self.fail(problem, None).await,
            SavedWork::Committed(commit) if commit != self.start && !self.task.read_only => {
                changed_files.report(self.slot.git().changed(&self.start, &commit).await?).await;
                submit.commit = Some(commit);
            }
            // With no change, what it printed is the result.
            _ => submit.summary = Some(output).filter(|text| !text.is_empty()),
        }
        match self.session.call(&submit).await {
            Answer::Stopped(stop) => Ok(AttemptOutcome::Stopped(stop)),
            Answer::Reply(_) => {
                let what = submit.commit.as_ref().map_or("with no changes, for a person to verify", Commit::short);
                self.session.log(format!("{}: submitted {what}", submit.id));
                Ok(AttemptOutcome::Submitted)
            }
            Answer::Refused(refusal) if matches!(refusal.code, Code::Invalid | Code::Forbidden) => {
                self.fail(refusal.message, None).await
            }
            Answer::Refused(refusal) if refusal.code == Code::TaskBlocked => {
                self.hand_back("it waits for its children", submit.commit).await;
                Ok(AttemptOutcome::Ended)
            }
            Answer::Refused(refusal) if has_lost_the_claim(&refusal) => self.wind_up(&refusal.message).await,
            Answer::Refused(refusal) => Err(refusal.into()),
        }
    }

    /// The next attempt starts from `commit` or, without one, from what the agent has committed itself.
    pub(super) async fn fail(&mut self, reason: String, commit: Option<Commit>) -> Result<AttemptOutcome> {
        self.slot.rescue().await?;
        let fail = Fail { id: self.task.id.clone(), fence: self.fence, reason: reason.clone(), commit };
        self.give_up(&fail, &reason, AttemptOutcome::Failed).await
    }

    pub(super) async fn give_up_on_setup(&mut self, reason: String) -> Result<AttemptOutcome> {
        let request = Unprepared { id: self.task.id.clone(), fence: self.fence, reason: reason.clone() };
        self.give_up(&request, &reason, AttemptOutcome::NotStarted).await
    }

    /// Sends a request that ends the attempt.
    pub(super) async fn give_up(
        &mut self,
        request: &impl Verb,
        reason: &str,
        outcome: AttemptOutcome,
    ) -> Result<AttemptOutcome> {
        match self.session.call(request).await {
            Answer::Stopped(stop) => Ok(AttemptOutcome::Stopped(stop)),
            Answer::Reply(_) => {
                self.session.log(format!("{}: {}", self.task.id, first_line(reason)));
                Ok(outcome)
            }
            Answer::Refused(refusal) if has_lost_the_claim(&refusal) => self.wind_up(&refusal.message).await,
            Answer::Refused(refusal) => Err(refusal.into()),
        }
    }

    /// The attempt ended without us. If it only has to wait, its work so far is where the next one starts.
    async fn wind_up(&mut self, refusal: &str) -> Result<AttemptOutcome> {
        let id = self.task.id.clone();
        let task = match self.session.call(&Show { id: id.clone() }).await {
            Answer::Reply(reply) => reply.task,
            Answer::Refused(refusal) => return Err(refusal.into()),
            Answer::Stopped(stop) => return Ok(AttemptOutcome::Stopped(stop)),
        };
        let ended = task.history.iter().find(|attempt| attempt.fence == self.fence);
        match ended.map(|attempt| attempt.outcome) {
            Some(Outcome::Taken) if self.slot.has_attempt() && self.slot.hand_over(&id)? => {
                self.is_handed_over = true;
                self.session.log(format!("{id}: the Chief has taken it over, with this slot"));
                return Ok(AttemptOutcome::Ended);
            }
            Some(Outcome::Blocked) => _ = self.save_unfinished_work().await?,
            _ => self.slot.rescue().await?,
        }
        self.session.log(match ended {
            Some(attempt) => {
                format!("{id}: the attempt is over ({}): {}", attempt.outcome, first_line(&attempt.output))
            }
            None => format!("{id}: {refusal}"),
        });
        Ok(AttemptOutcome::Ended)
    }

    pub(super) async fn hand_back(&self, reason: &str, commit: Option<Commit>) {
        let release =
            Release { id: self.task.id.clone(), fence: self.fence, reason: Some(shorten(reason, 2_000)), commit };
        match self.session.client.clone().with_patience(SHORT_TIMEOUT).call(&release).await {
            Ok(_) => self.session.log(format!("{}: handed back, using no attempt", self.task.id)),
            Err(refusal) => self.session.log(format!("{}: it could not be handed back: {refusal}", self.task.id)),
        }
    }
}
