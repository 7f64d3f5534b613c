//! The work of `crewbus init`, which attaches the harnesses and git to a project, and of `init --undo`.
//!
//! Both first make a [`Plan`], which changes nothing. The caller can show it to the user, and then applies it.

mod plan;
mod preview;
mod proposal;
mod settings;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use crewbus_harness::{Harness, ProjectSetup, split_commands};
use crewbus_local::to_refusal;
use crewbus_protocol::{Code, Refusal};
use crewbus_repo::{Project, block_on, config};
use serde_json::{Map, json};

use self::plan::Purpose;
pub use self::{
    plan::Plan,
    preview::{ChangePreview, ChangedLine},
    proposal::ProjectCommands,
};
use crate::{
    git_hooks::{HooksDirectory, Scope},
    identity, own_program,
};

const DEFAULT_CHECK: &str = "default";

pub struct AttachOptions {
    /// The harnesses to attach, whether they are installed or not. If it is empty, those on `PATH` are attached.
    pub harnesses: Vec<Harness>,
    /// Whether to let the harnesses edit files, run the check and call crewbus's tools without asking.
    pub grants_permissions: bool,
    /// The default check, for a project that has none yet. Without this it is guessed.
    pub check: Option<String>,
}

/// How a project would be attached.
pub struct Attachment {
    pub plan: Plan,
    pub harnesses: Vec<Harness>,
    /// The commands that the project's settings will have.
    pub commands: ProjectCommands,
}

/// Plans to attach the project that the current directory is in.
pub fn plan_attach(options: &AttachOptions, warnings: &mut Vec<String>) -> Result<Attachment> {
    let harnesses = choose_harnesses(&options.harnesses);
    if harnesses.is_empty() {
        let programs = Harness::ALL.map(Harness::program).join(", ");
        warnings.push(format!("no harness is on PATH ({programs}), so only git is guarded; name one with --harness"));
    }

    let project = block_on(Project::require_current)?.as_users_worktree();
    let mut plan = Plan::new(project.clone(), Purpose::Attach)?;
    let commands = add_everything(&mut plan, &project, &harnesses, options, warnings).map_err(nothing_changed)?;
    Ok(Attachment { plan, harnesses, commands })
}

/// Plans to detach these harnesses from the project that the current directory is in. If none is named, the plan
/// removes everything that `init` has added.
pub fn plan_detach(harnesses: &[Harness], warnings: &mut Vec<String>) -> Result<Plan> {
    if identity::is_agent() {
        let message = "this would remove the guards, so only the Chief may do it, in another terminal";
        return Err(Code::Forbidden.because(message).into());
    }

    let project = block_on(Project::require_current)?;
    let purpose = if harnesses.is_empty() { Purpose::DetachAll } else { Purpose::DetachSome };
    let mut plan = Plan::new(project.clone(), purpose)?;
    for harness in Harness::ALL {
        if purpose == Purpose::DetachAll || harnesses.contains(&harness) {
            remove_harness_settings(&mut plan, &project, harness).map_err(nothing_changed)?;
        }
    }
    if purpose == Purpose::DetachAll {
        remove_everything_else(&mut plan, &project, warnings).map_err(nothing_changed)?;
    }
    Ok(plan)
}

/// Adds to an error in planning that the project is untouched.
fn nothing_changed(error: anyhow::Error) -> Refusal {
    Refusal { message: format!("{error:#}; no file was changed"), ..to_refusal(&error) }
}

/// The named harnesses, in a fixed order and once each, or else those that are installed.
fn choose_harnesses(named: &[Harness]) -> Vec<Harness> {
    if named.is_empty() {
        return Harness::ALL.into_iter().filter(|harness| which::which(harness.program()).is_ok()).collect();
    }
    let unique: BTreeSet<Harness> = named.iter().copied().collect();
    unique.into_iter().collect()
}

