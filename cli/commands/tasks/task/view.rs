//! Formats tasks for a person to read.

use std::time::Duration;

use chrono::Local;
use crewbus_protocol::{
    Name, Timestamp,
    delegation::{Overlap, StackSummary},
    format_duration,
    review::NoteKind,
    task::{Attempt, BeforeAndAfter, ShippingState, Task, TaskState},
};
use crewbus_views::{
    target::target_of,
    test_evidence,
    text::{ago, joined},
};

use crate::output::{BAD, BOLD, DIM, GOOD, WARN, block, grid, optional, paint, sanitize_line};

/// The task's id, state and title, and then a line for each task that cannot run at the same time.
pub fn headline(task: &Task, overlaps: &[Overlap]) -> String {
    let id = paint(BOLD, sanitize_line(&task.id));
    let mut text = format!("{id} is {}: {}", describe_state(task), sanitize_line(&task.title));
    for Overlap { task_id, resource } in overlaps {
        let warning = sanitize_line(format!("{task_id} names {resource} too, so they take turns"));
        text += &format!("\n  {}", paint(WARN, warning));
    }
    text
}

fn describe_state(task: &Task) -> String {
    let style = match task.state {
        TaskState::Done => GOOD,
        TaskState::Failed | TaskState::Abandoned => BAD,
        TaskState::Blocked | TaskState::Canceled => WARN,
        _ => BOLD,
    };
    let mut text = paint(style, task.state);
    if task.submission.as_ref().is_some_and(|submission| submission.approved_by.is_some()) {
        text += " (approved; a judge checks and merges it)";
    }
    text
}

/// A table of tasks. If all are for one branch, a line names that, and otherwise a column does.
pub fn list(tasks: &[Task], stacks: &[StackSummary]) -> String {
    if tasks.is_empty() {
        return "No tasks. `crewbus task add TITLE` adds one.".to_owned();
    }
    let targets: Vec<String> = tasks.iter().map(|task| optional(target_of(task, stacks))).collect();
    let has_one_target = targets.iter().all(|target| *target == targets[0]);

    let mut header = ["ID", "STATE", "PRIORITY", "AGENT"].map(str::to_owned).to_vec();
    header.extend((!has_one_target).then(|| "BRANCH".to_owned()));
    header.push("TITLE".to_owned());
    let rows = tasks.iter().zip(&targets).map(|(task, target)| {
        let mut row = vec![task.id.to_string(), brief_state(task), task.priority.to_string(), optional(agent_of(task))];
        row.extend((!has_one_target).then(|| target.clone()));
        row.push(task.title.clone());
        row
    });

    let mut text = grid(header, rows);
    if has_one_target && !targets[0].is_empty() {
        text += &format!("\n{}", paint(DIM, format!("For {}.", targets[0])));
    }
    text
}

/// The state, and how far a done task has come if it is no longer simply waiting to ship.
fn brief_state(task: &Task) -> String {
    match task.shipping {
        None | Some(ShippingState::Unshipped) => task.state.to_string(),
        Some(shipping) => format!("{}, {}", task.state, describe_shipping(shipping)),
    }
}

fn describe_shipping(shipping: ShippingState) -> &'static str {
    match shipping {
        ShippingState::Unshipped => "not shipped yet",
        ShippingState::HandedOver => "handed over",
        ShippingState::Shipped => "shipped",
        ShippingState::Rework => "sent back for a rework",
        ShippingState::TakenOut => "taken out",
    }
}

/// The agent that holds the task, or else the one that finished it, or else the one that it is for.
fn agent_of(task: &Task) -> Option<&Name> {
    let finisher = match task.history.last() {
        Some(attempt) if task.state == TaskState::Done => Some(&attempt.agent),
        _ => None,
    };
    task.holder.as_ref().or(finisher).or(task.to.as_ref())
}

/// Everything about a task: its headline, a line for each short field, and a section for each longer text.
pub fn details(task: &Task, overlaps: &[Overlap]) -> String {
    let mut lines = vec![headline(task, overlaps)];
    lines.extend(field_lines(task));
    lines.extend(sections(task));
    lines.join("\n")
}

