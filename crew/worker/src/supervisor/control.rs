//! Starts and stops a project's supervisor from another process. This is the work of `crewbus start` and `stop`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Result, bail};
use crewbus_local::{
    environment,
    files::{acquire_lock, open_lock_file},
    home::Home,
    on_demand,
};
use crewbus_repo::{Project, config};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    LOG_FILE, StartResult,
    member::DRAIN_SIGNAL,
    programs::require_programs,
    record::{CrewRecord, RECORD_FILE, RUNNING_LOCK_FILE, crew_directory, is_any_crew_running},
    sleep_inhibitor,
};

/// `start` and `stop` lock this file, so that only one of them acts on a crew at a time.
const CONTROL_LOCK_FILE: &str = "turn.lock";

pub enum StartOutcome {
    Started(CrewRecord),
    AlreadyRunning(CrewRecord),
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopMode {
    /// Running attempts and checks are interrupted.
    Immediate,
    /// The workers finish their tasks first, and the judges their queue.
    Drain,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopOutcome {
    CrewStopped,
    /// There was no crew, but there was a bus that had been started on demand.
    BusStopped,
    NothingRunning,
}

/// Starts the project's crew in the background, unless it is running already, and waits until it is ready.
///
/// `supervisor_args` are the arguments with which our own program runs [`super::run`], and prints its [`StartResult`]
/// as one line of JSON. `warn` is given anything that the user should know, even if the start then fails.
pub async fn start(project: &Project, supervisor_args: &[String], warn: impl Fn(&str)) -> Result<StartOutcome> {
    check_settings(project, &warn).await?;

    let crew_directory = crew_directory(project)?;
    let _control_lock = lock_control(&crew_directory)?;
    if let Some(crew) = CrewRecord::running_in(&crew_directory) {
        return Ok(StartOutcome::AlreadyRunning(crew));
    }
    crewbus_exec::files::remove(&crew_directory.join(RECORD_FILE))?;
    let crew = spawn_supervisor(project, supervisor_args, &crew_directory.join(LOG_FILE))?;

    if let Some(reason) = sleep_inhibitor::unavailable_reason() {
        warn(&reason);
    }
    Ok(StartOutcome::Started(crew))
}

/// Reports a mistake in the repository or its settings directly, so that the user need not find it in a member's log.
async fn check_settings(project: &Project, warn: &impl Fn(&str)) -> Result<()> {
    project.repository().await?;
    let draft = project.draft_config()?;
    require_programs(&draft)?;

    let committed = project.committed_config().await?;
    if draft != committed {
        let path = config::PATH;
        warn(&format!(
            "{path} has changes; those to checks, `setup` and the sandbox count only once they are committed"
        ));
    }
    if !project.sandbox(&committed).await?.is_enabled() {
        warn("the sandbox is off, so agents and checks can read and change all that you can");
    }
    Ok(())
}

/// Runs a supervisor, and waits for it to report whether the crew has started.
fn spawn_supervisor(project: &Project, args: &[String], log_path: &Path) -> Result<CrewRecord> {
    let mut supervisor = Command::new(std::env::current_exe()?)
        .args(args)
        .current_dir(project.users_worktree())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(open_lock_file(log_path)?)
        .spawn()?;
    let stdout = supervisor.stdout.take().expect("it is piped");
    let mut report = String::new();
    BufReader::new(stdout).read_line(&mut report)?;

    let Ok(start_result) = serde_json::from_str::<StartResult>(&report) else {
        bail!("the crew did not start; see {}", log_path.display());
    };
    match start_result {
        Ok(crew) => Ok(crew),
        Err(reason) => {
            // It exits once it has stopped the members that did start.
            supervisor.wait()?;
            bail!(reason)
        }
    }
}

/// Stops the project's crew, and then a bus that was started on demand, unless another crew is using that.
///
/// `before_waiting` is called once a crew has been told to stop.
pub fn stop(project: Option<&Project>, mode: StopMode, before_waiting: impl FnOnce()) -> Result<StopOutcome> {
    let had_crew = match project {
        Some(project) => stop_crew(project, mode, before_waiting)?,
        None => false,
    };
    // The crews cannot be listed if none has ever run on this machine.
    let has_other_crews = is_any_crew_running(&environment::workspace()?).unwrap_or(false);
    let had_bus = if has_other_crews { false } else { on_demand::stop(&Home::find()?)? };

    if had_crew {
        Ok(StopOutcome::CrewStopped)
    } else if had_bus {
        Ok(StopOutcome::BusStopped)
    } else {
        Ok(StopOutcome::NothingRunning)
    }
}

/// Returns whether the crew was running.
fn stop_crew(project: &Project, mode: StopMode, before_waiting: impl FnOnce()) -> Result<bool> {
    let crew_directory = crew_directory(project)?;
    let control_lock = lock_control(&crew_directory)?;
    let Some(crew) = CrewRecord::running_in(&crew_directory) else { return Ok(false) };
    let signal = match mode {
        StopMode::Immediate => Signal::SIGTERM,
        StopMode::Drain => DRAIN_SIGNAL,
    };
    kill(Pid::from_raw(crew.pid), signal)?;
    // A second `stop` must be able to cut a drain short.
    control_lock.unlock()?;

    before_waiting();
    // The supervisor holds this lock until it exits.
    open_lock_file(&crew_directory.join(RUNNING_LOCK_FILE))?.lock_shared()?;
    Ok(true)
}

fn lock_control(crew_directory: &Path) -> Result<File> {
    acquire_lock(&crew_directory.join(CONTROL_LOCK_FILE))
}
