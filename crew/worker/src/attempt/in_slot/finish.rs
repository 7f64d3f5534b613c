//! The ways in which an attempt ends. Each saves the work first, and then tells the bus.

use anyhow::Result;
use crewbus_protocol::{
    Code, Refusal, Verb,
    delegation::{AskDelegator, Fail, Release, SetupFailed, Show, Submit},
    last_words::{StatedEnding, stated_ending},
    limits, shorten,
    task::{AttemptOutcome, BeforeAndAfter, Commit},
    text_tail,
};
use crewbus_repo::{
    config_values::PathPattern,
    screening::Screening,
    slot::{SaveRequest, SavedWork},
    stack::title_and_account,
};

use super::{Attempt, changed_files::ChangedFilesReporter};
use crate::{
    attempt::{
        AttemptResult,
        messages::{MISSED_MESSAGE_REASON, take_missed_messages},
    },
    executor::{RunEnd, RunReport},
    log::first_line,
    session::{CallOutcome, Stop},
};

const MAX_RELEASE_REASON_CHARS: usize = 2_000;
const MAX_ACCOUNT_BYTES: usize = 4_000;

/// The end of what an agent has printed, in whole lines. A harness prints only its final message, but a command may
/// print pages before it sums up.
fn last_words(output: &str) -> String {
    text_tail(output, MAX_ACCOUNT_BYTES).to_owned()
}

fn means_claim_is_lost(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::StaleFence | Code::AgentQuarantined | Code::AgentDisabled)
}

