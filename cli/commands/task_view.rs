//! Tasks, for a person to read.

use crewbus_protocol::task::{Task, TaskState};

use crate::output::{BAD, BOLD, DIM, GOOD, WARN, ago, block, joined, line, optional, paint, table};

fn state(task: &Task) -> String {
    let style = match task.state {
        TaskState::Done => GOOD,
        TaskState::Failed | TaskState::Abandoned => BAD,
        TaskState::Blocked | TaskState::Canceled => WARN,
        _ => BOLD,
    };
    let approved = task.submission.as_ref().is_some_and(|submission| submission.approved_by.is_some());
    paint(style, task.state) + if approved { " (approved; `crewbus judge` merges it)" } else { "" }
}

pub fn headline(task: &Task) -> String {
    format!("{} is {}: {}", paint(BOLD, line(&task.id)), state(task), line(&task.title))
}

pub fn list(tasks: &[Task]) -> String {
    if tasks.is_empty() {
        return "No tasks. `crewbus task add TITLE` adds one.".to_owned();
    }
    let rows = tasks.iter().map(|task| {
        let agent = task.holder.as_ref().or(task
            .history
            .last()
            .map(|attempt| &attempt.agent)
            .filter(|_| task.state == TaskState::Done));
        [
            task.id.to_string(),
            task.state.to_string(),
            task.priority.to_string(),
            optional(agent.or(task.to.as_ref())),
            task.title.clone(),
        ]
    });
    table(["ID", "STATE", "PRIORITY", "AGENT", "TITLE"], rows)
}

pub fn full(task: &Task) -> String {
    let submission = task.submission.as_ref();
    let fields = [
        (
            "holder",
            optional(task.holder.as_ref().zip(task.fence).map(|(holder, fence)| format!("{holder} (fence {fence})"))),
        ),
        ("progress", optional(task.progress.as_ref())),
        ("commit", optional(submission.and_then(|submission| submission.commit.as_ref()))),
        ("summary", optional(submission.and_then(|submission| submission.summary.as_ref()))),
        ("review", optional(submission.and_then(|submission| submission.needs_review.as_ref()))),
        ("priority", task.priority.to_string()),
        ("added", format!("{} by {}", ago(task.created_at), task.delegator)),
        ("for", optional(task.to.as_ref())),
        ("part of", joined(&task.parents)),
        ("waits for", joined(&task.waits_for)),
        ("files", joined(&task.files)),
        ("check", optional(task.check.as_ref().or(task.check_command.as_ref()))),
        ("deadline", optional(task.deadline)),
    ];
    let mut lines = vec![headline(task)];
    lines.extend(
        fields
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("  {} {value}", paint(DIM, format!("{name:9}")))),
    );
    let mut section = |heading: String, text: &str| {
        lines.push(format!("\n{}\n{}", paint(BOLD, line(heading)), block(text, 2)).trim_end().to_owned())
    };
    task.context.iter().for_each(|text| section("Context".to_owned(), text));
    task.criteria.iter().for_each(|text| section("Done when".to_owned(), text));
    for answer in &task.decisions {
        section(
            format!("The Chief chose {}", answer.label),
            &format!("{}\n{}", answer.question, answer.note.as_deref().unwrap_or_default()),
        );
    }
    for (attempt, n) in task.history.iter().zip(1..) {
        let by = attempt.verified_by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        let commit = attempt.commit.as_ref().map(|commit| format!(" ({})", commit.short())).unwrap_or_default();
        section(
            format!("{n}. {}'s attempt{commit}: {}{by}, {}", attempt.agent, attempt.outcome, ago(attempt.ended_at)),
            &attempt.output,
        );
    }
    lines.join("\n")
}