fn field_lines(task: &Task) -> Vec<String> {
    let submission = task.submission.as_ref();
    let holder = task.holder.as_ref().zip(task.fence).map(|(holder, fence)| format!("{holder} (fence {fence})"));
    // A chain of two is only the delegator and the agent, which other lines show.
    let chain = if task.chain.len() > 2 { joined(&task.chain).replace(", ", " → ") } else { String::new() };
    let fields = [
        ("holder", optional(holder)),
        ("given", optional(task.profile.as_ref())),
        ("progress", optional(task.progress.as_ref())),
        ("commit", optional(submission.and_then(|submission| submission.commit.as_ref()))),
        ("merged", optional(task.merged.as_ref().map(|merge| merge.commit.short()))),
        ("branch", optional(task.target())),
        ("shipping", optional(task.shipping.map(describe_shipping))),
        ("undone by", optional(task.reverted_by.as_ref().filter(|id| **id != task.id))),
        ("review", optional(submission.and_then(|submission| submission.needs_review.as_ref()?.lines().next()))),
        ("priority", task.priority.to_string()),
        ("added", format!("{} by {}", ago(task.created_at), task.delegator)),
        ("for", optional(task.to.as_ref())),
        ("needs", joined(&task.needs)),
        ("scope", optional(task.scope.as_ref())),
        ("stopped", optional(task.over_budget.as_ref())),
        ("chain", chain),
        ("began as", optional(task.origin.as_ref().map(|origin| format!("{}: {}", origin.task_id, origin.title)))),
        ("assumes", joined(&task.assumes)),
        ("held by", joined(&task.held_by)),
        ("part of", joined(&task.parents)),
        ("waits for", joined(&task.waits_for)),
        ("files", joined(&task.files)),
        ("check", optional(task.check.as_ref().or(task.check_command.as_ref()))),
        ("tests", optional(task.changes_tests.then_some("it may change existing ones"))),
        ("estimate", optional(task.estimate_ms.map(Duration::from_millis).map(format_duration))),
        ("due", optional(task.due.map(local_time))),
        ("deadline", optional(task.deadline.map(local_time))),
    ];

    let mut lines = Vec::new();
    for (label, value) in fields {
        if !value.is_empty() {
            lines.push(format!("  {} {value}", paint(DIM, format!("{label:9}"))));
        }
    }
    lines
}

fn local_time(time: Timestamp) -> String {
    time.with_timezone(&Local).format("%F %R").to_string()
}

fn sections(task: &Task) -> Vec<String> {
    let mut sections = Vec::new();
    if let Some(context) = &task.context {
        sections.push(section("Context", context));
    }
    if let Some(criteria) = &task.criteria {
        sections.push(section("Done when", criteria));
    }
    if let Some(evidence) = task.submission.as_ref().and_then(|submission| submission.evidence.as_ref()) {
        sections.push(section("Evidence", &describe_evidence(evidence)));
    }
    let submission = task.submission.as_ref();
    if let Some((_, details)) = submission.and_then(|submission| submission.needs_review.as_ref()?.split_once('\n')) {
        sections.push(section("Why it is held", details));
    }
    // The same words may be shown below, as the result or as a question.
    let summary = task.summary.as_ref().or(submission.and_then(|submission| submission.summary.as_ref()));
    let last_question = task.inquiries.last().map(|inquiry| &inquiry.question);
    if let Some(summary) = summary.filter(|summary| ![task.result.as_ref(), last_question].contains(&Some(summary))) {
        sections.push(section("Summary", summary));
    }
    if let Some(result) = &task.result {
        sections.push(section("Result", result));
    }
    if let Some(lines) = task.tests.as_ref().map(test_evidence::describe).filter(|lines| !lines.is_empty()) {
        sections.push(section("Tests", &lines.join("\n")));
    }

    for inquiry in &task.inquiries {
        sections.push(section(&format!("{} asked", inquiry.asked_by), &inquiry.question));
        if let Some(answered_by) = &inquiry.answered_by
            && let Some(answer) = &inquiry.answer
        {
            sections.push(section(&format!("{answered_by} replied"), answer));
        }
    }
    for decision in &task.decisions {
        let text = format!("{}\n{}", decision.question, decision.note.as_deref().unwrap_or_default());
        sections.push(section(&format!("The Chief chose {}", decision.label), &text));
    }
    for note in task.notes.iter().filter(|note| !note.text.is_empty()) {
        let what = match note.kind {
            NoteKind::Message => "told its agent",
            NoteKind::Approval => "approved it",
            NoteKind::Stop => "stopped it",
            NoteKind::Cancel => "canceled it",
        };
        sections.push(section(&format!("{} {what}", note.by), &note.text));
    }
    for rework in &task.reworks {
        let comments =
            rework.comments.iter().map(|comment| format!("{}:{}: {}", comment.path, comment.line, comment.text));
        let lines: Vec<String> = rework.note.iter().cloned().chain(comments).collect();
        sections.push(section("The Chief asked for a rework", &lines.join("\n")));
    }
    for (number, attempt) in (1..).zip(&task.history) {
        sections.push(attempt_section(number, attempt));
    }
    sections
}

fn attempt_section(number: usize, attempt: &Attempt) -> String {
    let mut heading = format!("{number}. {}'s attempt", attempt.agent);
    if let Some(commit) = &attempt.commit {
        heading += &format!(" ({})", commit.short());
    }
    heading += &format!(": {}", attempt.outcome);
    if let Some(verifier) = &attempt.verified_by {
        heading += &format!(" by {verifier}");
    }
    heading += &format!(", {}", ago(attempt.ended_at));

    let mut lines = Vec::from_iter(attempt.profile.as_ref().map(|profile| format!("It was given {profile}.")));
    lines.push(attempt.output.clone());
    lines.extend(attempt.evidence.as_ref().map(describe_evidence));
    section(&heading, &lines.join("\n"))
}

fn describe_evidence(evidence: &BeforeAndAfter) -> String {
    format!("Before: {}\nAfter: {}", evidence.before, evidence.after)
}

/// An empty line, a heading, and the indented text.
fn section(heading: &str, text: &str) -> String {
    let section = format!("\n{}\n{}", paint(BOLD, sanitize_line(heading)), block(text, 2));
    section.trim_end().to_owned()
}
