//! Writes briefs. A brief is the Markdown text that tells an agent, or a reviewer, about its task.

use std::{borrow::Cow, fmt::Display};

use crewbus_protocol::{
    delegation::Predecessor,
    review::{NoteKind, ReworkRequest},
    role::AgentTask,
    sanitize_line,
    task::Task,
};
use crewbus_repo::{config::Config, git::Change, slot::PreviousWork};

use crate::profile::Profile;

/// How many of the latest earlier attempts a brief quotes.
const MAX_QUOTED_ATTEMPTS: usize = 3;

/// How an agent reaches the bus.
#[derive(Clone, Copy)]
pub enum BusInterface {
    CommandLine,
    /// A harness has our MCP tools, and may not be allowed to run our command line.
    Tools,
}

/// What a reviewer can see of a submission.
#[derive(Clone, Copy, PartialEq)]
pub enum ReviewMaterial {
    Diff,
    DiffAndFiles,
}

/// The main part of an agent's brief. `setup_failure` says how `setup` failed, if the agent is to run all the same.
pub fn for_task(
    task: &Task,
    role: Option<&AgentTask>,
    config: &Config,
    previous: &PreviousWork,
    setup_failure: Option<&str>,
) -> String {
    [
        format!("# Task {}: {}\n", task.id, task.title),
        section("Your role", &role.map(describe_role).unwrap_or_default()),
        section("Who asks", &describe_delegator(task)),
        section("Where it comes from", &describe_origin(task)),
        section("Context", task.context.as_deref().unwrap_or_default()),
        section("Done when", task.criteria.as_deref().unwrap_or_default()),
        section("Files", &describe_files(task)),
        section("Setup has failed here", &setup_failure.map(indent).unwrap_or_default()),
        check_section(task, role, config),
        section("Assumptions", &describe_assumptions(task)),
        section("What the Chief decided", &describe_decisions(task)),
        section("Questions and replies", &describe_replies(task)),
        section("Messages from the Chief", &describe_messages(task)),
        section("The Chief's review of your change", &describe_reworks(task)),
        section("Earlier attempts", &describe_earlier_attempts(task, previous)),
    ]
    .concat()
}

/// A reviewer's brief. It has the change and its criteria, and nothing about how the change was made.
pub fn for_reviewer(
    task: &Task,
    role: &AgentTask,
    profile: &Profile,
    check_result: &str,
    diff: &str,
    material: ReviewMaterial,
) -> String {
    let files = match material {
        ReviewMaterial::Diff => "",
        ReviewMaterial::DiffAndFiles => {
            "The current directory has a copy of the merged files; what you change there is thrown away."
        }
    };
    let how_to_finish = "Give your reasons, and make your last line one of these:\n\n\
                         - `VERDICT: pass` if it meets the criteria\n\
                         - `VERDICT: fail` if it does not\n\
                         - `VERDICT: spec` if the criteria themselves are at fault\n\n\
                         Print nothing after that line.";
    [
        format!("# Judge task {}: {}\n", task.id, task.title),
        section("Your role", &describe_role(role)),
        definition_sections(profile),
        instructions_section(profile),
        section("Done when", task.criteria.as_deref().unwrap_or("It does what its title says.")),
        section("What the Chief decided", &describe_decisions(task)),
        section(
            "What the Chief has asked to be changed",
            &task.reworks.iter().map(describe_rework).collect::<String>(),
        ),
        section("Deterministic checks", check_result),
        section("The change", &indent(diff)),
        section("The files", files),
        section("How to finish", how_to_finish),
    ]
    .concat()
}

/// The sections with the agent's description and its skills, from its definition.
pub fn definition_sections(profile: &Profile) -> String {
    let mut text = section("Who you are", profile.definition.description.as_deref().unwrap_or_default());
    for skill in &profile.skills {
        text += &section(&format!("Skill: {}", skill.slug), &indent(&skill.text));
    }
    text
}

/// The section with the agent's instructions and prompts. A model gets those as its system prompt instead.
pub fn instructions_section(profile: &Profile) -> String {
    section("Your instructions", &indent(&profile.instructions()))
}

/// The section for a task whose result is a report.
pub fn report_section() -> String {
    section(
        "Your result",
        "This task asks for a report, and no change to a file is kept. Your last message is the report.",
    )
}

/// The section for an agent that does a finished task again.
pub fn replay_section() -> String {
    section(
        "Nobody to ask",
        "This time nobody can answer a question. Where the task is unclear, use your own judgement.",
    )
}

