//! What a command is told about its task.

use std::fmt::Display;

use crewbus_protocol::{line, registry::Defined, role::AgentTask, task::Task};
use crewbus_repo::{config::Config, slot::PreviousWork};

/// How many earlier attempts are quoted.
const ATTEMPTS_QUOTED: usize = 3;

/// Indented, so that nothing in it reads as a part of the brief.
fn quoted(text: &str) -> String {
    text.lines().map(|line| format!("    {line}\n")).collect()
}

fn joined<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(line).collect::<Vec<_>>().join(", ")
}

fn add_section(brief: &mut String, heading: &str, text: &str) {
    if !text.trim().is_empty() {
        *brief += &format!("\n## {heading}\n\n{}\n", text.trim_end());
    }
}

fn describe_role(AgentTask { role, constraints, success_criteria, .. }: &AgentTask) -> String {
    let guidance = constraints.other.values().filter_map(|value| value.as_str());
    guidance
        .chain(success_criteria.iter().map(String::as_str))
        .fold(role.clone() + "\n", |text, point| format!("{text}\n- {point}"))
}

fn decisions(task: &Task) -> String {
    let decisions = task.decisions.iter().map(|answer| {
        let note = answer.note.as_ref().map(|note| format!("\nNote: {note}")).unwrap_or_default();
        format!("Question: {}\nDecision: {} ({}){note}\n\n", answer.question, answer.label, answer.description)
    });
    decisions.collect()
}

fn replies(task: &Task) -> String {
    let replies = task.inquiries.iter().filter_map(|inquiry| {
        let by = inquiry.answered_by.as_ref()?.as_author();
        let answer = inquiry.answer.as_ref()?;
        Some(format!("Question:\n\n{}\nReply from {by}:\n\n{}\n", quoted(&inquiry.question), quoted(answer)))
    });
    replies.collect()
}

/// The work and what it is held against, and nothing of how it was made.
pub fn for_judge(task: &Task, role: &AgentTask, checks: &str, diff: &str, has_files: bool) -> String {
    let mut brief = format!("# Judge task {}: {}\n", task.id, task.title);
    let mut section = |heading: &str, text: &str| add_section(&mut brief, heading, text);
    section("Your role", &describe_role(role));
    section("Done when", task.criteria.as_deref().unwrap_or("It does what its title says."));
    section("What the Chief decided", &decisions(task));
    section("Deterministic checks", checks);
    section("The change", &quoted(diff));
    let files = "The current directory has a copy of the merged files; what you change there is thrown away.";
    section("The files", if has_files { files } else { "" });
    section(
        "How to finish",
        "Give your \
         reasons, and make your last line one of these:\n\n- `VERDICT: pass` if it meets the criteria\n- `VERDICT: \
         fail` if it does not\n- `VERDICT: spec` if the criteria themselves are at fault\n\nPrint nothing after that \
         line.",
    );
    brief
}

