//! Work that has stopped: a task that was given up, tasks whose blocker was canceled, and a crew with nothing to do.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{
    Name, Role, TaskId,
    escalation::{Action, Choice, EscalationType, Situation},
    pluralize,
    task::{Inquiry, Task, TaskState},
    truncate_to_json_bytes,
};

use super::{Alarm, Review, TASKS_AT_ONCE, named};
use crate::{Tasks, tasks::Entry, views::needs_review};

/// How long nothing must have moved. An agent that could settle it gets longer than the Chief.
const STALLED_AFTER: TimeDelta = TimeDelta::seconds(20);
const AGENTS_TURN: TimeDelta = TimeDelta::minutes(10);
const ATTEMPTS_QUOTED: usize = 4;

fn cancel<'a>(tasks: impl IntoIterator<Item = &'a TaskId>) -> Choice {
    Choice::new("cancel", "Do without it", "What waits for it goes too")
        .with_actions(tasks.into_iter().map(|id| Action::Cancel { task_id: id.clone() }))
}

fn leave() -> Choice {
    Choice::new("leave", "Leave it as it is", "`crewbus status` goes on listing it")
}

/// How each of the last attempts ended: the first line, and the last, which is where a check says what is wrong.
fn tried(task: &Task) -> Option<String> {
    let attempts = task.history[task.history.len().saturating_sub(ATTEMPTS_QUOTED)..].iter().map(|attempt| {
        let mut lines = attempt.output.lines().filter(|line| !line.trim().is_empty());
        let said: Vec<_> = [lines.next(), lines.next_back()]
            .into_iter()
            .flatten()
            .map(|line| truncate_to_json_bytes(line, 300))
            .collect();
        format!("{}, {}: {}", attempt.agent, attempt.outcome, said.join(" … "))
    });
    Some(attempts.collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty())
}

impl Tasks {
    pub(super) fn holds_up(&self, entries: &[&Entry]) -> String {
        match self.downstream(entries.iter().map(|entry| &entry.task.id)) - entries.len() {
            0 => "Nothing else waits for it.".to_owned(),
            n => format!("It holds up {}.", pluralize(n, "other task")),
        }
    }
}

