//! The events of the `delegation` service, which keeps the tasks, in words.

use crewbus_protocol::{
    TaskId,
    delegation::{Event, StackProblem},
    pluralize,
    resource::summarize_resources,
    review::NoteKind,
    task::{Attempt, AttemptOutcome},
};

use super::{detail_suffix, first_line};
use crate::text::joined;

pub fn describe(event: Event) -> Option<String> {
    use Event::*;

    let sentence = match event {
        // Planning.
        TaskAdded { task_id, task, .. } => format!("added {task_id}: {}", first_line(&task.title)),
        TaskUpdated { task_id, task, .. } => format!("changed {task_id}: {}", first_line(&task.title)),
        AgentDelegation { task_id, to_agent_id, .. } => format!("delegated {task_id} to {to_agent_id}"),
        TaskBlocked { task_id, blocked_by, escalation_id: None } => {
            format!("made {task_id} wait for {}", joined(blocked_by))
        }
        TaskHeld { task_id, assumption_id } => {
            format!("put {task_id} on hold, because the assumption {assumption_id} has failed")
        }
        TaskHalted { task_id, reason: Some(reason) } => format!("stopped {task_id}, since {reason}"),
        TaskHalted { task_id, reason: None } | TaskResumed { task_id, .. } => format!("resumed {task_id}"),

        // Attempts.
        TaskWaitsForFiles { task_id, resource, holder, held_for: Some(other_task) } => {
            format!("cannot start {task_id} yet: {holder} has {resource} for {other_task}")
        }
        TaskWaitsForFiles { task_id, resource, holder, held_for: None }
        | TaskUnreserved { task_id, holder: Some(holder), resource: Some(resource) } => {
            format!("cannot start {task_id} yet: {holder} has {resource}")
        }
        TaskClaimed { task_id, .. } => format!("claimed {task_id}"),
        TaskClaimRevoked { task_id, reason, .. } => format!("can no longer renew its claim on {task_id}: {reason}"),
        TaskWorkerLost { task_id, .. } => format!("stopped in the middle of {task_id}"),
        TaskProfileRecorded { task_id, profile, .. } => format!("works on {task_id} with {profile}"),
        TaskProgress { task_id, note } => format!("reported on {task_id}: {}", first_line(&note)),
        TaskFilesAdded { task_id, files, .. } => {
            format!("added {} to the files of {task_id}", summarize_resources(&files))
        }
        TaskNoted { task_id, note } if note.kind == NoteKind::Message => {
            format!("told the agent of {task_id}: {}", first_line(&note.text))
        }
        TaskNoted { task_id, note } if note.kind == NoteKind::Stop => {
            format!("stopped {task_id}{}", detail_suffix(Some(&note.text)))
        }
        TaskAsked { task_id, question, .. } => format!("asked about {task_id}: {}", first_line(&question)),
        TaskReplied { task_id, answer, .. } => format!("replied about {task_id}: {}", first_line(&answer)),
        TaskSubmitted { task_id, commit: Some(commit), .. } => format!("submitted {task_id} as {}", commit.short()),
        TaskSubmitted { task_id, commit: None, .. } => format!("submitted {task_id}"),
        TaskAttemptEnded { task_id, attempt } => describe_attempt_end(&task_id, &attempt),
        CircuitBreakerOpened { output, .. } => format!("keeps failing in the same way: {}", first_line(&output)),

        // Judging and shipping.
        TaskExamined { task_id, .. } => format!("began reviewing {task_id}, whose checks have passed"),
        TaskReferred { task_id, reason, .. } => {
            format!("left {task_id} for a person to verify: {}", first_line(&reason))
        }
        TaskFilesReleased { task_id } => format!("released the files of {task_id} while it is held"),
        TaskConcernRaised { task_id, concern } => format!("raised a concern about {task_id}: {concern}"),
        TaskTestsRecorded { task_id, .. } => format!("recorded what the tests of {task_id} show"),
        MissingChecksChanged { checks, .. } if checks.is_empty() => "found every check that tasks name".to_owned(),
        MissingChecksChanged { checks, .. } => {
            let names: Vec<_> = checks.iter().map(|check| check.name.as_str()).collect();
            format!("found no check named {}", first_line(&names.join(", ")))
        }
        TaskApproved { task_id, evidence, .. } => format!("approved {task_id}: {}", first_line(&evidence)),
        TaskReworkRequested { task_id, rework, .. } => {
            let words = rework.note.as_ref().or(rework.comments.first().map(|comment| &comment.text));
            format!("asked for a rework of {task_id}{}", detail_suffix(words.map(String::as_str)))
        }
        CheckFlaked { check, commit, .. } => format!("found `{}` flaky on {}", first_line(&check), commit.short()),
        BaseFollowed { merge, .. } => {
            format!("merged the base branch into crew/integration, which is now at {}", merge.commit.short())
        }
        ShipApproved { commit, .. } => format!("approved shipping {}", commit.short()),
        ShipEnded { commit, problem: None, .. } => format!("shipped {}", commit.short()),
        ShipEnded { commit, problem: Some(problem), .. } => {
            format!("could not ship {}: {}", commit.short(), first_line(&problem))
        }

        OfferMade { stack, offer } => {
            format!("offered {} for {}, as offer {}", pluralize(offer.tasks.len(), "task"), stack.base, offer.number)
        }
        OfferApproved { stack, number } => format!("approved shipping offer {number} to {}", stack.base),
        OfferNarrowed { number, staying, .. } => {
            let ids = joined(staying.iter().map(|task| &task.id));
            format!("kept {} out of offer {number}, since it depends on what that leaves out", first_line(&ids))
        }
        OfferEnded { stack, number, problem: Some(problem) } => {
            format!("could not ship offer {number} to {}: {}", stack.base, first_line(&problem))
        }
        TaskHandedOver { task_id, .. } => format!("handed {task_id} to the ship command"),
        TaskShipped { task_id, stack, .. } => format!("shipped {task_id} to {}", stack.base),

        // Stacks.
        BranchConverted { stack, .. } => format!("turned crew/integration into the stack for {}", stack.base),
        StackReplayed { stack, base_commit, tasks, .. } if !tasks.is_empty() => {
            format!("replayed {} on {} at {}", pluralize(tasks.len(), "task"), stack.base, base_commit.short())
        }
        TaskStacked { task_id, stack, .. } => format!("put {task_id} on the stack for {}", stack.base),
        TaskTakenOut { task_id, stack } => format!("took {task_id} out of the stack for {}", stack.base),
        TaskSentBack { task_id, reason, .. } => format!("sent {task_id} back to a worker: {}", first_line(&reason)),
        TaskWaitsAgain { task_id, blocker, .. } => format!("made {task_id} wait for {blocker} again"),
        TaskNotLanded { task_id, stack } => format!("counts {task_id} as not shipped to {}", stack.base),
        TaskLost { task_id, stack } => format!("found that {} no longer has {task_id}", stack.base),
        StackProblemChanged { stack, problem: Some(StackProblem::BaseMissing { .. }) } => {
            format!("found that the branch {} is gone", stack.base)
        }
        StackProblemChanged { stack, problem: Some(StackProblem::Error { cause }) } => {
            format!("cannot follow {}: {}", stack.base, first_line(&cause))
        }
        StackProblemChanged { stack, problem: None } => format!("follows {} again", stack.base),
        StackClosed { stack, moved_to: Some(other) } => format!("moved the work for {} to {other}", stack.base),
        StackClosed { stack, moved_to: None } => format!("dropped the work for {}", stack.base),

        // How a task ends.
        TaskDone { task_id, merge: Some(merge) } => {
            format!("finished {task_id} as {}", merge.commit.short())
        }
        TaskDone { task_id, merge: None } => format!("finished {task_id}"),
        TaskFailed { task_id } => format!("used the last attempt at {task_id}, which now waits for the Chief"),
        TaskAbandoned { task_id } => format!("got no result for {task_id} in time, so it is abandoned"),
        TaskCanceled { task_id, reason } => format!("canceled {task_id}{}", detail_suffix(reason.as_deref())),
        TaskReverted { task_id, task } if task.reverted_by.is_some() => format!("reverted {task_id}"),
        TaskReopened { task_id, .. } => format!("reopened {task_id}"),

        LedgerRestored { .. } => "restored the ledger from a backup".to_owned(),

        TaskReserved { .. }
        | TaskNoted { .. }
        | TaskStopped { .. }
        | TaskReverted { .. }
        | StackOpened { .. }
        | StackReplayed { .. }
        | LandingDoubted { .. }
        | LostTasksSettled { .. }
        | StrayCommitsChanged { .. }
        | OfferEnded { problem: None, .. }
        | TaskUnreserved { .. }
        | TaskFilesFreed { .. }
        | TaskKeptForAuthor { .. }
        | WorkerFailed { .. }
        | CircuitBreakerReset { .. }
        | TaskBlocked { .. }
        | HoldingBegan { .. }
        | HoldingEnded { .. }
        | AlarmRaised { .. }
        | AlarmsCleared { .. }
        | TaskAnswered { .. } => return None,
    };
    Some(sentence)
}

fn describe_attempt_end(task_id: &TaskId, attempt: &Attempt) -> String {
    use AttemptOutcome::*;

    let sentence = match attempt.outcome {
        Passed => format!("had its work on {task_id} verified"),
        Rejected => format!("had its work on {task_id} rejected"),
        Failed => format!("failed at {task_id}"),
        Lost => format!("lost {task_id}"),
        Blocked | Released => format!("handed {task_id} back (no attempt used)"),
        Returned => format!("got {task_id} back (no attempt used)"),
        HarnessBlocked => format!("needs a person's help to continue {task_id} (no attempt used)"),
        SetupFailed => format!("could not set up for {task_id} (no attempt used)"),
        Canceled | TakenOver => format!("was taken off {task_id}"),
    };
    sentence + &detail_suffix(Some(&attempt.output))
}
