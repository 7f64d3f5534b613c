//! A worker that fails in one way on task after task is at fault itself. It is paused before it uses up their attempts.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Name, Role, TaskId,
    delegation::{Event, ResumedWorkers},
    pluralize, registry,
    service_message::{AgentChange, AgentUpdate, Caller},
    sha256,
    task::{AttemptOutcome, Task},
    truncate_to_json_bytes,
};
use crewbus_replica::{Crew, Reply};
use serde::{Deserialize, Serialize};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    tasks::Entry,
};

/// Different tasks. A failed setup uses no attempt and so could repeat for ever on one; any three of those count.
const ENOUGH: usize = 3;
/// The lines at the end of a failure's output that tell it from another.
const TELLING_LINES: usize = 5;
const REMEMBERED: usize = 16;

/// A worker's latest failures, which were all alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Streak {
    pub failure: String,
    pub outcome: AttemptOutcome,
    /// One for each attempt.
    tasks: Vec<TaskId>,
    /// The last output, once the worker has been paused.
    pub benched_for: Option<String>,
}

impl Streak {
    fn continues_with(&self, outcome: AttemptOutcome, failure: &str) -> bool {
        self.outcome == outcome && (self.failure == failure || outcome == AttemptOutcome::SetupFailed)
    }

    /// Whether it was this, and not its definition's limit, that paused the worker.
    pub fn is_a_pattern(&self) -> bool {
        !self.outcome.uses_an_attempt() || self.distinct().len() >= ENOUGH
    }

    pub fn distinct(&self) -> BTreeSet<&TaskId> {
        self.tasks.iter().collect()
    }
}

/// Leaves out what differs from run to run: the task's own name, the worker's, and words with a digit in them.
fn signature(task: &Task, worker: &Name, output: &str) -> String {
    let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    let text = lines[lines.len().saturating_sub(TELLING_LINES)..].join(" ");
    let words = |text: &str| text.split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect::<Vec<_>>();
    let all = words(&text);
    let (mut said, mut kept) = (&all[..], String::new());
    let own = [task.id.as_str(), &task.title, worker.as_str()].map(words);
    while let Some(word) = said.first() {
        let skipped = own.iter().find(|own| said.starts_with(own)).map(Vec::len);
        if skipped.is_none() && !word.contains(|c: char| c.is_ascii_digit()) {
            kept.push_str(word);
        }
        said = &said[skipped.unwrap_or(1)..];
    }
    sha256(kept)[..16].to_owned()
}

/// What a hindered worker says is wrong, without the details.
pub(crate) fn headline(reason: &str) -> String {
    truncate_to_json_bytes(reason.lines().next().unwrap_or_default(), 200)
}

fn ask_registry(request: &impl crewbus_protocol::Verb, cx: Cx) {
    cx.forward(Caller::new(crewbus_protocol::ServiceName::Delegation.sender_name()), request);
}

impl Tasks {
    pub(crate) fn is_benched(&self, worker: &Name) -> bool {
        self.streaks.get(worker).is_some_and(|streak| streak.benched_for.is_some())
    }

    /// Then ready tasks wait for the Chief.
    pub(crate) fn all_workers_are_benched(&self, crew: &Crew) -> bool {
        let is_at_work = |name: &Name| {
            crew.has_role(name, Role::Agent) && crew.current_run(name).is_some() && !self.is_benched(name)
        };
        self.streaks.values().any(|streak| streak.benched_for.is_some()) && !crew.agent_names().any(is_at_work)
    }

    /// Whether the worker has just failed at this task. It then tries another first, which shows which is at fault.
    pub(crate) fn has_just_failed(&self, worker: &Name, id: &TaskId) -> bool {
        self.streaks
            .get(worker)
            .is_some_and(|streak| streak.outcome != AttemptOutcome::Rejected && streak.tasks.contains(id))
    }

