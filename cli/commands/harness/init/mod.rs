//! `crewbus init`: attaches the harnesses to a project, and detaches them.

mod change;
pub mod document;
pub mod git_hooks;
mod plan;
mod proposal;
pub mod script;

use std::{
    collections::BTreeSet,
    io::{IsTerminal, stdin},
};

use anyhow::{Result, bail};
use crewbus_harness::{Harness, ProjectSetup, split_commands};
use crewbus_local::{input::decode, to_refusal};
use crewbus_protocol::{Code, Refusal};
use crewbus_repo::{Project, block_on, config};
use crewbus_views::text::joined;
use serde_json::{Map, json};

use self::{
    change::{Change, Kind},
    git_hooks::{HooksDirectory, Scope},
    plan::Plan,
    proposal::Proposal,
};
use crate::{
    output::{BAD, BOLD, GOOD, note, paint, sanitize_line, warn},
    session::{self, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// Attach this one (claude-code, codex or gemini), whether or not it is installed [default: those that are]
    #[arg(long = "harness", value_name = "HARNESS")]
    harnesses: Vec<Harness>,
    /// Make the changes without asking
    #[arg(long, short)]
    yes: bool,
    /// Put the files back as they were
    #[arg(long)]
    undo: bool,
    /// Leave out the permissions to edit, run the check and call crewbus's tools unasked
    #[arg(long, conflicts_with = "undo")]
    no_permissions: bool,
    /// The project's default check [default: guessed from its files]
    #[arg(long, value_name = "COMMAND", conflicts_with = "undo")]
    check: Option<String>,
}

/// Its bare name if that will do, so that the settings work in every clone.
pub fn program() -> Result<String> {
    Ok(if which::which("crewbus").is_ok() { "crewbus".to_owned() } else { own_path()? })
}

fn own_path() -> Result<String> {
    Ok(std::env::current_exe()?.to_string_lossy().into_owned())
}

/// The commands that the project's settings have, or will have.
#[derive(Default)]
struct Commands {
    setup: Option<String>,
    check: Option<String>,
}

/// Adds what the project's own settings lack.
fn configure(args: &Args, project: &Project, plan: &mut Plan) -> Result<Commands> {
    let config = project.draft_config()?;
    let own_check = config.check_command("default");
    if let Some(given) = &args.check
        && (given.trim().is_empty() || own_check.is_some_and(|own| own != given))
    {
        bail!("--check is empty, or {} has another default check; change it there", config::PATH);
    }
    let check = own_check.or(args.check.as_ref()).cloned();
    let is_complete = check.is_some() && config.setup.is_some();
    let proposal = if is_complete { Proposal::default() } else { proposal::propose(project.main_worktree())? };
    let commands = Commands { setup: config.setup.clone().or(proposal.setup), check: check.or(proposal.check) };

    let mut settings = Map::new();
    // Without it the base would be whichever branch an agent had last checked out.
    if let [base, _, ..] = &block_on(async || project.guarded_branches().await)[..] {
        settings.insert("base".to_owned(), json!(base));
    }
    if let Some(setup) = &commands.setup {
        settings.insert("setup".to_owned(), json!(setup));
    }
    if let Some(check) = commands.check.as_ref().filter(|_| own_check.is_none()) {
        settings.insert("checks".to_owned(), json!({ "default": check }));
    }
    plan.add_settings(project.main_worktree().join(config::PATH), &settings.into())?;
    Ok(commands)
}

fn attach(args: &Args, harnesses: &[Harness], project: &Project, plan: &mut Plan) -> Result<Commands> {
    let commands = configure(args, project, plan)?;
    let check = commands.check.as_deref().unwrap_or_default();
    for harness in harnesses.iter().copied() {
        let profile = ProjectSetup { harness, crewbus_program: program()?, allowed_commands: split_commands(check) };
        for (file, wanted) in profile.project_files(!args.no_permissions) {
            plan.add_settings(project.git.directory.join(file), &wanted)?;
        }
    }
    plan.changes.extend(HooksDirectory::of(&project.git.directory, project)?.additions()?);
    Ok(commands)
}

/// With no harness named, it takes everything out.
fn detach(named: &[Harness], project: &Project, plan: &mut Plan) -> Result<()> {
    for harness in Harness::ALL.into_iter().filter(|harness| named.is_empty() || named.contains(harness)) {
        let check = project.draft_config().ok().and_then(|config| config.check_command("default").cloned());
        let profile = ProjectSetup {
            harness,
            crewbus_program: program()?,
            allowed_commands: split_commands(&check.unwrap_or_default()),
        };
        for ((file, plain), (_, permitted)) in profile.project_files(false).into_iter().zip(profile.project_files(true))
        {
            plan.remove_settings(project.git.directory.join(file), &[plain, permitted])?;
        }
    }
    if named.is_empty() {
        plan.recorded().into_iter().try_for_each(|path| plan.remove_settings(path, &[]))?;
        for directory in HooksDirectory::all(project)? {
            if directory.scope == Scope::Shared {
                let path = directory.path.display();
                warn(format!("other repositories may use {path}, so our lines stay there; they now skip this one"));
            } else {
                plan.changes.extend(directory.removals()?);
            }
        }
    }
    Ok(())
}

/// Only the lines that change, since the others may hold the user's secrets.
fn describe(change: &Change, name: &str) -> String {
    let what = match (&change.before, &change.after) {
        _ if change.kind == Kind::HookAfterRename => "new; your own hook is renamed, and runs after it",
        (None, _) => "new",
        (_, None) => "removed",
        _ => "changed",
    };
    let text = |bytes: &Option<Vec<u8>>| decode(bytes.as_deref().unwrap_or_default(), name).unwrap_or_default();
    let (before, after) = (text(&change.before), text(&change.after));
    // An entry that only gains a comma is no news.
    let [before, after] =
        [&before, &after].map(|text| Vec::from_iter(text.lines().map(|line| line.trim_end_matches(','))));
    let diff = similar::TextDiff::from_slices(&before, &after);
    let lines = diff.iter_all_changes().filter(|_| change.after.is_some()).filter_map(|one| match one.tag() {
        similar::ChangeTag::Insert => Some(format!("\n{}", paint(GOOD, format!("  + {}", sanitize_line(one.value()))))),
        similar::ChangeTag::Delete => Some(format!("\n{}", paint(BAD, format!("  - {}", sanitize_line(one.value()))))),
        similar::ChangeTag::Equal => None,
    });
    format!("{} ({what}){}", paint(BOLD, sanitize_line(name)), lines.collect::<String>())
}

fn confirm(changed: &[String]) -> Result<()> {
    let declined =
        |how: &str| Code::Forbidden.because(format!("nothing was changed{how}")).with_detail("would_change", changed);
    if !stdin().is_terminal() {
        return Err(declined("; to make these changes, add --yes").into());
    }
    anstream::eprint!("Make these changes? [y/N] ");
    let answer = stdin().lines().next().transpose()?.unwrap_or_default();
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) { Ok(()) } else { Err(declined("").into()) }
}