/// The section with what the authors of the tasks before this one have said about their work.
pub fn predecessors_section(predecessors: &[Predecessor]) -> String {
    let mut text = String::new();
    for Predecessor { id, title, repository_name, summary } in predecessors {
        let place = repository_name.as_ref().map(|name| format!(" (in {})", sanitize_line(name))).unwrap_or_default();
        text += &format!("{id}{place}: {}\n\n", sanitize_line(title));
        if let Some(summary) = summary {
            text += &format!("{}\n", indent(summary));
        }
    }
    section("Tasks that were done before this one", &text)
}

/// The section on what an agent may do to the project's tests.
pub fn tests_section(task: &Task) -> String {
    let text = if task.changes_tests {
        "This task may change what existing tests expect. Change only what it calls for, and say in your last message \
         what you changed and why."
    } else {
        "Add tests freely. Do not delete, skip or weaken an existing test to make it pass, nor change how tests are run: \
         the old tests are run on your code too. If a test seems wrong, or conflicts with the task, ask instead."
    };
    section("Tests", text)
}

/// The section for an agent that runs in the sandbox.
pub fn sandbox_section() -> String {
    section(
        "Your sandbox",
        "You may run any command. You can write only in the current directory, $HOME and $TMPDIR, and you have none of \
         the user's credentials. Every process that you start ends when you do.",
    )
}

/// The last section for a model, which has no files and no tools.
pub fn last_section_for_model() -> String {
    section("How to finish", "You have no files and no tools. Reply with the result itself.")
}

/// The last section for an agent that works in a slot.
pub fn last_section(task: &Task, interface: BusInterface) -> String {
    let id = shell_quoted_id(task);
    let finish = match interface {
        BusInterface::Tools => "End your turn when you are done; you need not commit, and should not submit",
        BusInterface::CommandLine => "Exit 0 when you are done",
    };
    let escalate = match interface {
        BusInterface::Tools => format!("the crewbus tool `escalate`, with task_id {id}"),
        BusInterface::CommandLine => format!(
            "crewbus escalate --task {id} --summary QUESTION --impact TEXT --option 'LABEL: what it means' \
             --option 'LABEL: …'"
        ),
    };
    let mut text = format!(
        "Work in the current directory. {finish}, and your changes are committed and checked.\nIf only the person in \
         charge can settle something, ask and stop. The task comes back with the answer:\n\n    {escalate}"
    );

    if !task.delegator.is_reserved() {
        let ask = match interface {
            BusInterface::Tools => format!("the crewbus tool `task_fail`, with id {id} and ask true"),
            BusInterface::CommandLine => format!("crewbus task ask {id} QUESTION"),
        };
        text += &format!("\n\nIf it is unclear what {} meant, ask them and stop:\n\n    {ask}", task.delegator);
    }
    text += "\n\nYour last message is kept as the task's summary. Say there what you did, and begin its last line with one \
             of three words: `DONE:` if the whole task is done, `BLOCKED:` with what stops you, or `QUESTION:` with what \
             you need to know. After either of the last two your work is kept but not merged, and the task comes back \
             with the answer.";
    section("How to finish", &text)
}

/// A section with its heading, or nothing if `text` is blank.
fn section(heading: &str, text: &str) -> String {
    if text.trim().is_empty() {
        return String::new();
    }
    format!("\n## {heading}\n\n{}\n", text.trim_end())
}

/// Indents quoted text, so that nothing in it reads as a part of the brief.
fn indent(text: &str) -> String {
    text.lines().map(|text_line| format!("    {text_line}\n")).collect()
}

fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(sanitize_line).collect();
    items.join(separator)
}

fn shell_quoted_id(task: &Task) -> Cow<'_, str> {
    shlex::try_quote(task.id.as_str()).unwrap_or_default()
}

fn describe_role(role: &AgentTask) -> String {
    let guidance = role.constraints.other.values().filter_map(|value| value.as_str());
    let criteria = role.success_criteria.iter().map(String::as_str);
    let mut text = format!("{}\n", role.role);
    for point in guidance.chain(criteria) {
        text += &format!("\n- {point}");
    }
    text
}

fn describe_delegator(task: &Task) -> String {
    if task.delegator.is_reserved() {
        return String::new();
    }
    format!("This task was written by {}.", task.delegator.describe_as_author())
}

fn describe_origin(task: &Task) -> String {
    let Some(origin) = &task.origin else { return String::new() };
    let mut text = format!("It is a part of {}: {}", origin.task_id, origin.title);
    if let Some(criteria) = &origin.criteria {
        text += &format!("\nThat is done when: {criteria}");
    }
    text + &format!("\nPassed on by: {}", join(&task.chain, " → "))
}

