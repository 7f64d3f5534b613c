//! What does a worker's work, as its command line and the project's settings have it at this moment.

use std::ffi::OsString;

use anyhow::{Context, Result, ensure};
use crewbus_exec::{Access, shell};
use crewbus_harness::Harness;
use crewbus_protocol::Name;
use crewbus_repo::{
    Project,
    config::{self, AttemptLimits, Worker},
};

use crate::log;

/// As the command line gives them.
#[derive(Clone, Default)]
pub struct ExecutorOptions {
    /// The entry under `[workers]` that says what to run, in place of `with` and `command`.
    pub entry: Option<Name>,
    /// A harness or a provider.
    pub with: Option<String>,
    /// The command or, with a harness, further words for that.
    pub command: Vec<OsString>,
    /// What a harness with no sandbox may run beside the check.
    pub allow: Vec<String>,
    /// Lets a harness with no sandbox do anything.
    pub auto_approve: bool,
}

#[derive(Clone)]
pub enum Executor {
    Command(Vec<OsString>),
    Harness(HarnessExecutor),
    /// A provider's model, which has no files and no tools.
    Model(String),
}

#[derive(Clone)]
pub struct HarnessExecutor {
    pub harness: Harness,
    pub program: OsString,
    pub model: Option<String>,
    pub args: Vec<OsString>,
    pub allow: Vec<String>,
    pub auto_approve: bool,
}

#[derive(Clone)]
pub struct WorkerSettings {
    pub executor: Executor,
    pub limits: AttemptLimits,
}

/// Makes the program's path absolute, so that a typing mistake costs no attempt and a slot changes nothing.
pub fn find_program(mut command: Vec<OsString>) -> Result<Vec<OsString>> {
    let program = command.first_mut().context("there is no command to run")?;
    let found = which::which(&program)
        .ok()
        .with_context(|| format!("{} is not a program that can be run", program.display()))?;
    *program = std::path::absolute(found)?.into();
    Ok(command)
}

/// What an agent's command needs in the sandbox: its own files, even in the owner's tree, and the key and settings of
/// each harness that it runs.
pub fn access_for(command: &[OsString]) -> Access {
    let home = std::env::home_dir().unwrap_or_default();
    let mut access = Access { read: shell::files_run_by(command, &home), ..Access::default() };
    let mut harnesses: Vec<_> =
        shell::commands_in(command).iter().filter_map(|words| Harness::of_command(words)).collect();
    harnesses.sort_by_key(|harness| harness.id());
    harnesses.dedup();
    for harness in harnesses {
        access.add(harness.access());
    }
    access
}

impl Executor {
    /// A harness's name wins over a provider's.
    fn new(options: &ExecutorOptions, entry: Option<&Worker>) -> Result<Self> {
        let mut with = options.with.clone();
        let mut words = options.command.clone();
        if let Some(entry) = entry.filter(|_| options.entry.is_some()) {
            with = entry.with.clone();
            words = entry.command.iter().flat_map(|script| ["/bin/sh", "-c", &script.0]).map(OsString::from).collect();
        }
        let Some(with) = with else { return Ok(Self::Command(find_program(words)?)) };
        let harness = Harness::named(&with);
        // An entry of the same name adds to a worker that was started by hand, if it is for the same harness.
        let is_alike = |own: &String| *own == with || (harness.is_some() && Harness::named(own) == harness);
        let entry = entry.filter(|entry| entry.with.as_ref().is_some_and(is_alike)).cloned().unwrap_or_default();
        let Some(harness) = harness else {
            let has_words = !words.is_empty() || !entry.args.is_empty();
            ensure!(!has_words, "{with} is no harness (claude-code, codex or gemini), so it takes no command");
            let name = with.split(':').next().unwrap_or_default();
            return Ok(Self::Model(entry.model.map_or(with.clone(), |model| format!("{name}:{model}"))));
        };
        let found = find_program(vec![harness.program().into()]);
        let found =
            found.with_context(|| format!("install {} with `npm install -g {}`", harness.title(), harness.package()));
        Ok(Self::Harness(HarnessExecutor {
            harness,
            program: found?.remove(0),
            model: entry.model,
            args: entry.args.into_iter().map(OsString::from).chain(words).collect(),
            allow: entry.allow.into_iter().map(|script| script.0).chain(options.allow.iter().cloned()).collect(),
            auto_approve: options.auto_approve,
        }))
    }

    pub fn is_model(&self) -> bool {
        matches!(self, Self::Model(_))
    }
}

/// Reads a worker's settings again before each attempt.
pub struct SettingsReader {
    name: Name,
    options: ExecutorOptions,
    current: WorkerSettings,
    /// Why the settings on disk are not in use.
    problem: Option<String>,
}

fn read(project: &Project, name: &Name, options: &ExecutorOptions) -> Result<WorkerSettings> {
    let config = project.draft_config()?;
    let entry = config.workers.get(options.entry.as_ref().unwrap_or(name));
    if let Some(wanted) = &options.entry {
        ensure!(entry.is_some(), "{} has no [workers.{wanted}]", config::PATH);
    }
    Ok(WorkerSettings { executor: Executor::new(options, entry)?, limits: config.attempt_limits(entry) })
}

impl SettingsReader {
    pub fn new(project: &Project, name: &Name, options: ExecutorOptions) -> Result<Self> {
        Ok(Self { current: read(project, name, &options)?, name: name.clone(), options, problem: None })
    }

    /// While the file is half edited, the worker goes on with the last settings that made sense.
    pub fn refresh(&mut self, project: &Project) -> WorkerSettings {
        match read(project, &self.name, &self.options) {
            Ok(settings) => {
                self.current = settings;
                self.problem = None;
            }
            Err(error) => {
                let problem = format!("{error:#}");
                if self.problem.as_ref() != Some(&problem) {
                    log(&self.name, format!("it keeps its earlier settings: {problem}"));
                }
                self.problem = Some(problem);
            }
        }
        self.current.clone()
    }
}