impl Review<'_, '_, '_> {
    /// An agent that is running, could take the task, and has not tried it.
    fn fresh_hands(&self, entry: &Entry) -> Option<Name> {
        let (crew, task) = (self.cx.crew, &entry.task);
        let is_fit = |name: &&Name| {
            crew.has_role(name, Role::Agent)
                && crew.current_run(name).is_some()
                && !crew.is_barred_from_new_work(name)
                && crew.has_capabilities(name, &task.needs)
        };
        let is_fresh = |name: &&Name| {
            !entry.authors.contains_key(*name) && task.to.as_ref() != Some(name) && !task.chain.contains(name)
        };
        crew.agent_names().filter(is_fit).find(is_fresh).cloned()
    }

    pub(super) fn given_up(&mut self) {
        let tasks = self.tasks;
        for entry @ Entry { task, since, .. } in
            tasks.in_state(TaskState::Failed).chain(tasks.in_state(TaskState::Abandoned))
        {
            let (topic, task_id) = (format!("{} {} {since}", task.state, task.id), task.id.clone());
            if !self.is_new(&topic, TimeDelta::zero()) {
                continue;
            }
            let (kind, what) = match task.state {
                TaskState::Abandoned => (EscalationType::TimelineImpact, "ran out of time with no result".to_owned()),
                _ => (EscalationType::RepeatedFailure, entry.how_it_failed()),
            };
            let retry = Action::Retry { task_id: task_id.clone() };
            let mut options = vec![
                Choice::new("retry", "Start it afresh; a note goes into its brief", "It may end the same way")
                    .with_actions([retry.clone()]),
            ];
            let other = self.fresh_hands(entry);
            if other.is_some() || task.to.is_some() {
                let description = format!("Give it to {}", other.as_ref().map_or("anyone", Name::as_str));
                let actions = [Action::Reassign { task_id: task_id.clone(), to: other }, retry];
                options.push(Choice::new("reassign", description, "They start from its commits").with_actions(actions));
            }
            options.extend([cancel([&task_id]), leave()]);
            let (summary, impact) = (format!("{} {what}.", named(task)), tasks.holds_up(&[entry]));
            let situation = Situation { summary, impact, what_has_been_tried: tried(task), ..Situation::default() };
            let recommendation = "retry, with a note on what to do differently".to_owned();
            self.raise(topic, Alarm { kind, situation, options, recommendation, affects: vec![task_id] });
        }
    }

    /// An agent is asked by mail about its own.
    pub(super) fn stranded(&mut self) {
        let (tasks, mut groups) = (self.tasks, BTreeMap::<_, Vec<_>>::new());
        for entry in tasks.index.stranded.iter().map(|id| &tasks.live[id]) {
            if entry.task.state.is_open() && self.cx.crew.has_role(&entry.task.delegator, Role::Chief) {
                groups.entry(entry.stranded_by.first()).or_default().push(entry);
            }
        }
        for (blocker, mut entries) in groups.into_iter().filter_map(|(blocker, entries)| Some((blocker?, entries))) {
            entries.truncate(TASKS_AT_ONCE);
            let topic = format!("stranded {blocker} {}", entries[0].task.id);
            if self.is_new(&topic, TimeDelta::zero()) {
                let affects: Vec<_> = entries.iter().map(|entry| entry.task.id.clone()).collect();
                let more = if entries.len() > 1 { format!(" and {} more", entries.len() - 1) } else { String::new() };
                let summary = format!("{blocker} was canceled, and {}{more} waited for it.", named(&entries[0].task));
                let situation = Situation { summary, impact: tasks.holds_up(&entries), ..Situation::default() };
                let retries = affects.iter().map(|id| Action::Retry { task_id: id.clone() });
                let go_on = Choice::new("proceed", format!("Go on without {blocker}"), "Its result will be missing")
                    .with_actions(retries);
                let (options, recommendation) =
                    (vec![go_on, cancel(&affects)], format!("proceed, if the work can do without {blocker}"));
                self.raise(
                    topic,
                    Alarm { kind: EscalationType::ScopeChange, situation, options, recommendation, affects },
                );
            }
        }
    }

    /// What stops a task that has no item of its own, and what would start it.
    fn root_cause(&self, entry: &Entry) -> Option<(String, Vec<Choice>)> {
        let (task, crew, task_id) = (&entry.task, self.cx.crew, entry.task.id.clone());
        let start = |label, description| {
            vec![
                Choice::new(label, description, "The work goes on")
                    .with_actions([Action::Retry { task_id: task.id.clone() }]),
            ]
        };
        let reassign = Choice::new("reassign", "Let any agent take it", "It may be done less well");
        let reassign = vec![reassign.with_actions([Action::Reassign { task_id: task_id.clone(), to: None }])];
        Some(match (task.state, needs_review(entry).zip(task.fence)) {
            _ if task.submission.as_ref().is_some_and(|submission| submission.for_chief) => return None,
            (_, Some((why, fence))) => {
                let verdict = |passed| [Action::Verify { task_id: task_id.clone(), fence, passed }];
                let summary = task.submission.as_ref().and_then(|submission| submission.summary.as_deref());
                let says = summary
                    .map(|summary| format!(" Its author says: {}", truncate_to_json_bytes(summary, 1_000)))
                    .unwrap_or_default();
                (
                    format!("It waits for a verdict, because {}.{says}", truncate_to_json_bytes(why, 1_000)),
                    vec![
                        Choice::new(
                            "accept",
                            format!("Pass it; `crewbus task show {task_id}` has the result"),
                            "Nothing else has checked it",
                        )
                        .with_actions(verdict(true)),
                        Choice::new("reject", "Send it back; a note says why", "It uses an attempt")
                            .with_actions(verdict(false)),
                    ],
                )
            }
            (TaskState::Ready, _) => match &task.to {
                Some(to) if self.tasks.is_benched(to) => return None,
                Some(to) if crew.is_paused(to) => (format!("It is for {to}, who is paused."), reassign),
                _ if self.tasks.has_taker(&entry.lane()?, crew) => return None,
                _ => (format!("No agent can do all of: {}.", entry.needs()), reassign),
            },
            _ if !entry.stranded_by.is_empty() && !crew.has_role(&task.delegator, Role::Chief) => (
                format!("What it waited for was canceled, and {} has not said what to do.", task.delegator),
                start("proceed", "Go on without that"),
            ),
            _ if task.open_inquiry().is_some() => {
                let Inquiry { asked_by, question, .. } = task.open_inquiry()?;
                let cause = format!("{asked_by} asks {}: {question}", task.delegator);
                (cause, start("answer", "Go on, with your note as the answer"))
            }
            _ if task.deferred && self.tasks.index.dependents.contains_key(&task.id) => {
                ("It was set aside.".to_owned(), start("start", "Start it now"))
            }
            _ => return None,
        })
    }

    /// Nothing is moving or could, and some of that is down to something which the Chief has not been asked about.
    pub(super) fn stalled(&mut self) {
        let tasks = self.tasks;
        if !tasks.is_at_a_standstill(self.cx.crew) {
            return;
        }
        let open = tasks.live.values().filter(|entry| entry.task.state.is_open());
        let roots = open.filter(|Entry { task, stranded_by, .. }| {
            task.state != TaskState::Blocked
                || task.deferred
                || !stranded_by.is_empty()
                || task.open_inquiry().is_some()
        });
        let mut roots: Vec<_> = roots.collect();
        roots.sort_by_key(|entry| entry.urgency());
        let Some((entry, (cause, mut options))) =
            roots.into_iter().find_map(|entry| Some((entry, self.root_cause(entry)?)))
        else {
            return;
        };
        let (task, topic) = (&entry.task, format!("stalled {} {}", entry.task.id, entry.since));
        let is_an_agents = !self.cx.crew.has_role(&task.delegator, Role::Chief) && task.state != TaskState::Ready;
        if self.is_new(&topic, if is_an_agents { AGENTS_TURN } else { STALLED_AFTER }) {
            let summary = format!("Nothing can move. {} comes first.", named(task));
            let situation = Situation {
                summary,
                impact: tasks.holds_up(&[entry]),
                root_cause: Some(cause),
                ..Situation::default()
            };
            let recommendation = format!("look at it with `crewbus task show {}`", task.id);
            options.extend([cancel([&task.id]), leave()]);
            let (kind, affects) = (EscalationType::PrioritizationDecision, vec![task.id.clone()]);
            self.raise(topic, Alarm { kind, situation, options, recommendation, affects });
        }
    }
}
