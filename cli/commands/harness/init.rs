//! `crewbus init`, which attaches the harnesses and git to a project, or detaches them.

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use crewbus_harness::Harness;
use crewbus_hooks::{
    init::{self, AttachOptions, Attachment, ChangePreview, ChangedLine, Plan, ProjectCommands},
    own_program,
};
use crewbus_protocol::{Code, sanitize_line};
use crewbus_repo::config;
use crewbus_views::text::joined;
use crewbus_worker::judge::trial::Trial;
use serde::Serialize;

use super::{check_trial, print_warnings};
use crate::{
    output::{BAD, BOLD, GOOD, note, paint, warn},
    session::Session,
};

const NOTHING_TO_CHANGE: &str = "Nothing needed changing.";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long = "harness", value_name = "HARNESS", help = harness_help())]
    harnesses: Vec<Harness>,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
    /// Remove what init added; with --harness, only that harness's settings
    #[arg(long)]
    undo: bool,
    /// Do not permit the harnesses to edit, run the check and call crewbus's tools without asking you
    #[arg(long, conflicts_with = "undo")]
    no_permissions: bool,
    /// The project's default check [default: guessed from its files]
    #[arg(long, value_name = "COMMAND", conflicts_with = "undo")]
    check: Option<String>,
    /// Do not try the check. That takes as long as installing the dependencies and running the tests
    #[arg(long, conflicts_with = "undo")]
    no_trial: bool,
}

fn harness_help() -> String {
    format!("A harness to attach, even if it is not installed: {} [default: those on PATH]", Harness::list_ids())
}

/// The command's JSON result.
#[derive(Default, Serialize)]
struct Report {
    changed: Vec<String>,
    harnesses: Vec<Harness>,
    check: Option<String>,
    setup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trial: Option<Trial>,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    if args.undo { detach(&args, session) } else { attach(&args, session).await }
}

async fn attach(args: &Args, session: &Session) -> Result<()> {
    let options = AttachOptions {
        harnesses: args.harnesses.clone(),
        grants_permissions: !args.no_permissions,
        check: args.check.clone(),
    };
    let mut warnings = Vec::new();
    let attachment = init::plan_attach(&options, &mut warnings);
    print_warnings(&warnings);
    let Attachment { plan, harnesses, commands: ProjectCommands { setup, check } } = attachment?;

    confirm_and_apply(&plan, args)?;
    if !own_program::is_on_path() {
        warn("crewbus is not on PATH, so the settings name it by a path that other machines lack");
    }
    let mut report = Report { changed: plan.changed_files(), harnesses, check, setup, trial: None };
    if !args.no_trial {
        match check_trial::run().await {
            Ok(trial) => report.trial = trial,
            Err(error) => warn(format!("the check could not be tried: {error:#}")),
        }
    }
    session.show(&report, |report| {
        let trial = report.trial.iter().map(check_trial::describe);
        [describe_attached(report)].into_iter().chain(trial).collect::<Vec<_>>().join("\n")
    })
}

fn detach(args: &Args, session: &Session) -> Result<()> {
    let mut warnings = Vec::new();
    let plan = init::plan_detach(&args.harnesses, &mut warnings);
    print_warnings(&warnings);
    let plan = plan?;

    confirm_and_apply(&plan, args)?;
    session.show(&Report { changed: plan.changed_files(), ..Report::default() }, describe_detached)
}

fn confirm_and_apply(plan: &Plan, args: &Args) -> Result<()> {
    let changed_files = plan.changed_files();
    if !args.yes && !changed_files.is_empty() {
        for preview in plan.previews() {
            note(describe_change(&preview));
        }
        confirm(&changed_files)?;
    }
    plan.apply()
}

/// Fails unless the user answers yes, at a terminal.
fn confirm(changed_files: &[String]) -> Result<()> {
    let message = if stdin().is_terminal() {
        anstream::eprint!("Make these changes? [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            return Ok(());
        }
        "nothing was changed"
    } else {
        "nothing was changed; to make these changes, add --yes"
    };
    Err(Code::Forbidden.because(message).with_detail("would_change", changed_files).into())
}

fn describe_change(preview: &ChangePreview) -> String {
    let mut lines = vec![format!("{} ({})", paint(BOLD, sanitize_line(&preview.name)), preview.summary)];
    for line in &preview.lines {
        lines.push(match line {
            ChangedLine::Added(text) => paint(GOOD, format!("  + {}", sanitize_line(text))),
            ChangedLine::Removed(text) => paint(BAD, format!("  - {}", sanitize_line(text))),
        });
    }
    lines.join("\n")
}

fn describe_detached(report: &Report) -> String {
    if report.changed.is_empty() {
        return NOTHING_TO_CHANGE.to_owned();
    }
    format!("Removed what `crewbus init` added to {}.", joined(&report.changed))
}

fn describe_attached(report: &Report) -> String {
    if report.changed.is_empty() {
        return NOTHING_TO_CHANGE.to_owned();
    }
    let names = report.harnesses.iter().map(|harness| harness.display_name()).chain(["git"]);
    format!(
        "Set up crewbus for {}, by changing {}.\n  {}",
        joined(names),
        joined(&report.changed),
        next_steps(report).join("\n  ")
    )
}

fn next_steps(report: &Report) -> Vec<String> {
    let mut steps = Vec::new();
    steps.push(match &report.check {
        Some(check) => {
            format!(
                "Work counts as done when `{}` passes; you can change that in {}.",
                sanitize_line(check),
                config::PATH
            )
        }
        None => {
            "No check was found. Name one with `crewbus init --check COMMAND`, or each result waits for you.".to_owned()
        }
    });
    if let Some(setup) = &report.setup
        && !setup.trim().is_empty()
    {
        steps.push(format!("Workers and checks install the dependencies with `{}`.", sanitize_line(setup)));
    }
    steps.push("Commit these settings, so that every worktree has them. They hold no secret.".to_owned());
    steps.extend(report.harnesses.iter().filter_map(|harness| harness.step_after_init()).map(str::to_owned));
    steps.push("Then start your agents as you always do. `crewbus status` shows them.".to_owned());
    steps.push("To have agents work through tasks unattended, see `crewbus start --help`.".to_owned());
    steps
}
