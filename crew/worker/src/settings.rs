//! Chooses a worker's executor and time limits, from its command line and the project's current settings.

use std::{ffi::OsString, rc::Rc};

use anyhow::{Context, Result, ensure};
use crewbus_harness::Harness;
use crewbus_protocol::Name;
use crewbus_repo::{
    Project,
    config::{self, AttemptLimits},
};

use crate::{
    executor::{CommandExecutor, Executor, HarnessExecutor, ModelExecutor, provider_name},
    log,
    program::find_program,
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

/// The settings for one attempt.
#[derive(Clone)]
pub struct WorkerSettings {
    pub executor: Rc<dyn Executor>,
    pub limits: AttemptLimits,
}

/// Reads a worker's settings again before each attempt.
pub struct SettingsReader {
    worker: Name,
    options: ExecutorOptions,
    current: WorkerSettings,
    /// Why the settings on disk are not in use. It is kept so that each error is logged only once.
    last_error: Option<String>,
}

impl SettingsReader {
    pub fn new(project: &Project, worker: &Name, options: ExecutorOptions) -> Result<Self> {
        let current = read_settings(project, worker, &options)?;
        Ok(Self { worker: worker.clone(), options, current, last_error: None })
    }

    pub fn current(&self) -> &WorkerSettings {
        &self.current
    }

    /// Reads the settings again. If they are invalid, as while the file is being edited, the last valid ones stay.
    pub fn refresh(&mut self, project: &Project) {
        match read_settings(project, &self.worker, &self.options) {
            Ok(settings) => {
                self.current = settings;
                self.last_error = None;
            }
            Err(error) => {
                let error = format!("{error:#}");
                if self.last_error.as_ref() != Some(&error) {
                    log::info(&self.worker, format!("it keeps its earlier settings: {error}"));
                }
                self.last_error = Some(error);
            }
        }
    }
}

fn read_settings(project: &Project, worker: &Name, options: &ExecutorOptions) -> Result<WorkerSettings> {
    let config = project.draft_config()?;
    let entry_name = options.entry.as_ref().unwrap_or(worker);
    let entry = config.workers.get(entry_name);
    if options.entry.is_some() {
        ensure!(entry.is_some(), "{} has no [workers.{entry_name}]", config::PATH);
    }
    Ok(WorkerSettings { executor: choose_executor(options, entry)?, limits: config.attempt_limits(entry) })
}

/// `entry` is the worker's entry under `[workers]`. If a harness and a provider share a name, the harness wins.
fn choose_executor(options: &ExecutorOptions, entry: Option<&config::WorkerConfig>) -> Result<Rc<dyn Executor>> {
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
        return Ok(Rc::new(CommandExecutor { command: find_program(words)? }));
    };

    // A worker that was started by hand also uses the entry with its name, if that names the same harness or provider.
    let entry = entry.filter(|entry| is_entry_for(entry, &harness_or_provider));
    let entry = entry.cloned().unwrap_or_default();
    match Harness::from_name(&harness_or_provider) {
        Some(harness) => Ok(Rc::new(harness_executor(harness, words, entry, options)?)),
        None => Ok(Rc::new(model_executor(harness_or_provider, &words, entry)?)),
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

fn harness_executor(
    harness: Harness,
    extra_args: Vec<OsString>,
    entry: config::WorkerConfig,
    options: &ExecutorOptions,
) -> Result<HarnessExecutor> {
    let mut command = find_program(vec![harness.program().into()]).with_context(|| {
        format!("install {} with `npm install -g {}`", harness.display_name(), harness.npm_package())
    })?;

    let mut args: Vec<_> = entry.args.into_iter().map(OsString::from).collect();
    args.extend(extra_args);
    let mut allowed_commands: Vec<_> = entry.allow.into_iter().map(|script| script.0).collect();
    allowed_commands.extend_from_slice(&options.allowed_commands);

    Ok(HarnessExecutor {
        harness,
        program: command.remove(0),
        model: entry.model,
        args,
        allowed_commands,
        auto_approve: options.auto_approve,
    })
}

fn model_executor(provider: String, extra_args: &[OsString], entry: config::WorkerConfig) -> Result<ModelExecutor> {
    ensure!(
        extra_args.is_empty() && entry.args.is_empty(),
        "{provider} is not a harness ({}), so it takes no command",
        Harness::list_ids()
    );
    let provider = match entry.model {
        Some(model) => format!("{}:{model}", provider_name(&provider)),
        None => provider,
    };
    Ok(ModelExecutor { provider })
}
