//! Pauses a worker that keeps failing, before it uses up the attempts of every task.
//!
//! If a worker fails in the same way on task after task, the fault is its own, such as an expired API key. Its circuit
//! breaker then *opens*: the worker is paused, and the tasks get those attempts back. The breaker also opens when a
//! worker has failed as often in a row as its definition allows, but then the attempts still count.
//!
//! A new version of a prompt may be the cause too. So rejections first get the chance to roll that back, and a rollback
//! resumes the workers that the version has paused.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Name, Role, ServiceName, TaskId, Verb,
    delegation::{Event, ResumedWorkers},
    pluralize,
    prompts::VersionRef,
    registry,
    service_message::{AgentChange, AgentUpdate, Caller},
    sha256,
    task::{AttemptOutcome, Task},
    truncate_to_json_bytes,
};
use crewbus_replica::{Crew, Reply};

use super::end::{Ending, Retry, end_attempt};
use crate::{
    Context, Decided,
    common::text::first_line,
    state::{CIRCUIT_BREAKER_THRESHOLD, Entry, FailureStreak, MAX_STREAK_ATTEMPTS, Tasks},
};

/// A failure's signature is made from this many lines at the end of its output.
const SIGNATURE_LINES: usize = 5;
const SIGNATURE_HEX_DIGITS: usize = 16;
/// How much of the last failure's output the Chief is shown.
const MAX_OUTPUT_BYTES: usize = 4_000;

/// Why a worker is to be paused.
struct Pause {
    reason: String,
    /// The tasks that get an attempt back, each listed once for every attempt.
    refunded: Vec<TaskId>,
}

impl Tasks {
    /// Ends an attempt that went wrong, counts it against its worker, and opens the circuit breaker if that is due.
    pub(crate) fn end_failed_attempt(&self, entry: &Entry, mut ending: Ending, cx: &mut Context) {
        let task = &entry.task;
        let can_be_paused = |name: &&Name| !cx.crew.has_role(name, Role::Chief) && !self.is_circuit_open(name);
        let Some(worker) = task.holder.as_ref().filter(can_be_paused) else {
            end_attempt(entry, ending, cx);
            return;
        };

        let outcome = ending.outcome;
        let output = truncate_to_json_bytes(&ending.output, MAX_OUTPUT_BYTES);
        let signature = failure_signature(task, worker, &ending.output);
        let mut streak_tasks = self.tasks_of_similar_failures(worker, outcome, &signature);
        streak_tasks.push(&task.id);

        let pause = if is_workers_fault(outcome, &streak_tasks)
            && !may_yet_roll_back_prompt(task, outcome, streak_tasks.len(), cx.crew)
        {
            ending.retry = Retry::Always;
            Some(self.pause_for_own_fault(outcome, &output, &streak_tasks))
        } else {
            self.pause_for_consecutive_failures(worker, outcome, cx.crew)
        };

        end_attempt(entry, ending, cx);
        let failed =
            Event::WorkerFailed { worker: worker.clone(), task_id: task.id.clone(), outcome, failure: signature };
        cx.record_for(worker, failed);

        if let Some(Pause { reason, refunded }) = pause {
            cx.record_for(worker, Event::CircuitBreakerOpened { worker: worker.clone(), refunded, output });
            forward_to_registry(&registry::Pause { name: worker.clone(), reason: Some(reason) }, cx);
        }
    }

    /// The task of each attempt in the worker's streak, if this failure continues that streak.
    fn tasks_of_similar_failures(&self, worker: &Name, outcome: AttemptOutcome, signature: &str) -> Vec<&TaskId> {
        match self.failure_streaks.get(worker) {
            Some(streak) if streak.is_continued_by(outcome, signature) => streak.tasks.iter().collect(),
            _ => Vec::new(),
        }
    }

    fn pause_for_own_fault(&self, outcome: AttemptOutcome, output: &str, streak_tasks: &[&TaskId]) -> Pause {
        let reason = match outcome {
            AttemptOutcome::HarnessBlocked => first_line(output),
            _ => "it keeps failing in the same way".to_owned(),
        };
        let refunded = if outcome.uses_an_attempt() {
            streak_tasks.iter().copied().filter(|id| self.live.contains_key(id)).cloned().collect()
        } else {
            Vec::new()
        };
        Pause { reason, refunded }
    }

