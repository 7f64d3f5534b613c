//! Chooses what a worker runs, and its limits, from its command line and the project's current settings.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use crewbus_harness::Harness;
use crewbus_nats::Client;
use crewbus_protocol::{Name, definition::Format, delegation::PreferredWorkers, registry::Revision};
use crewbus_repo::{
    Project,
    config::{self, AttemptLimits},
};

use crate::{
    agent_program::{AgentProgram, HarnessProgram},
    log,
    profile::find_definition,
    program::find_program,
    supervisor::{renames::Renames, tiers::preferred_workers},
};

/// What the command line says about how a worker runs its attempts.
#[derive(Clone, Default)]
pub struct ExecutorOptions {
    /// The entry under `[workers]` that says what to run. It replaces `harness_or_provider` and `command`.
    pub entry: Option<Name>,
    pub harness_or_provider: Option<String>,
    /// The command to run. With a harness, these are further arguments for the harness.
    pub command: Vec<OsString>,
    /// The commands that a harness with no sandbox may run, besides the check.
    pub allowed_commands: Vec<String>,
    /// Lets a harness with no sandbox do anything.
    pub auto_approve: bool,
}

impl ExecutorOptions {
    /// What to run for a worker that is given only a name: its entry under `[workers]`, or else the harness or the
    /// provider that its definition names.
    pub async fn for_name(name: &Name, project: &Project, client: &Client) -> Result<Self> {
        if project.draft_config()?.workers.contains_key(name) {
            return Ok(Self { entry: Some(name.clone()), ..Self::default() });
        }
        if let Some(defined) = find_definition(client, name).await? {
            let Revision { definition, format, .. } = defined.revision;
            // In these formats, no provider means the default one, which has the empty name.
            let default_provider = matches!(format, Format::Manifest | Format::Template).then(String::new);
            let provider = definition.provider.or(default_provider);
            let harness = definition.runtime.and_then(|runtime| Harness::from_name(runtime.as_str()));
            if let Some(with) = harness.map(|harness| harness.id().to_owned()).or(provider) {
                return Ok(Self { harness_or_provider: Some(with), ..Self::default() });
            }
        }
        bail!(
            "nothing says what {name} runs: {} has no [workers.{name}], and it has no definition that names a harness as \
             its runtime, or a provider",
            config::PATH
        )
    }
}

/// The settings for one attempt.
#[derive(Clone)]
pub struct WorkerSettings {
    /// The worker's name before it was numbered or renamed.
    pub name_in_settings: Name,
    pub program: AgentProgram,
    pub limits: AttemptLimits,
    pub leaves_tasks_to: Option<PreferredWorkers>,
}

/// Reads a worker's settings again before each attempt.
pub struct SettingsReader {
    options: ExecutorOptions,
    current: WorkerSettings,
    /// Why the settings on disk are not in use. It is kept so that each error is logged only once.
    last_error: Option<String>,
}

impl SettingsReader {
    pub fn new(project: &Project, name_in_settings: &Name, options: ExecutorOptions) -> Result<Self> {
        let current = read_settings(project, name_in_settings, &options)?;
        Ok(Self { options, current, last_error: None })
    }

    pub fn current(&self) -> &WorkerSettings {
        &self.current
    }

    /// Reads the settings again. If they are invalid, as while the file is being edited, the last valid ones stay.
    pub fn refresh(&mut self, project: &Project) {
        let name = self.current.name_in_settings.clone();
        match read_settings(project, &name, &self.options) {
            Ok(settings) => {
                self.current = settings;
                self.last_error = None;
            }
            Err(error) => {
                let error = format!("{error:#}");
                if self.last_error.as_ref() != Some(&error) {
                    log::info(&name, format!("it keeps its earlier settings: {error}"));
                }
                self.last_error = Some(error);
            }
        }
    }
}

