//! The alarms for what has happened to a stack's branches behind the crew's back, where only the Chief knows what was
//! meant.

use crewbus_protocol::{
    StackId, TaskId,
    delegation::{StackAnswer, StackProblem},
    escalation::{Action, Choice, EscalationType, Situation},
    fingerprint, pluralize,
    task::{Commit, ShippingState, Task},
};

use super::{Alarm, Scan};
use crate::{stack::list_tasks, state::Stack};

/// How many lost tasks are looked up for their titles. The question names fewer than this.
const MAX_LOOKED_UP_TASKS: usize = 5;

impl Scan<'_, '_> {
    pub(super) fn find_stack_questions(&mut self) {
        for (id, stack) in self.tasks.all_stacks() {
            self.find_missing_base(&id, stack);
            self.find_doubtful_landing(&id, stack);
            self.find_lost_tasks(&id, stack);
            for commit in &stack.stray_commits {
                let topic = format!("stray {commit}");
                if self.note_problem(&topic) {
                    self.raise_about_stack(topic, &id, stray_commit_alarm(&id, commit));
                }
            }
        }
    }

    fn raise_about_stack(&mut self, topic: String, id: &StackId, alarm: Alarm) {
        self.raise_with_target(topic, alarm, Some(self.tasks.target_of_stack(id)));
    }

    fn find_missing_base(&mut self, id: &StackId, stack: &Stack) {
        let Some(StackProblem::BaseMissing { replacement }) = &stack.problem else { return };
        let topic = format!("missing {:x}", fingerprint(format!("{} {}", id.repository, id.base)));
        if !self.note_problem(&topic) {
            return;
        }

        let done = pluralize(stack.tasks.iter().filter(|task| !task.is(ShippingState::TakenOut)).count(), "done task");
        let unfinished = pluralize(self.tasks.unfinished_for_stack(id).count(), "unfinished task");
        let mut options = Vec::new();
        if let Some(to) = replacement {
            let move_work = Choice::new("move", format!("Do the work for {to} instead"), "It is checked again there");
            options.push(settled_by(move_work, id, StackAnswer::Move { to: to.clone() }));
        }
        options.push(settled_by(
            Choice::new("drop", "Do without the work", "Nothing of it ships"),
            id,
            StackAnswer::Drop,
        ));
        options.push(Choice::new("wait", "Leave it as it is", "It goes on when the branch is there again"));

        let summary = format!("The branch {} is gone.", id.base);
        let impact = format!("It has {done} and {unfinished}, and none can move.");
        self.raise_about_stack(topic, id, alarm(summary, impact, options, "move it only if it belongs on that branch"));
    }

    fn find_doubtful_landing(&mut self, id: &StackId, stack: &Stack) {
        let now = self.now();
        let due_times = stack.tasks.iter().filter_map(|stacked| stacked.landing_due_at());
        if let Some(next_due_at) = due_times.filter(|due_at| *due_at > now).min() {
            self.scan_again_by(next_due_at);
        }
        let tasks: Vec<&Task> = stack.tasks_in_question(now).map(|stacked| &*stacked.task).collect();
        let is_overdue = stack.doubtful.is_empty();
        let topic = topic_about(if is_overdue { "overdue" } else { "doubtful" }, tasks.iter().map(|task| &task.id));
        if tasks.is_empty() || !self.note_problem(&topic) {
            return;
        }

        let base = &id.base;
        let landed = Choice::new("landed", format!("Yes, {base} has what it should"), "It is never offered again");
        let not_landed = Choice::new(
            "again",
            "No, and what was handed over is out of date",
            "It is redone if need be, and offered again",
        );
        let mut options =
            vec![settled_by(landed, id, StackAnswer::Landed), settled_by(not_landed, id, StackAnswer::NotLanded)];
        let impact = if is_overdue {
            options.push(Choice::new("wait", "Not yet", "The crew goes on building on it"));
            format!("Your ship command ran on it a week ago, and it has not been seen on {base}.")
        } else {
            format!(
                "Your ship command has run on it, and {base} has since changed the same lines. The crew cannot follow {base} \
                 until you say."
            )
        };
        let summary = format!("Has this work landed on {base}: {}?", list_tasks(&tasks));
        self.raise_about_stack(topic, id, alarm(summary, impact, options, "landed, if it was merged after a review"));
    }

    fn find_lost_tasks(&mut self, id: &StackId, stack: &Stack) {
        let topic = topic_about("lost", &stack.lost);
        if stack.lost.is_empty() || !self.note_problem(&topic) {
            return;
        }

        // A task that cannot be read is only left out of the wording.
        let first_ids = stack.lost.iter().take(MAX_LOOKED_UP_TASKS);
        let first: Vec<Task> =
            first_ids.filter_map(|task_id| self.tasks.find_task(task_id, &self.cx.archive).ok()).collect();
        let summary = format!("{} no longer has {} that had shipped.", id.base, pluralize(stack.lost.len(), "task"));
        let impact = format!("That includes {}.", list_tasks(&Vec::from_iter(&first)));
        let restore =
            Choice::new("restore", "Put the work back on the crew's branch", "It is checked and offered again");
        let forget = Choice::new("forget", "Leave it out", "It counts as reverted");
        let options = vec![settled_by(restore, id, StackAnswer::Restore), settled_by(forget, id, StackAnswer::Forget)];
        self.raise_about_stack(topic, id, alarm(summary, impact, options, "forget it, if you removed it on purpose"));
    }
}

fn stray_commit_alarm(id: &StackId, commit: &Commit) -> Alarm {
    let short = commit.short();
    let add = Choice::new("add", "Make it a task", "It is checked, and offered with the rest");
    let options = vec![
        settled_by(add, id, StackAnswer::Adopt { commit: commit.clone() }),
        Choice::new("leave", "Leave it where it is kept", "It does not ship"),
    ];
    let summary = format!("Someone has committed {short} on the crew's branch for {}.", id.base);
    let impact =
        format!("That branch holds only checked tasks, so the commit is kept on the branch crew/kept/{short}.");
    alarm(summary, impact, options, &format!("read it with `git log -p crew/kept/{short}`"))
}

fn alarm(summary: String, impact: String, options: Vec<Choice>, recommendation: &str) -> Alarm {
    Alarm {
        kind: EscalationType::ScopeChange,
        situation: Situation { summary, impact, ..Situation::default() },
        options,
        recommendation: recommendation.to_owned(),
        affects: Vec::new(),
    }
}

fn settled_by(option: Choice, id: &StackId, answer: StackAnswer) -> Choice {
    option.with_actions([Action::Settle { stack: id.clone(), answer }])
}

/// A topic that changes with the list of tasks, so that an answer never covers a task that its question did not.
fn topic_about<'a>(kind: &str, ids: impl IntoIterator<Item = &'a TaskId>) -> String {
    let ids: Vec<&str> = ids.into_iter().map(TaskId::as_str).collect();
    format!("{kind} {:x}", fingerprint(ids.join("\n")))
}