    /// A pause, if this failure brings the worker to the limit in its definition.
    fn pause_for_consecutive_failures(&self, worker: &Name, outcome: AttemptOutcome, crew: &Crew) -> Option<Pause> {
        let limit = crew.rights(worker).pause_after_failures?;
        let count = self.consecutive_failures.get(worker).copied().unwrap_or(0) + 1;
        if !outcome.uses_an_attempt() || count < limit {
            return None;
        }
        let reason = format!("its definition allows {} in a row", pluralize(count as usize, "failure"));
        Some(Pause { reason, refunded: Vec::new() })
    }

    /// Resumes the paused workers whose streaks had a cause that `is_fixed`, and returns their names.
    pub(crate) fn resume_workers(&self, is_fixed: impl Fn(&FailureStreak) -> bool, cx: &mut Context) -> Vec<Name> {
        let mut resumed = Vec::new();
        for (worker, streak) in &self.failure_streaks {
            if streak.has_paused_worker() && is_fixed(streak) {
                cx.record_for(worker, Event::CircuitBreakerReset { worker: worker.clone() });
                forward_to_registry(&registry::Resume { name: worker.clone(), reason: None }, cx);
                resumed.push(worker.clone());
            }
        }
        resumed
    }

    pub(crate) fn reset_circuit_breaker(&self, signature: &str, cx: &mut Context) -> Decided {
        let agents = self.resume_workers(|streak| streak.signature == signature, cx);
        Reply::success(&ResumedWorkers { agents }).into()
    }

    pub(crate) fn resume_after_rollback(&self, prompt: &VersionRef, cx: &mut Context) -> Decided {
        let is_caused_by_prompt = |streak: &FailureStreak| {
            streak.outcome.uses_an_attempt() && streak.is_workers_fault() && streak.prompt_versions.contains(prompt)
        };
        let agents = self.resume_workers(is_caused_by_prompt, cx);
        Reply::success(&ResumedWorkers { agents }).into()
    }

    /// Closes the breaker of a worker that someone has resumed in the registry.
    pub(crate) fn reset_circuit_breaker_if_resumed(&self, update: &AgentUpdate, cx: &mut Context) {
        let worker = &update.name;
        if update.change == AgentChange::Resumed && self.is_circuit_open(worker) {
            cx.record_for(worker, Event::CircuitBreakerReset { worker: worker.clone() });
        }
    }
}

/// Whether similar failures on these tasks show that the worker is at fault. A blocked harness shows that at once.
fn is_workers_fault(outcome: AttemptOutcome, streak_tasks: &[&TaskId]) -> bool {
    if outcome == AttemptOutcome::HarnessBlocked {
        return true;
    }
    let count = if outcome.uses_an_attempt() { BTreeSet::from_iter(streak_tasks).len() } else { streak_tasks.len() };
    count >= CIRCUIT_BREAKER_THRESHOLD
}

/// Whether this attempt has used a prompt, and its streak is still too short to have that rolled back.
fn may_yet_roll_back_prompt(task: &Task, outcome: AttemptOutcome, streak_length: usize, crew: &Crew) -> bool {
    let has_prompt = task.profile.as_ref().is_some_and(|profile| !profile.prompt_versions.is_empty());
    let marks_needed = (crew.thresholds().min_samples as usize).min(MAX_STREAK_ATTEMPTS);
    outcome == AttemptOutcome::Rejected && has_prompt && streak_length < marks_needed
}

/// A hash of the end of a failure's output. It leaves out what differs from one attempt to the next: the task's id and
/// title, the worker's name, and every word that has a digit in it.
fn failure_signature(task: &Task, worker: &Name, output: &str) -> String {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let last_lines = lines[lines.len().saturating_sub(SIGNATURE_LINES)..].join(" ");
    let words = split_words(&last_lines);
    let names = [split_words(task.id.as_str()), split_words(&task.title), split_words(worker.as_str())];

    let mut stable_text = String::new();
    let mut rest = words.as_slice();
    while let Some(word) = rest.first() {
        if let Some(name) = names.iter().find(|name| rest.starts_with(name)) {
            rest = &rest[name.len()..];
            continue;
        }
        if !word.contains(|c: char| c.is_ascii_digit()) {
            stable_text.push_str(word);
        }
        rest = &rest[1..];
    }
    sha256(stable_text)[..SIGNATURE_HEX_DIGITS].to_owned()
}

/// The result always has at least one word, which may be empty.
fn split_words(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric()).collect()
}

/// The request goes in the service's own name, because the failing worker may not pause or resume anyone.
fn forward_to_registry(request: &impl Verb, cx: &mut Context) {
    cx.forward(Caller::new(ServiceName::Delegation.sender_name()), request);
}
