//! The start of every attempt: read the agent's profile, make sure that it could submit the task, and record the profile.

use std::ops::ControlFlow;

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, Verb,
    delegation::{HarnessBlocked, RecordProfile, SetupFailed},
    task::Task,
};

use super::AttemptResult;
use crate::{
    profile::{Profile, PromptChoice},
    session::{AgentSession, CallOutcome, call_with_retries},
    settings::WorkerSettings,
};

enum Readiness {
    Ready(Box<Profile>),
    /// It holds the reason why the agent's work would be refused.
    CannotSubmit(String),
}

/// Returns the profile, or else ends the attempt before anything has been spent on it.
pub(super) async fn with_profile(
    task: &Task,
    fence: Fence,
    settings: &WorkerSettings,
    session: &mut AgentSession,
) -> ControlFlow<AttemptResult, Profile> {
    let id = task.id.clone();
    let client = session.client.clone();
    let result = match session.unless_stopped(read_and_record(task, fence, settings, &client)).await {
        Ok(Ok(Readiness::Ready(profile))) => return ControlFlow::Continue(*profile),
        Ok(Ok(Readiness::CannotSubmit(reason))) => {
            session.log(format!("{id}: {reason}"));
            give_back(&HarnessBlocked { id, fence, reason, commit: None }, session).await
        }
        Ok(Err(refusal)) if refusal.code == Code::StaleFence => {
            session.log(format!("{id}: {refusal}"));
            AttemptResult::Interrupted
        }
        Ok(Err(refusal)) => {
            let reason = format!("crewbus could not read the agent's definition and prompts: {refusal}");
            session.log(format!("{id}: {reason}"));
            give_back(&SetupFailed { id, fence, reason }, session).await
        }
        // The claim ends with the run.
        Err(stop) => AttemptResult::Stopped(stop),
    };
    ControlFlow::Break(result)
}

async fn read_and_record(
    task: &Task,
    fence: Fence,
    settings: &WorkerSettings,
    client: &Client,
) -> Result<Readiness, Refusal> {
    let profile = Profile::read(client, client.me(), &settings.name_in_settings, PromptChoice::Served).await?;
    if let Some(reason) = why_it_cannot_submit(task, &profile, settings) {
        return Ok(Readiness::CannotSubmit(reason));
    }
    let summary = profile.summary(settings.program.model(&profile.definition));
    if !summary.is_empty() {
        call_with_retries(client, &RecordProfile { id: task.id.clone(), fence, profile: summary }).await?;
    }
    Ok(Readiness::Ready(Box::new(profile)))
}

/// The bus does not offer a task to a worker whose own definition rules it out. This finds the cases that it cannot see.
fn why_it_cannot_submit(task: &Task, profile: &Profile, settings: &WorkerSettings) -> Option<String> {
    let works_on_files = settings.program.needs_slot();
    if works_on_files && !profile.may_commit() && !task.accepts_report() {
        let name = &profile.definition.agent_id;
        return Some(format!("the task needs a commit, and the definition of {name} lacks canCommitToRepo"));
    }
    if !works_on_files && profile.must_prove_fix() {
        return Some("its role must show the check before and after a fix, and a model cannot run one".to_owned());
    }
    None
}

/// Gives back a task that could not be attempted, which uses none of its attempts.
pub(super) async fn give_back(request: &impl Verb, session: &mut AgentSession) -> AttemptResult {
    match session.call(request).await {
        CallOutcome::Replied(_) => AttemptResult::NotStarted,
        // A claim that cannot be given back has ended already, or will expire.
        CallOutcome::Refused(refusal) => {
            session.warn(format!("its task could not be handed back: {refusal}"));
            AttemptResult::NotStarted
        }
        CallOutcome::Stopped(stop) => AttemptResult::Stopped(stop),
    }
}
