//! `crewbus start` and `stop`: a project's bus, workers and judges, in the background.

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow};
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT},
    environment,
    files::{acquire_lock, open_lock_file},
    home::Home,
    on_demand,
};
use crewbus_repo::{Project, config};
use crewbus_views::text::joined;
use crewbus_worker::supervisor::{
    self, StartResult,
    record::{CrewRecord, RECORD_FILE, RUNNING_LOCK_FILE, crew_directory, names_in_use},
    require_programs, sleep_inhibitor,
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;

use crate::{
    commands::crew::work::HeartbeatArgs,
    logging::start_logging,
    output::{self, note, sanitize_line, warn},
    session::{Intent, Session},
};

/// `start` and `stop` take turns by it.
const TURN_LOCK: &str = "turn.lock";

#[derive(clap::Args)]
#[command(
    after_help = "Name the workers in .crewbus/config.toml:\n\n  [workers.builder]\n  with = \"claude-code\"    \
                        # or codex, gemini, or command = \"ANY COMMAND\"\n  count = 3"
)]
pub struct StartArgs {
    /// The port for agents (NATS), if it starts the bus; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_NATS_PORT)]
    port: u16,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// Let the workers finish their tasks, and the judges their queue
    #[arg(long)]
    drain: bool,
}

fn describe(crew: &CrewRecord, heading: &str) -> String {
    let workers = match &crew.workers[..] {
        [] => format!("none; `crewbus start --help` shows how to name them in {}", config::PATH),
        workers => joined(workers),
    };
    let logs = sanitize_line(crew.logs.display());
    format!("{heading}\n  workers  {workers}\n  judges   {}\n  logs     {logs}", joined(&crew.judges))
}

pub async fn start(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let project = Project::require_current().await?;
    // A mistake in the repository or its settings is better told from here than through a member's log.
    project.repository().await?;
    let draft = project.draft_config()?;
    require_programs(&draft)?;
    let committed = project.committed_config().await?;
    if draft != committed {
        let path = config::PATH;
        warn(format!(
            "{path} has changes; those to checks, `setup` and the sandbox count only once they are committed"
        ));
    }
    if !project.sandbox(&committed).await?.is_enabled() {
        warn("the sandbox is off, so agents and checks can read and change all that you can");
    }
    let directory = crew_directory(&project)?;
    let _turn = acquire_lock(&directory.join(TURN_LOCK))?;
    if let Some(crew) = CrewRecord::running_in(&directory) {
        return session.show(&crew, |crew| {
            describe(crew, "The crew is running already. It follows changes to its settings by itself.")
        });
    }
    crewbus_exec::files::remove(&directory.join(RECORD_FILE))?;
    let log = directory.join(supervisor::LOG_FILE);
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["supervise", "--chief"])
        .args(args.ports())
        .arg(args.heartbeat())
        .current_dir(project.main_worktree());
    let mut supervisor = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(open_lock_file(&log)?).spawn()?;
    let mut said = String::new();
    BufReader::new(supervisor.stdout.take().expect("it is piped")).read_line(&mut said)?;
    let readiness: StartResult =
        serde_json::from_str(&said).ok().with_context(|| format!("the crew did not start; see {}", log.display()))?;
    let crew = readiness.map_err(|why| supervisor.wait().map_or_else(Into::into, |_| anyhow!(why)))?;
    if let Some(why) = sleep_inhibitor::unavailable_reason() {
        warn(why);
    }
    session.show(&crew, |crew| {
        describe(
            crew,
            "The crew is running. Watch it with `crewbus status` or `crewbus dashboard`; `crewbus stop` ends it.",
        )
    })
}

/// Whether it was running.
fn stop_crew(project: &Project, drain: bool) -> Result<bool> {
    let directory = crew_directory(project)?;
    let turn = acquire_lock(&directory.join(TURN_LOCK))?;
    let Some(crew) = CrewRecord::running_in(&directory) else { return Ok(false) };
    kill(Pid::from_raw(crew.pid), if drain { Signal::SIGUSR1 } else { Signal::SIGTERM })?;
    turn.unlock()?;
    if drain {
        note("Waiting for the work in hand; `crewbus stop` cuts that short.");
    }
    Ok(open_lock_file(&directory.join(RUNNING_LOCK_FILE))?.lock_shared().map(|()| true)?)
}

pub async fn stop(StopArgs { drain }: StopArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let had_crew = Project::current().await?.map_or(Ok(false), |project| stop_crew(&project, drain))?;
    let is_shared = names_in_use(&environment::workspace()?).is_ok_and(|names| !names.is_empty());
    let had_bus = !is_shared && on_demand::stop(&Home::find()?)?;
    session.show(&json!({ "stopped": had_crew || had_bus }), |_| {
        match (had_crew, had_bus) {
            (true, _) => "The crew has stopped.",
            (false, true) => "The bus has stopped. It starts again when a session or a command needs it.",
            (false, false) => "No crew that `crewbus start` started is running here.",
        }
        .to_owned()
    })
}

/// The supervisor's own side. It tells `start` how the start went, on one line.
pub async fn supervise(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    start_logging();
    let bus_args = ["up".to_owned()].into_iter().chain(args.ports()).collect();
    let options =
        supervisor::Options { workspace: environment::workspace()?, bus_args, heartbeat: args.heartbeat.options() };
    // Whoever started us may have gone.
    let report = |readiness: StartResult| _ = output::print(&json!(readiness).to_string());
    supervisor::run(options, Project::require_current().await?, async || session.connect(Intent::Read).await, report)
        .await
}

impl StartArgs {
    fn ports(&self) -> [String; 2] {
        [format!("--port={}", self.port), format!("--http-port={}", self.http_port)]
    }

    fn heartbeat(&self) -> String {
        format!("--heartbeat={}ms", self.heartbeat.heartbeat.as_millis())
    }
}
