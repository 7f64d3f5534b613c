//! What a command is told about its task.

use std::fmt::Write;

use crewbus_protocol::task::{Commit, Task};

use super::trial::check_command;
use crate::{output::joined, project::config::Config};

/// How many earlier attempts are quoted.
const ATTEMPTS_QUOTED: usize = 3;

/// What earlier attempts left behind.
#[derive(Default)]
pub struct Inheritance {
    /// Their commits are in the worktree.
    pub merged: bool,
    /// Their commits could not be merged with the integration head.
    pub conflicting: Option<Commit>,
    /// The ref of their uncommitted changes.
    pub leftovers: Option<String>,
}

/// Indented, so that nothing in it reads as a part of the brief.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

pub fn write(task: &Task, config: &Config, inheritance: &Inheritance) -> String {
    let mut brief = format!("# Task {}: {}\n", task.id, task.title);
    let mut section = |heading: &str, text: &str| {
        if !text.trim().is_empty() {
            _ = write!(brief, "\n## {heading}\n\n{}\n", text.trim_end());
        }
    };
    section("Context", task.context.as_deref().unwrap_or_default());
    section("Done when", task.criteria.as_deref().unwrap_or_default());
    if !task.files.is_empty() {
        section(
            "Files",
            &format!("These are leased to you: {}\nOthers may be working on the rest.", joined(&task.files)),
        );
    }
    if let Ok(check) = check_command(task, config) {
        section("Check", &format!("Your work is merged and accepted only if this passes:\n\n{}", quoted(check)));
    }
    let decisions = task.decisions.iter().map(|answer| {
        let note = answer.note.as_ref().map(|note| format!("\nNote: {note}")).unwrap_or_default();
        format!("Question: {}\nDecision: {} ({}){note}\n\n", answer.question, answer.label, answer.description)
    });
    section("What the Chief decided", &decisions.collect::<String>());

    let recent = &task.history[task.history.len().saturating_sub(ATTEMPTS_QUOTED)..];
    let mut earlier: String = recent
        .iter()
        .map(|attempt| format!("By {}, {}:\n\n{}\n", attempt.agent, attempt.outcome, quoted(&attempt.output)))
        .collect();
    if inheritance.merged {
        earlier.push_str("Their commits are already in this worktree. Build on them, or correct them.\n");
    }
    if let Some(commit) = &inheritance.conflicting {
        _ = writeln!(
            earlier,
            "Their commits conflict with work merged since, so they are not in this worktree. See `git show {commit}`."
        );
    }
    if let Some(leftovers) = &inheritance.leftovers {
        _ = writeln!(earlier, "What they left uncommitted is not in this worktree. See `git show {leftovers}`.");
    }
    section("Earlier attempts", &earlier);
    section(
        "How to finish",
        &format!(
            "Work in the current directory. Exit 0 when you are done, and your changes are committed and checked.\nIf \
             only the person in charge can settle something, ask and stop. The task comes back with the answer:\n\n    \
             crewbus escalate --task {} --summary QUESTION --impact TEXT --option 'LABEL: what it means' --option \
             'LABEL: …'",
            shlex::try_quote(task.id.as_str()).unwrap_or_default()
        ),
    );
    brief
}
