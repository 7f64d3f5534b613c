//! Counts verdicts, reworks and reverts as marks for the prompt versions that an attempt was made with.
//!
//! An attempt has at most one mark. If the Chief sends back or undoes a change that has passed, that mark is changed.
//! An attempt that ends because of other work, or of a fault of ours, has none.

use std::collections::BTreeSet;

use crewbus_protocol::{
    ServiceName,
    delegation::Event,
    liveness::DecisionCounts,
    service_message::ServiceMessage,
    task::{AttemptOutcome, AttemptProfile, Task},
};

use crate::Context;

const NOTHING: DecisionCounts = DecisionCounts { decisions: 0, errors: 0, accepted: 0, corrected: 0 };
const ACCEPTED: DecisionCounts = DecisionCounts { decisions: 1, accepted: 1, ..NOTHING };
const CORRECTED: DecisionCounts = DecisionCounts { decisions: 1, corrected: 1, ..NOTHING };
const ERROR: DecisionCounts = DecisionCounts { decisions: 1, errors: 1, ..NOTHING };
const ACCEPTED_TO_CORRECTED: DecisionCounts = DecisionCounts { accepted: -1, corrected: 1, ..NOTHING };
const CORRECTED_TO_ACCEPTED: DecisionCounts = DecisionCounts { accepted: 1, corrected: -1, ..NOTHING };

/// Marks every attempt that the current decision has ended. This runs after each decision, so that no rule can forget it.
pub(crate) fn mark_ended_attempts(cx: &mut Context) {
    let mut messages = Vec::new();
    for event in cx.recorded_events() {
        let Event::TaskAttemptEnded { attempt, .. } = event else { continue };
        let counts = match attempt.outcome {
            AttemptOutcome::Passed => ACCEPTED,
            AttemptOutcome::Rejected => CORRECTED,
            AttemptOutcome::Failed => ERROR,
            _ => continue,
        };
        messages.extend(marks_for(attempt.profile.as_ref(), counts));
    }
    send(messages, cx);
}

/// The Chief has sent back the task's submission, which had no verdict yet.
pub(crate) fn mark_submission_sent_back(task: &Task, cx: &mut Context) {
    send(marks_for(task.profile.as_ref(), CORRECTED), cx);
}

/// The Chief has sent back or undone the change of a done task.
pub(crate) fn withdraw_acceptance(task: &Task, cx: &mut Context) {
    send(marks_for(profile_of_accepted_attempt(task), ACCEPTED_TO_CORRECTED), cx);
}

/// The Chief has taken back the revert of a done task.
pub(crate) fn restore_acceptance(task: &Task, cx: &mut Context) {
    send(marks_for(profile_of_accepted_attempt(task), CORRECTED_TO_ACCEPTED), cx);
}

fn profile_of_accepted_attempt(task: &Task) -> Option<&AttemptProfile> {
    let accepted = task.history.last().filter(|attempt| attempt.outcome == AttemptOutcome::Passed)?;
    accepted.profile.as_ref()
}

fn marks_for(profile: Option<&AttemptProfile>, counts: DecisionCounts) -> Vec<ServiceMessage> {
    let versions: BTreeSet<_> = profile.iter().flat_map(|profile| &profile.prompt_versions).collect();
    versions.into_iter().map(|version| ServiceMessage::PromptUsedOnTask { prompt: version.clone(), counts }).collect()
}

fn send(messages: Vec<ServiceMessage>, cx: &mut Context) {
    for message in messages {
        cx.send_message(ServiceName::Prompts, message);
    }
}