fn describe_files(task: &Task) -> String {
    if task.files.is_empty() {
        return String::new();
    }
    format!(
        "These are leased to you: {}\nYou may change others too, unless `crewbus lease list` shows that someone has \
         them.",
        join(&task.files, ", ")
    )
}

/// Shows the task's check. If there is none and the role must prove its fix, it asks the agent for evidence instead.
fn check_section(task: &Task, role: Option<&AgentTask>, config: &Config) -> String {
    if let Ok(check) = config.check_for_task(task) {
        let check = indent(check);
        return section("Check", &format!("Your work is merged and accepted only if this passes:\n\n{check}"));
    }
    let must_prove_fix = role.is_some_and(|role| role.constraints.limits.before_and_after);
    if !must_prove_fix {
        return String::new();
    }
    let id = shell_quoted_id(task);
    let submit = indent(&format!(
        "crewbus task submit {id} --commit HEAD --check-before WHAT-FAILED --check-after WHAT-IT-DOES-NOW"
    ));
    section("Evidence", &format!("This task has no check, so commit your fix and show it yourself:\n\n{submit}"))
}

fn describe_assumptions(task: &Task) -> String {
    if task.assumes.is_empty() {
        return String::new();
    }
    let assumptions = join(&task.assumes, ", ");
    let fail = indent("crewbus assumption fail ID --evidence WHAT-YOU-SAW");
    format!(
        "It rests on: {assumptions}\n`crewbus assumption show ID` has each. If one proves false, say so and \
         stop:\n\n{fail}"
    )
}

fn describe_decisions(task: &Task) -> String {
    let mut text = String::new();
    for decision in &task.decisions {
        text += &format!("Question: {}\nDecision: {} ({})", decision.question, decision.label, decision.description);
        if let Some(note) = &decision.note {
            text += &format!("\nNote: {note}");
        }
        text += "\n\n";
    }
    text
}

fn describe_replies(task: &Task) -> String {
    let mut text = String::new();
    for inquiry in &task.inquiries {
        if let Some(answered_by) = &inquiry.answered_by
            && let Some(answer) = &inquiry.answer
        {
            text += &format!("Question:\n\n{}\n", indent(&inquiry.question));
            text += &format!("Reply from {}:\n\n{}\n", answered_by.describe_as_author(), indent(answer));
        }
    }
    text
}

fn describe_messages(task: &Task) -> String {
    let messages = task.notes.iter().filter(|note| matches!(note.kind, NoteKind::Message | NoteKind::Stop));
    messages.map(|note| indent(&note.text) + "\n").collect()
}

fn describe_reworks(task: &Task) -> String {
    let Some((latest, earlier)) = task.reworks.split_last() else { return String::new() };
    let mut text = format!(
        "The Chief has read the change and sent it back. Deal with each of these points, and keep the rest of the change. \
         Your last message replaces its summary, so describe the whole change there.\n\n{}",
        describe_rework(latest)
    );
    if !earlier.is_empty() {
        text += "The points of earlier reviews still hold:\n\n";
        text.extend(earlier.iter().map(describe_rework));
    }
    text
}

fn describe_rework(rework: &ReworkRequest) -> String {
    let mut text = rework.note.as_ref().map(|note| indent(note) + "\n").unwrap_or_default();
    for comment in &rework.comments {
        let removed = if comment.is_removed { ", which the change removes" } else { "" };
        let place = sanitize_line(format!("{}, line {}{removed} ({:?})", comment.path, comment.line, comment.quote));
        text += &format!("On {place}:\n\n{}\n", indent(&comment.text));
    }
    text
}

fn describe_earlier_attempts(task: &Task, previous: &PreviousWork) -> String {
    let mut text = String::new();
    let first_quoted = task.history.len().saturating_sub(MAX_QUOTED_ATTEMPTS);
    for attempt in &task.history[first_quoted..] {
        text += &format!("By {}, {}:\n\n{}\n", attempt.agent, attempt.outcome, indent(&attempt.output));
    }

    if previous.is_merged {
        text += "Their commits are already in this worktree. Build on them, or correct them.\n";
    }
    if let Some(Change { commit, since }) = &previous.conflicting
        && let Some(start) = since.first()
    {
        text += &format!(
            "Their commits conflict with work merged since, so they are not in this worktree. See \
             `git diff {start} {commit}`.\n"
        );
    }
    for reference in &previous.leftover_refs {
        text +=
            &format!("What they left uncommitted or put aside is not in this worktree. See `git show {reference}`.\n");
    }
    text
}
