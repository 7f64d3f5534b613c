//! An attempt by an agent that has no files, such as a model. Its answer is submitted for a person to verify.

use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, TaskId, Timestamp,
    artifacts::Artifact,
    delegation::{Fail, HarnessBlocked, Release, Submit},
    limits, secret, truncate_to_json_bytes,
};
use crewbus_repo::{config::Config, slot::PreviousWork};

use super::{
    AttemptResult, ClaimedTask,
    messages::{MISSED_MESSAGE_REASON, take_missed_messages},
};
use crate::{
    artifacts::StoredLog,
    brief,
    context::WorkerContext,
    executor::{Assignment, AttemptLink, RunEnd},
    session::AgentSession,
    settings::WorkerSettings,
};

const MAX_ANSWER_BYTES: usize = 16 * limits::KIB;

pub(super) async fn run(
    ClaimedTask { task, fence, predecessors, profile, renewer }: ClaimedTask,
    context: &WorkerContext,
    settings: &WorkerSettings,
    session: &mut AgentSession,
) -> AttemptResult {
    let reporter = ResultReporter { client: session.client.clone(), id: task.id.clone(), fence };
    let transcript = StoredLog::start(&session.client, &task.id, Artifact::Transcript { fence });
    let sink = context.output_sink(&Secrets::with_token(&session.token.reveal()), &[], Some(&transcript));
    let mut link = AttemptLink::new(session, task.id.clone(), renewer, sink, settings.limits);
    let mut brief = brief::for_task(&task, profile.role.as_ref(), &Config::default(), &PreviousWork::default(), None);
    brief += &brief::predecessors_section(&predecessors);
    brief += &brief::definition_sections(&profile);
    let assignment = Assignment { task: &task, brief, slot: None };

    let run = settings.program.executor(&profile).run(assignment, &mut link).await;
    match &run {
        Ok(report) => link.sink.log_note(&format!("{} answers:\n{}", link.session.name(), report.output)),
        Err(error) => link.sink.log_note(&format!("{error:#}")),
    }
    transcript.flush().await;

    let mut reported = match run {
        Ok(report) => match report.end {
            RunEnd::Exited(status) if status.success() && take_missed_messages(&link, fence).await => {
                reporter.release(MISSED_MESSAGE_REASON).await.map(|()| AttemptResult::Interrupted)
            }
            RunEnd::Exited(status) if status.success() => reporter.submit(&report.output).await,
            RunEnd::Exited(_) => reporter.fail(&report.output).await,
            RunEnd::TimedOut(reason) => reporter.fail(&reason).await,
            RunEnd::ClaimLost(refusal) => Err(refusal),
            RunEnd::Stopped(stop) => {
                reporter.release_before_exit(link.session).await;
                return AttemptResult::Stopped(stop);
            }
        },
        Err(error) => {
            // An error that did not come from the bus is ours, and is handled like a bus that is unavailable.
            let refusal: Refusal =
                error.downcast().unwrap_or_else(|error| Code::Unavailable.because(format!("{error:#}")));
            link.log(&refusal.message);
            reporter.report_failed_call(&refusal).await
        }
    };
    if let Err(refusal) = &reported
        && matches!(refusal.code, Code::Invalid | Code::Forbidden)
    {
        reported = reporter.fail(&refusal.message).await;
    }

    match &reported {
        Ok(AttemptResult::Submitted) => link.log("submitted its answer, for a person to verify"),
        Ok(AttemptResult::Failed) => link.log("the attempt has failed"),
        Ok(_) => {}
        Err(refusal) => link.log(&refusal.message),
    }
    reported.unwrap_or(AttemptResult::Interrupted)
}

/// Tells the bus how one attempt went.
struct ResultReporter {
    client: Client,
    id: TaskId,
    fence: Fence,
}

impl ResultReporter {
    async fn submit(&self, answer: &str) -> Result<AttemptResult, Refusal> {
        if answer.trim().is_empty() {
            return self.fail("the model's answer was empty").await;
        }
        let summary = Some(truncate_to_json_bytes(&secret::redact(answer), MAX_ANSWER_BYTES));
        let request = Submit { id: self.id.clone(), fence: self.fence, commit: None, summary, evidence: None };
        self.client.call(&request).await?;
        Ok(AttemptResult::Submitted)
    }

    async fn fail(&self, reason: &str) -> Result<AttemptResult, Refusal> {
        let request = Fail { id: self.id.clone(), fence: self.fence, reason: reason.to_owned(), commit: None };
        self.client.call(&request).await?;
        Ok(AttemptResult::Failed)
    }

    /// Gives the task back, which uses no attempt.
    async fn release(&self, reason: &str) -> Result<(), Refusal> {
        let request = Release { id: self.id.clone(), fence: self.fence, reason: Some(reason.to_owned()), commit: None };
        self.client.call(&request).await?;
        Ok(())
    }

    /// Gives the task back without waiting long for the bus. If that fails, the claim ends with the run.
    async fn release_before_exit(mut self, session: &AgentSession) {
        self.client = self.client.with_timeout(session.heartbeat.interval);
        if let Err(refusal) = self.release("its worker was stopped").await {
            session.warn(format!("{}: it could not be handed back: {refusal}", self.id));
        }
    }

    /// Reports a model call that gave no answer. `error_code` in the refusal's details says how the provider failed.
    async fn report_failed_call(&self, refusal: &Refusal) -> Result<AttemptResult, Refusal> {
        let reason = &refusal.message;
        match refusal.details.get("error_code").and_then(|code| code.as_str()) {
            Some("failed" | "timeout") => self.fail(reason).await,
            Some("rate_limited") => {
                self.release(reason).await?;
                Ok(AttemptResult::RateLimited(retry_time(refusal)))
            }
            // A call is lost when our own runner dies.
            Some("unreachable" | "lost") => {
                self.release(reason).await?;
                Ok(AttemptResult::Outage)
            }
            None if refusal.code.is_transient() || refusal.code == Code::BudgetExceeded => {
                self.release(reason).await?;
                Ok(AttemptResult::NotStarted)
            }
            // Waiting does not help with the rest, such as a bad key, so the bus pauses this worker.
            _ => {
                let request =
                    HarnessBlocked { id: self.id.clone(), fence: self.fence, reason: reason.clone(), commit: None };
                self.client.call(&request).await?;
                Ok(AttemptResult::Interrupted)
            }
        }
    }
}

fn retry_time(refusal: &Refusal) -> Option<Timestamp> {
    let text = refusal.details.get("retry_at")?.as_str()?;
    text.parse().ok()
}