fn next_steps(harnesses: &[Harness], commands: &Commands) -> String {
    let mut steps = vec![match &commands.check {
        Some(check) => {
            format!("Work counts as done when `{}` passes; {} has that.", sanitize_line(check), config::PATH)
        }
        None => {
            "No check was found. Name one with `crewbus init --check COMMAND`, or each result waits for you.".to_owned()
        }
    }];
    if let Some(setup) = commands.setup.as_ref().filter(|setup| !setup.trim().is_empty()) {
        steps.push(format!("Workers and checks install the dependencies with `{}`.", sanitize_line(setup)));
    }
    steps.push("Commit these settings, so that every worktree has them. They hold no secret.".to_owned());
    if harnesses.contains(&Harness::Codex) {
        steps.push("Codex skips new hooks until you trust them: start it here and type /hooks.".to_owned());
    }
    steps.push("Then start your agents as you always do. `crewbus status` shows them.".to_owned());
    steps.iter().map(|step| format!("\n  {step}")).collect()
}

pub fn run(args: Args, session: &Session) -> Result<()> {
    if args.undo && session::is_agent() {
        return Err(Code::Forbidden
            .because("this would remove the guards, so it is for the Chief, in another terminal")
            .into());
    }
    let installed =
        Harness::ALL.into_iter().filter(|harness| args.harnesses.is_empty() && which::which(harness.program()).is_ok());
    let harnesses = Vec::from_iter(BTreeSet::from_iter(installed.chain(args.harnesses.iter().copied())));
    if harnesses.is_empty() && !args.undo {
        warn("none of claude, codex and gemini is on PATH, so only git is guarded; name one with --harness");
    }
    let project = block_on(Project::require_current)?;
    let mut plan = Plan::new(&project)?;
    let planned = match args.undo {
        true => detach(&args.harnesses, &project, &mut plan).map(|()| Commands::default()),
        false => attach(&args, &harnesses, &project, &mut plan),
    };
    let commands =
        planned.map_err(|why| Refusal { message: format!("{why:#}; no file was changed"), ..to_refusal(&why) })?;
    let changed: Vec<_> = plan.changes.iter().map(|change| plan.name(&change.path)).collect();
    if !args.yes && !changed.is_empty() {
        plan.changes.iter().zip(&changed).for_each(|(change, name)| note(describe(change, name)));
        confirm(&changed)?;
    }
    plan.carry_out(args.undo, !args.harnesses.is_empty() && project.init_record_path().exists())?;
    if !args.undo && program()? != "crewbus" {
        warn("crewbus is not on PATH, so the settings name it by a path that other machines lack");
    }
    let attached = if args.undo { &[][..] } else { &harnesses };
    session.show(
        &json!({ "changed": changed, "harnesses": attached, "check": commands.check, "setup": commands.setup }),
        |_| match (&changed[..], args.undo) {
            ([], _) => "Nothing needed changing.".to_owned(),
            (_, true) => format!("Restored {}.", joined(&changed)),
            (_, false) => {
                let titles = joined(attached.iter().map(|harness| harness.display_name()).chain(["git"]));
                format!("Attached {titles}, in {}.{}", joined(&changed), next_steps(attached, &commands))
            }
        },
    )
}