impl Attempt<'_> {
    /// Commits the agent's work and submits it.
    pub(super) async fn submit(
        &mut self,
        agent_output: String,
        evidence: Option<BeforeAndAfter>,
        changed_files: &mut ChangedFilesReporter<'_>,
    ) -> Result<AttemptResult> {
        let summary = Some(agent_output).filter(|output| !output.is_empty());
        let mut request = Submit { id: self.task.id.clone(), fence: self.fence, commit: None, summary, evidence };
        match self.save_work(request.summary.as_deref()).await? {
            _ if self.task.read_only => {}
            SavedWork::Refused { reason, work } => return self.fail(reason, work).await,
            // With no change to submit, the result is what the agent printed.
            SavedWork::Committed { commit, .. } if commit == self.start => {}
            SavedWork::Committed { commit, changed_paths } => {
                changed_files.report(changed_paths).await;
                request.commit = Some(commit);
                request.summary = request.summary.as_deref().map(last_words);
            }
        }

        self.transcript.flush().await;
        // One may have come since the agent ended, because a check and saving the work take a while.
        if take_missed_messages(&self.link, self.fence).await {
            return self.release_for_missed_message().await;
        }
        if let Some(result) = self.ask_if_stuck(&request).await {
            return Ok(result);
        }

        match self.link.session.call(&request).await {
            CallOutcome::Replied(_) => {
                match &request.commit {
                    Some(commit) => self.link.log(format!("submitted {}", commit.short())),
                    None => self.link.log("submitted with no changes, for a person to verify"),
                }
                Ok(AttemptResult::Submitted)
            }
            CallOutcome::Refused(refusal) => match refusal.code {
                Code::Invalid | Code::Forbidden => self.fail(refusal.message, None).await,
                Code::TaskBlocked => {
                    self.release("it waits for its children", request.commit).await;
                    Ok(AttemptResult::Interrupted)
                }
                _ if means_claim_is_lost(&refusal) => self.finish_after_lost_claim(&refusal).await,
                _ => Err(refusal.into()),
            },
            CallOutcome::Stopped(stop) => Ok(AttemptResult::Stopped(stop)),
        }
    }

    /// Gives the task back with its work, so that the next attempt deals with the Chief's message.
    pub(super) async fn release_for_missed_message(&mut self) -> Result<AttemptResult> {
        let work = self.save_unfinished_work().await?;
        self.release(MISSED_MESSAGE_REASON, work).await;
        Ok(AttemptResult::Interrupted)
    }

    /// Passes the agent's words on as a question, if it has ended with one or says that it is blocked. Returns `None`
    /// if the result is to be submitted after all. The bus then holds it for a person.
    async fn ask_if_stuck(&mut self, result: &Submit) -> Option<AttemptResult> {
        let words = text_tail(result.summary.as_deref()?, limits::MAX_SHORT_TEXT_CHARS);
        if stated_ending(words)? == StatedEnding::Done {
            return None;
        }
        let request = AskDelegator {
            id: result.id.clone(),
            fence: self.fence,
            question: words.to_owned(),
            commit: result.commit.clone(),
        };
        match self.link.session.call(&request).await {
            CallOutcome::Replied(_) => {
                self.link.log(format!("it waits for a reply from {}", self.task.delegator));
                Some(AttemptResult::Interrupted)
            }
            CallOutcome::Refused(_) => None,
            CallOutcome::Stopped(stop) => Some(AttemptResult::Stopped(stop)),
        }
    }

    /// Ends the attempt after a process that failed, timed out or was interrupted.
    pub(super) async fn finish_unsuccessful(&mut self, report: RunReport) -> Result<AttemptResult> {
        let output = report.output;
        match report.end {
            RunEnd::Exited(status) => self.fail(format!("the command failed ({status})\n{output}"), None).await,
            RunEnd::TimedOut(reason) => {
                let work = self.save_unfinished_work().await?;
                self.fail(format!("the command {reason}\n{output}"), work).await
            }
            RunEnd::ClaimLost(refusal) => self.finish_after_lost_claim(&refusal).await,
            RunEnd::Stopped(stop) => self.finish_stopped(stop, None).await,
        }
    }

    /// Gives the task back because the worker has to stop. The next attempt starts from `work`.
    pub(super) async fn finish_stopped(&mut self, stop: Stop, work: Option<Commit>) -> Result<AttemptResult> {
        self.slot.save_unfinished_attempt().await?;
        self.release("its worker was stopped", work).await;
        Ok(AttemptResult::Stopped(stop))
    }

    /// Fails the attempt. The next one starts from `work` or, without that, from what the agent has committed itself.
    pub(super) async fn fail(&mut self, reason: String, work: Option<Commit>) -> Result<AttemptResult> {
        self.slot.require_free_space()?;
        self.slot.save_unfinished_attempt().await?;
        let request = Fail { id: self.task.id.clone(), fence: self.fence, reason: reason.clone(), commit: work };
        self.finish_with(&request, &reason, AttemptResult::Failed).await
    }

    pub(super) async fn report_setup_failure(&mut self, reason: String) -> Result<AttemptResult> {
        let request = SetupFailed { id: self.task.id.clone(), fence: self.fence, reason: reason.clone() };
        self.finish_with(&request, &reason, AttemptResult::NotStarted).await
    }

    /// Sends a request that ends the attempt. If the bus accepts it, this logs `reason` and returns `result`.
    pub(super) async fn finish_with(
        &mut self,
        request: &impl Verb,
        reason: &str,
        result: AttemptResult,
    ) -> Result<AttemptResult> {
        self.transcript.flush().await;
        match self.link.session.call(request).await {
            CallOutcome::Replied(_) => {
                self.link.log(first_line(reason));
                Ok(result)
            }
            CallOutcome::Refused(refusal) if means_claim_is_lost(&refusal) => {
                self.finish_after_lost_claim(&refusal).await
            }
            CallOutcome::Refused(refusal) => Err(refusal.into()),
            CallOutcome::Stopped(stop) => Ok(AttemptResult::Stopped(stop)),
        }
    }

    /// Gives the task back, which uses no attempt. The next attempt starts from `work`.
    pub(super) async fn release(&self, reason: &str, work: Option<Commit>) {
        let reason = Some(shorten(reason, MAX_RELEASE_REASON_CHARS));
        let request = Release { id: self.task.id.clone(), fence: self.fence, reason, commit: work };
        match self.link.session.short_timeout_client().call(&request).await {
            Ok(_) => self.link.log("handed back, using no attempt"),
            Err(refusal) => self.link.log(format!("it could not be handed back: {refusal}")),
        }
    }

    /// Cleans up after the bus has ended the attempt. If the task is only blocked, the work so far is saved for the
    /// next attempt.
    async fn finish_after_lost_claim(&mut self, refusal: &Refusal) -> Result<AttemptResult> {
        let task = match self.link.session.call(&Show { id: self.task.id.clone() }).await {
            CallOutcome::Replied(reply) => reply.task,
            CallOutcome::Refused(refusal) => return Err(refusal.into()),
            CallOutcome::Stopped(stop) => return Ok(AttemptResult::Stopped(stop)),
        };
        let record = task.history.iter().find(|attempt| attempt.fence == self.fence);
        let outcome = record.map(|attempt| attempt.outcome);

        if outcome == Some(AttemptOutcome::TakenOver)
            && self.slot.has_attempt()
            && self.slot.hand_over(&self.task.id)?
        {
            self.is_taken_over = true;
            self.link.log("the Chief has taken it over, with this slot");
            return Ok(AttemptResult::Interrupted);
        }
        if outcome == Some(AttemptOutcome::Blocked) {
            self.save_unfinished_work().await?;
        } else {
            self.slot.save_unfinished_attempt().await?;
        }

        match record {
            Some(attempt) => {
                self.link.log(format!("the attempt is over ({}): {}", attempt.outcome, first_line(&attempt.output)));
            }
            None => self.link.log(&refusal.message),
        }
        Ok(AttemptResult::Interrupted)
    }

    /// Commits all the changes so far, for the next attempt to start from. Returns `None` if there are none that it
    /// can use.
    pub(super) async fn save_unfinished_work(&mut self) -> Result<Option<Commit>> {
        if self.saved.is_none() && !self.slot.has_attempt() {
            return Ok(None);
        }
        match self.save_work(None).await? {
            SavedWork::Committed { commit, .. } => Ok(Some(commit).filter(|commit| *commit != self.start)),
            SavedWork::Refused { work, .. } => Ok(work),
        }
    }

    /// Commits the slot's files, with the end of the agent's output as its account. Later calls give the same result.
    async fn save_work(&mut self, agent_output: Option<&str>) -> Result<SavedWork> {
        if let Some(saved) = &self.saved {
            return Ok(saved.clone());
        }
        let account = agent_output.map(last_words);
        let request = SaveRequest {
            start: &self.start,
            message: &title_and_account(&self.task, &Vec::from_iter(account.as_deref())),
            named_files: &Vec::from_iter(self.task.files.iter().filter_map(PathPattern::of_resource)),
            screening: Screening {
                rules: &self.config.submissions,
                copied_files: &self.copied_files,
                known_secrets: self.link.sink.secrets.values(),
            },
        };
        let saved = self.slot.save_work(&request).await?;
        self.saved = Some(saved.clone());

        for reference in self.context.project.leftover_refs(&self.task.id, self.fence).await? {
            self.link.sink.log_note(&format!("work that is not submitted is kept as {reference}"));
        }
        Ok(saved)
    }
}