    /// Ends an attempt that went badly, and pauses its worker if that has become a pattern.
    pub(crate) fn end_badly(&self, entry: &Entry, ending: Ending, cx: Cx) {
        let (task, outcome, output) = (&entry.task, ending.outcome, truncate_to_json_bytes(&ending.output, 4_000));
        let is_worker = |holder: &&Name| !cx.crew.has_role(holder, Role::Chief) && !self.is_benched(holder);
        let Some(worker) = task.holder.as_ref().filter(is_worker).cloned() else {
            return end_attempt(entry, ending, cx);
        };
        let failure = signature(task, &worker, &ending.output);
        let earlier = self.streaks.get(&worker).filter(|streak| streak.continues_with(outcome, &failure));
        let tasks: Vec<_> = earlier.into_iter().flat_map(|streak| &streak.tasks).chain([&task.id]).collect();
        let alike = if outcome.uses_an_attempt() { BTreeSet::from_iter(&tasks).len() } else { tasks.len() };
        let is_excused = alike >= ENOUGH || outcome == AttemptOutcome::HarnessBlocked;
        let in_a_row = self.bad_in_a_row.get(&worker).unwrap_or(&0) + 1;
        let has_had_enough = outcome.uses_an_attempt()
            && cx.crew.rights(&worker).pause_after_failures.is_some_and(|limit| in_a_row >= limit);
        end_attempt(entry, Ending { is_excused, ..ending }, cx);
        cx.record_for(
            &worker,
            Event::WorkerFailed { worker: worker.clone(), task_id: task.id.clone(), outcome, failure },
        );
        if is_excused || has_had_enough {
            let reason = match outcome {
                AttemptOutcome::HarnessBlocked => headline(&output),
                _ if is_excused => "it keeps failing in the same way".to_owned(),
                _ => format!("its definition allows {} in a row", pluralize(in_a_row as usize, "failure")),
            };
            let refunded =
                tasks.into_iter().filter(|id| is_excused && outcome.uses_an_attempt() && self.live.contains_key(*id));
            let refunded = refunded.cloned().collect();
            cx.record_for(&worker, Event::CircuitBreakerOpened { worker: worker.clone(), refunded, output });
            ask_registry(&registry::Pause { name: worker, reason: Some(reason) }, cx);
        }
    }

    /// Resumes the benched workers whose streaks are like this.
    pub(crate) fn resume_workers(&self, is_cured: impl Fn(&Streak) -> bool, cx: Cx) -> Vec<Name> {
        let cured = self.streaks.iter().filter(|(_, streak)| streak.benched_for.is_some() && is_cured(streak));
        let workers: Vec<_> = cured.map(|(worker, _)| worker.clone()).collect();
        for worker in &workers {
            cx.record_for(worker, Event::CircuitBreakerReset { worker: worker.clone() });
            ask_registry(&registry::Resume { name: worker.clone(), reason: None }, cx);
        }
        workers
    }

    pub(crate) fn unbench(&self, failure: &str, cx: Cx) -> Decided {
        Reply::success(&ResumedWorkers { agents: self.resume_workers(|streak| streak.failure == failure, cx) }).into()
    }

    pub(crate) fn notice_resumption(&self, AgentUpdate { name, change }: &AgentUpdate, cx: Cx) {
        if *change == AgentChange::Resumed && self.is_benched(name) {
            cx.record_for(name, Event::CircuitBreakerReset { worker: name.clone() });
        }
    }

    pub(crate) fn lengthen_streak(&mut self, worker: &Name, id: &TaskId, outcome: AttemptOutcome, failure: &str) {
        let earlier = self.streaks.remove(worker).filter(|streak| streak.continues_with(outcome, failure));
        let mut tasks = earlier.map(|streak| streak.tasks).unwrap_or_default();
        tasks.drain(..(tasks.len() + 1).saturating_sub(REMEMBERED));
        tasks.push(id.clone());
        self.streaks.insert(worker.clone(), Streak { failure: failure.to_owned(), outcome, tasks, benched_for: None });
    }

    pub(crate) fn end_streak(&mut self, worker: &Name, is_over: impl Fn(AttemptOutcome) -> bool) {
        if self.streaks.get(worker).is_some_and(|streak| streak.benched_for.is_none() && is_over(streak.outcome)) {
            self.streaks.remove(worker);
        }
    }
}