fn add_everything(
    plan: &mut Plan,
    project: &Project,
    harnesses: &[Harness],
    options: &AttachOptions,
    warnings: &mut Vec<String>,
) -> Result<ProjectCommands> {
    let commands = add_project_settings(plan, project, options.check.as_ref(), warnings)?;

    for &harness in harnesses {
        let setup = ProjectSetup {
            harness,
            crewbus_program: own_program::name_or_path()?,
            grants_permissions: options.grants_permissions,
            allowed_commands: split_commands(commands.check.as_deref().unwrap_or_default()),
        };
        for (file, settings) in setup.project_files() {
            plan.add_settings(project.git.directory.join(file), &settings)?;
        }
    }

    let hooks_directory = HooksDirectory::of_worktree(&project.git.directory, project)?;
    plan.add_changes(hooks_directory.changes_to_add_guards()?);
    Ok(commands)
}

/// Adds to crewbus's own settings what they lack: `setup` and the default check.
fn add_project_settings(
    plan: &mut Plan,
    project: &Project,
    given_check: Option<&String>,
    warnings: &mut Vec<String>,
) -> Result<ProjectCommands> {
    let config = project.draft_config()?;
    let existing_check = config.check_command(DEFAULT_CHECK);
    if given_check.is_some_and(|given| given.trim().is_empty()) {
        bail!("--check is empty");
    }
    if given_check.zip(existing_check).is_some_and(|(given, existing)| given != existing) {
        bail!("{} has another default check; change it there", config::PATH);
    }

    let mut commands = ProjectCommands { setup: config.setup.clone(), check: existing_check.or(given_check).cloned() };
    if commands.setup.is_none() || commands.check.is_none() {
        let proposed = proposal::propose(project.users_worktree(), warnings)?;
        commands.setup = commands.setup.or(proposed.setup);
        commands.check = commands.check.or(proposed.check);
    }

    let mut settings = Map::new();
    if let Some(setup) = &commands.setup {
        settings.insert("setup".to_owned(), json!(setup));
    }
    if let Some(check) = &commands.check
        && existing_check.is_none()
    {
        settings.insert("checks".to_owned(), json!({ DEFAULT_CHECK: check }));
    }
    let mut path = project.users_file(config::PATH);
    if !path.exists() {
        path = project.users_worktree().join(config::PATH);
        // The user is to add to this file, so it is made even if there is nothing to propose.
        settings.entry("checks").or_insert_with(|| json!({}));
    }
    plan.add_settings(path, &settings.into())?;
    Ok(commands)
}

fn remove_harness_settings(plan: &mut Plan, project: &Project, harness: Harness) -> Result<()> {
    let check = project.draft_config().ok().and_then(|config| config.check_command(DEFAULT_CHECK).cloned());
    let mut setup = ProjectSetup {
        harness,
        crewbus_program: own_program::name_or_path()?,
        grants_permissions: false,
        allowed_commands: split_commands(&check.unwrap_or_default()),
    };

    // If `init` was run in another clone, there is no record here of whether it granted the permissions.
    let plain_files = setup.project_files();
    setup.grants_permissions = true;
    let files_with_permissions = setup.project_files();

    for ((file, plain), with_permissions) in plain_files.into_iter().zip(files_with_permissions.into_values()) {
        plan.remove_settings(project.git.directory.join(file), &[plain, with_permissions])?;
    }
    Ok(())
}

/// Removes what `init` has added to crewbus's own settings, to other worktrees, and to git's hooks.
fn remove_everything_else(plan: &mut Plan, project: &Project, warnings: &mut Vec<String>) -> Result<()> {
    for path in plan.recorded_files() {
        plan.remove_settings(path, &[])?;
    }

    for directory in HooksDirectory::all(project)? {
        if directory.scope == Scope::Shared {
            warnings.push(format!(
                "other repositories may use {}, so crewbus's lines stay there; they no longer affect this repository",
                directory.path.display()
            ));
        } else {
            plan.add_changes(directory.changes_to_remove_guards()?);
        }
    }
    Ok(())
}
