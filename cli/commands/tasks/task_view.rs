//! Tasks, for a person to read.

use std::time::Duration;

use crewbus_protocol::{
    delegation::Overlap,
    format_duration,
    task::{BeforeAndAfter, Task, TaskState},
};
use crewbus_views::text::{ago, joined};

use crate::output::{BAD, BOLD, DIM, GOOD, WARN, block, optional, paint, sanitize_line, table};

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
    format!("{} is {}: {}", paint(BOLD, sanitize_line(&task.id)), state(task), sanitize_line(&task.title))
}

/// A line for each task that cannot run beside this one.
pub fn collisions(overlaps: &[Overlap]) -> String {
    let said = |Overlap { task_id, resource }: &Overlap| format!("{task_id} names {resource} too, so they take turns");
    overlaps.iter().map(|overlap| format!("\n  {}", paint(WARN, sanitize_line(said(overlap))))).collect()
}

fn before_and_after(evidence: Option<&BeforeAndAfter>) -> String {
    evidence.map(|both| format!("\nBefore: {}\nAfter: {}", both.before, both.after)).unwrap_or_default()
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

pub fn full(task: &Task, overlaps: &[Overlap]) -> String {
    let submission = task.submission.as_ref();
    let fields = [
        (
            "holder",
            optional(task.holder.as_ref().zip(task.fence).map(|(holder, fence)| format!("{holder} (fence {fence})"))),
        ),
        ("progress", optional(task.progress.as_ref())),
        ("commit", optional(submission.and_then(|submission| submission.commit.as_ref()))),
        ("merged", optional(task.merged.as_ref().map(|merge| merge.commit.short()))),
        ("undone by", optional(task.reverted_by.as_ref())),
        ("summary", optional(submission.and_then(|submission| submission.summary.as_ref()))),
        ("review", optional(submission.and_then(|submission| submission.needs_review.as_ref()))),
        ("priority", task.priority.to_string()),
        ("added", format!("{} by {}", ago(task.created_at), task.delegator)),
        ("for", optional(task.to.as_ref())),
        ("needs", joined(&task.needs)),
        ("scope", optional(task.scope.as_ref())),
        ("stopped", optional(task.over_budget.as_ref())),
        ("chain", if task.chain.len() > 2 { joined(&task.chain).replace(", ", " → ") } else { String::new() }),
        ("began as", optional(task.origin.as_ref().map(|origin| format!("{}: {}", origin.task_id, origin.title)))),
        ("assumes", joined(&task.assumes)),
        ("held by", joined(&task.held_by)),
        ("part of", joined(&task.parents)),
        ("waits for", joined(&task.waits_for)),
        ("files", joined(&task.files)),
        ("check", optional(task.check.as_ref().or(task.check_command.as_ref()))),
        ("estimate", optional(task.estimate_ms.map(|ms| format_duration(Duration::from_millis(ms))))),
        ("due", optional(task.due.map(|due| due.with_timezone(&chrono::Local).format("%F %R")))),
        ("deadline", optional(task.deadline.map(|at| at.with_timezone(&chrono::Local).format("%F %R")))),
    ];
    let mut lines = vec![headline(task) + &collisions(overlaps)];
    lines.extend(
        fields
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("  {} {value}", paint(DIM, format!("{name:9}")))),
    );
    let mut section = |heading: String, text: &str| {
        lines.push(format!("\n{}\n{}", paint(BOLD, sanitize_line(heading)), block(text, 2)).trim_end().to_owned())
    };
    task.context.iter().for_each(|text| section("Context".to_owned(), text));
    task.criteria.iter().for_each(|text| section("Done when".to_owned(), text));
    if let Some(evidence) = submission.and_then(|submission| submission.evidence.as_ref()) {
        section("Evidence".to_owned(), before_and_after(Some(evidence)).trim_start());
    }
    task.result.iter().for_each(|text| section("Result".to_owned(), text));
    for inquiry in &task.inquiries {
        section(format!("{} asked", inquiry.asked_by), &inquiry.question);
        inquiry.answered_by.iter().zip(&inquiry.answer).for_each(|(by, text)| section(format!("{by} replied"), text));
    }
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
            &(attempt.output.clone() + &before_and_after(attempt.evidence.as_ref())),
        );
    }
    lines.join("\n")
}
