//! The alarm for a task that has failed or was abandoned.

use crewbus_protocol::{
    Name, Role,
    escalation::{Action, Choice, EscalationType, Situation},
    task::{Attempt, Task, TaskState},
    truncate_to_json_bytes,
};
use crewbus_replica::Crew;

use super::{
    Alarm, Scan,
    wording::{cancel_option, describe_impact, id_and_title, leave_option},
};
use crate::state::{Entry, Tasks};

const MAX_ATTEMPTS_QUOTED: usize = 4;
const MAX_QUOTED_LINE_BYTES: usize = 300;

impl Scan<'_, '_> {
    pub(super) fn find_failed_tasks(&mut self) {
        let tasks = self.tasks;
        for entry in tasks.failed_or_abandoned() {
            let topic = format!("{} {} {}", entry.task.state, entry.task.id, entry.state_version);
            if self.note_problem(&topic) {
                self.raise(topic, failed_task_alarm(tasks, entry, self.cx.crew));
            }
        }
    }
}

fn failed_task_alarm(tasks: &Tasks, entry: &Entry, crew: &Crew) -> Alarm {
    let task = &entry.task;
    let kind;
    let summary;
    if task.state == TaskState::Abandoned {
        kind = EscalationType::TimelineImpact;
        summary = format!("{} ran out of time with no result.", id_and_title(task));
    } else {
        kind = EscalationType::RepeatedFailure;
        summary = format!("{} {}.", id_and_title(task), entry.describe_failure());
    }

    let situation = Situation {
        summary,
        impact: describe_impact(tasks, &[entry]),
        what_has_been_tried: describe_attempts(task),
        ..Situation::default()
    };
    Alarm {
        kind,
        situation,
        options: options(entry, crew),
        recommendation: "retry, with a note on what to do differently".to_owned(),
        affects: vec![task.id.clone()],
    }
}

fn options(entry: &Entry, crew: &Crew) -> Vec<Choice> {
    let task = &entry.task;
    let retry = Action::Retry { task_id: task.id.clone() };
    let retry_option = Choice::new("retry", "Start it afresh; a note goes into its brief", "It may end the same way");
    let mut options = vec![retry_option.with_actions([retry.clone()])];

    let other_agent = find_untried_agent(entry, crew);
    if other_agent.is_some() || task.to.is_some() {
        let description = format!("Give it to {}", other_agent.map_or("anyone", Name::as_str));
        let reassign = Action::Reassign { task_id: task.id.clone(), to: other_agent.cloned() };
        let reassign_option = Choice::new("reassign", description, "They start from its commits");
        options.push(reassign_option.with_actions([reassign, retry]));
    }

    options.push(cancel_option([&task.id]));
    options.push(leave_option());
    options
}

/// An agent that is running, could take the task, and has had nothing to do with it yet.
fn find_untried_agent<'a>(entry: &Entry, crew: &'a Crew) -> Option<&'a Name> {
    let task = &entry.task;
    let is_able = |name: &Name| {
        crew.has_role(name, Role::Agent)
            && crew.current_run(name).is_some()
            && !crew.is_barred_from_new_work(name)
            && crew.has_capabilities(name, &task.needs)
    };
    let is_involved =
        |name: &Name| entry.authors.contains_key(name) || task.to.as_ref() == Some(name) || task.chain.contains(name);
    crew.agent_names().find(|name| is_able(name) && !is_involved(name))
}

/// One line for each of the last attempts, if there were any.
fn describe_attempts(task: &Task) -> Option<String> {
    if task.history.is_empty() {
        return None;
    }
    let first_quoted = task.history.len().saturating_sub(MAX_ATTEMPTS_QUOTED);
    let lines: Vec<String> = task.history[first_quoted..].iter().map(describe_attempt).collect();
    Some(lines.join("\n"))
}

/// Quotes the first line of the attempt's output, and the last, which is where a check says what is wrong.
fn describe_attempt(attempt: &Attempt) -> String {
    let mut lines = attempt.output.lines().filter(|line| !line.trim().is_empty());
    let mut quote = truncate_to_json_bytes(lines.next().unwrap_or_default(), MAX_QUOTED_LINE_BYTES);
    if let Some(last_line) = lines.next_back() {
        quote.push_str(" … ");
        quote.push_str(&truncate_to_json_bytes(last_line, MAX_QUOTED_LINE_BYTES));
    }
    format!("{}, {}: {quote}", attempt.agent, attempt.outcome)
}