pub fn read_settings(project: &Project, name_in_settings: &Name, options: &ExecutorOptions) -> Result<WorkerSettings> {
    let config = project.draft_config()?;
    let entry = config.workers.get(name_in_settings);
    if options.entry.is_some() {
        ensure!(entry.is_some(), "{} has no [workers.{name_in_settings}]", config::PATH);
    }

    let mut leaves_tasks_to = preferred_workers(&config, name_in_settings)?;
    if let Some(preferred) = &mut leaves_tasks_to {
        let renames = Renames::of_project(project)?;
        for name in preferred.new_tasks.iter_mut().chain(&mut preferred.rejected_tasks) {
            *name = renames.apply(name);
        }
    }
    Ok(WorkerSettings {
        name_in_settings: name_in_settings.clone(),
        program: choose_program(options, entry)?,
        limits: config.attempt_limits(entry),
        leaves_tasks_to,
    })
}

/// `entry` is the worker's entry under `[workers]`. If a harness and a provider share a name, the harness wins.
fn choose_program(options: &ExecutorOptions, entry: Option<&config::WorkerConfig>) -> Result<AgentProgram> {
    let mut harness_or_provider = options.harness_or_provider.clone();
    let mut words = options.command.clone();
    if options.entry.is_some()
        && let Some(entry) = entry
    {
        harness_or_provider = entry.with.clone();
        words = match &entry.command {
            Some(script) => vec!["/bin/sh".into(), "-c".into(), script.0.as_str().into()],
            None => Vec::new(),
        };
    }
    let Some(harness_or_provider) = harness_or_provider else {
        return Ok(AgentProgram::Command(find_program(words)?));
    };

    // A worker that was started by hand also uses the entry with its name, if that names the same harness or provider.
    let entry = entry.filter(|entry| is_entry_for(entry, &harness_or_provider));
    let entry = entry.cloned().unwrap_or_default();
    match Harness::from_name(&harness_or_provider) {
        Some(harness) => Ok(AgentProgram::Harness(harness_program(harness, words, entry, options)?)),
        None => provider_program(&harness_or_provider, &words, entry),
    }
}

fn is_entry_for(entry: &config::WorkerConfig, harness_or_provider: &str) -> bool {
    let Some(in_entry) = &entry.with else { return false };
    match Harness::from_name(harness_or_provider) {
        // A harness has several names.
        Some(harness) => Harness::from_name(in_entry) == Some(harness),
        None => in_entry == harness_or_provider,
    }
}

fn harness_program(
    harness: Harness,
    extra_args: Vec<OsString>,
    entry: config::WorkerConfig,
    options: &ExecutorOptions,
) -> Result<HarnessProgram> {
    let mut command = find_program(vec![harness.program().into()]).with_context(|| {
        format!("install {} with `npm install -g {}`", harness.display_name(), harness.npm_package())
    })?;

    let mut args: Vec<_> = entry.args.into_iter().map(OsString::from).collect();
    args.extend(extra_args);
    let mut allowed_commands: Vec<_> = entry.allow.into_iter().map(|script| script.0).collect();
    allowed_commands.extend_from_slice(&options.allowed_commands);

    Ok(HarnessProgram {
        harness,
        path: command.remove(0),
        model: entry.model,
        args,
        allowed_commands,
        auto_approve: options.auto_approve,
    })
}

/// `provider` has the form `NAME` or `NAME:MODEL`.
fn provider_program(provider: &str, extra_args: &[OsString], entry: config::WorkerConfig) -> Result<AgentProgram> {
    ensure!(
        extra_args.is_empty() && entry.args.is_empty(),
        "{provider} is not a harness ({}), so it takes no command",
        Harness::list_ids()
    );
    let (name, model) = match provider.split_once(':') {
        Some((name, model)) => (name, Some(model.to_owned())),
        None => (provider, None),
    };
    Ok(AgentProgram::Provider { name: name.to_owned(), model: entry.model.or(model) })
}