/// `setup` is how that failed, if the command is to run all the same.
pub fn write(
    task: &Task,
    role: Option<&AgentTask>,
    config: &Config,
    previous: &PreviousWork,
    setup: Option<&str>,
) -> String {
    let mut brief = format!("# Task {}: {}\n", task.id, task.title);
    let id = shlex::try_quote(task.id.as_str()).unwrap_or_default();
    let mut section = |heading: &str, text: &str| add_section(&mut brief, heading, text);
    section("Your role", &role.map(describe_role).unwrap_or_default());
    if !task.delegator.is_reserved() {
        section("Who asks", &format!("This task was written by {}.", task.delegator.as_author()));
    }
    if let Some(origin) = &task.origin {
        let chain = joined(&task.chain).replace(", ", " → ");
        let criteria =
            origin.criteria.as_ref().map(|criteria| format!("\nThat is done when: {criteria}")).unwrap_or_default();
        section(
            "Where it comes from",
            &format!("It is a part of {}: {}{criteria}\nPassed on by: {chain}", origin.task_id, origin.title),
        );
    }
    section("Context", task.context.as_deref().unwrap_or_default());
    section("Done when", task.criteria.as_deref().unwrap_or_default());
    if !task.files.is_empty() {
        section(
            "Files",
            &format!(
                "These are leased to you: {}\nYou may change others too, unless `crewbus lease list` shows that someone has them.",
                joined(&task.files)
            ),
        );
    }
    if !previous.unmerged.is_empty() {
        let how = "A merge of the base branch is under way here. Edit these until no conflict marker is left:";
        section("Conflicts", &format!("{how}\n\n{}", quoted(&previous.unmerged.join("\n"))));
    }
    section("Setup has failed here", &setup.map(quoted).unwrap_or_default());
    if let Ok(check) = config.check_of(task) {
        section("Check", &format!("Your work is merged and accepted only if this passes:\n\n{}", quoted(check)));
    }
    if role.is_some_and(|role| role.constraints.terms.before_and_after) && config.check_of(task).is_err() {
        let submit =
            format!("crewbus task submit {id} --commit HEAD --check-before WHAT-FAILED --check-after WHAT-IT-DOES-NOW");
        section(
            "Evidence",
            &format!("This task has no check, so commit your fix and show it yourself:\n\n{}", quoted(&submit)),
        );
    }
    if !task.assumes.is_empty() {
        let commands = "`crewbus assumption show ID` has each. If one proves false, say so and stop:";
        let fail = quoted("crewbus assumption fail ID --evidence WHAT-YOU-SAW");
        section("Assumptions", &format!("It rests on: {}\n{commands}\n\n{fail}", joined(&task.assumes)));
    }
    section("What the Chief decided", &decisions(task));
    section("Questions and replies", &replies(task));

    let recent = &task.history[task.history.len().saturating_sub(ATTEMPTS_QUOTED)..];
    let mut earlier: String = recent
        .iter()
        .map(|attempt| format!("By {}, {}:\n\n{}\n", attempt.agent, attempt.outcome, quoted(&attempt.output)))
        .collect();
    if previous.is_merged {
        earlier.push_str("Their commits are already in this worktree. Build on them, or correct them.\n");
    }
    if let Some(commit) = &previous.conflicting {
        earlier += &format!(
            "Their commits conflict with work merged since, so they are not in this worktree. See `git diff HEAD...{commit}`.\n"
        );
    }
    for leftovers in &previous.leftovers {
        earlier +=
            &format!("What they left uncommitted or put aside is not in this worktree. See `git show {leftovers}`.\n");
    }
    section("Earlier attempts", &earlier);
    brief
}

/// For a model that has no files and no tools.
pub fn for_model(task: &Task, role: Option<&AgentTask>, defined: &Defined) -> String {
    let mut brief = write(task, role, &Config::default(), &PreviousWork::default(), None) + &persona(defined);
    add_section(&mut brief, "How to finish", "You have no files and no tools. Reply with the result itself.");
    brief
}

/// What the agent's definition says of it, and the skills that are bound to it.
pub fn persona(Defined { revision, skills, .. }: &Defined) -> String {
    let mut text = String::new();
    add_section(&mut text, "Who you are", revision.definition.description.as_deref().unwrap_or_default());
    for skill in skills {
        add_section(&mut text, &format!("Skill: {}", skill.slug), &quoted(&skill.text));
    }
    text
}

/// What an agent in the sandbox should know of it.
pub fn sandbox() -> String {
    let mut text = String::new();
    add_section(
        &mut text,
        "Your sandbox",
        "You may run any command. You can write only in the current directory, $HOME and $TMPDIR, and you have none of \
         the user's credentials. Every process that you start ends when you do.",
    );
    text
}

/// The brief's last section. A harness has our tools, and may not be allowed our command line.
pub fn ending(task: &Task, has_tools: bool) -> String {
    let mut section = String::new();
    let id = shlex::try_quote(task.id.as_str()).unwrap_or_default();
    let (finish, ask) = match has_tools {
        true => (
            "End your turn when you are done; you need not commit, and should not submit",
            format!("the crewbus tool `escalate`, with task_id {id}"),
        ),
        false => (
            "Exit 0 when you are done",
            format!(
                "crewbus escalate --task {id} --summary QUESTION --impact TEXT --option 'LABEL: what it means' --option 'LABEL: …'"
            ),
        ),
    };
    let mut text = format!(
        "Work in the current directory. {finish}, and your changes are committed and checked.\nIf only the person in \
         charge can settle something, ask and stop. The task comes back with the answer:\n\n    {ask}"
    );
    if !task.delegator.is_reserved() {
        let ask = match has_tools {
            true => format!("the crewbus tool `task_fail`, with id {id} and ask true"),
            false => format!("crewbus task ask {id} QUESTION"),
        };
        text += &format!("\n\nIf it is unclear what {} meant, ask them and stop:\n\n    {ask}", task.delegator);
    }
    add_section(&mut section, "How to finish", &text);
    section
}
