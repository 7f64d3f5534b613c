//! `crewbus start` and `stop`: a project's bus, workers and judges, in the background.

mod awake;
mod member;
mod roster;
pub mod supervisor;

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use crewbus_harness::Harness;
use crewbus_protocol::{Name, Workspace};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    bus::{HTTP_PORT, NATS_PORT, on_demand},
    home::{Home, is_locked, lock_file, locked},
    output::{joined, line, note, warn},
    project::{Project, config},
    session::{Intent, Session},
    wrapper::Pace,
};

/// The supervisor holds the first for as long as it lives. `start` and `stop` take turns by the second.
const LIFE_LOCK: &str = "life.lock";
const TURN_LOCK: &str = "turn.lock";
const RECORD: &str = "crew.json";

#[derive(clap::Args)]
#[command(
    after_help = "Name the workers in .crewbus/config.toml:\n\n  [workers.builder]\n  with = \"claude-code\"    \
                        # or codex, gemini, or command = \"ANY COMMAND\"\n  count = 3"
)]
pub struct StartArgs {
    /// The port for agents (NATS), if it starts the bus; 0 picks a free one
    #[arg(long, default_value_t = NATS_PORT)]
    port: u16,
    /// The port for HTTP; 0 picks a free one
    #[arg(long, default_value_t = HTTP_PORT)]
    http_port: u16,
    #[command(flatten)]
    pace: Pace,
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// Let the workers finish their tasks, and the judges their queue
    #[arg(long)]
    drain: bool,
}

#[derive(Serialize, Deserialize)]
struct Crew {
    /// The supervisor's.
    pid: i32,
    workspace: Workspace,
    workers: Vec<Name>,
    judges: Vec<Name>,
    logs: PathBuf,
}

/// What the supervisor tells `start`, on one line.
type Readiness = Result<Crew, String>;

fn directory(project: &Project) -> Result<PathBuf> {
    Ok(Home::find()?.join("crews").join(project.key()))
}

impl Crew {
    fn running_in(directory: &std::path::Path) -> Option<Self> {
        let record = is_locked(&directory.join(LIFE_LOCK)).then(|| std::fs::read(directory.join(RECORD)))?;
        serde_json::from_slice(&record.ok()?).ok()
    }

    fn describe(&self, heading: &str) -> String {
        let workers = match &self.workers[..] {
            [] => format!("none; `crewbus start --help` shows how to name them in {}", config::PATH),
            workers => joined(workers),
        };
        let logs = line(self.logs.display());
        format!("{heading}\n  workers  {workers}\n  judges   {}\n  logs     {logs}", joined(&self.judges))
    }
}

/// A worker whose program is missing would use up a task's attempts in seconds. One that `setup` may install is not judged.
pub fn require_programs(settings: &config::Config) -> Result<()> {
    for (name, config::Staffed(worker)) in &settings.workers {
        if let Some(harness) = worker.with.as_deref().and_then(Harness::named) {
            let (program, package) = (harness.program(), harness.package());
            ensure!(which::which(program).is_ok(), "{name} needs `{program}` on PATH; run `npm install -g {package}`");
        }
        let first = worker.command.as_ref().and_then(|script| script.0.split_whitespace().next());
        let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if let Some(program) = first.filter(is_plain).filter(|_| settings.setup.is_none()) {
            let found = Command::new("sh").args(["-c", r#"command -v -- "$0""#, program]).output()?.status.success();
            ensure!(found, "{name} runs `{program}`, which is not on PATH; install it, or correct {}", config::PATH);
        }
    }
    Ok(())
}

pub fn start(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let project = Project::required()?;
    // A mistake in the repository or its settings is better told from here than through a member's log.
    project.repository()?;
    let draft = project.draft_config()?;
    require_programs(&draft)?;
    if draft != project.config_at(&project.base()?)? {
        warn(format!("{} has changes; those to checks and `setup` count only once they are committed", config::PATH));
    }
    let directory = directory(&project)?;
    let _turn = locked(&directory.join(TURN_LOCK))?;
    if let Some(crew) = Crew::running_in(&directory) {
        return session.show(&crew, |crew| crew.describe("The crew is running already. To change it, stop it first."));
    }
    _ = std::fs::remove_file(directory.join(RECORD));
    let (log, mut command) = (directory.join(supervisor::LOG), Command::new(std::env::current_exe()?));
    command.args(["supervise", "--chief"]).args(args.ports()).arg(args.heartbeat()).current_dir(project.own_tree());
    let mut supervisor = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(lock_file(&log)?).spawn()?;
    let mut said = String::new();
    BufReader::new(supervisor.stdout.take().expect("it is piped")).read_line(&mut said)?;
    let readiness: Readiness =
        serde_json::from_str(&said).ok().with_context(|| format!("the crew did not start; see {}", log.display()))?;
    let crew = readiness.map_err(|why| supervisor.wait().map_or_else(Into::into, |_| anyhow!(why)))?;
    if let Some(why) = awake::obstacle() {
        warn(why);
    }
    session.show(&crew, |crew| {
        crew.describe(
            "The crew is running. Watch it with `crewbus status` or `crewbus dashboard`; `crewbus stop` ends it.",
        )
    })
}

/// Whether it was running.
fn stop_crew(project: &Project, drain: bool) -> Result<bool> {
    let directory = directory(project)?;
    let turn = locked(&directory.join(TURN_LOCK))?;
    let Some(crew) = Crew::running_in(&directory) else { return Ok(false) };
    kill(Pid::from_raw(crew.pid), if drain { Signal::SIGUSR1 } else { Signal::SIGTERM })?;
    turn.unlock()?;
    if drain {
        note("Waiting for the work in hand; `crewbus stop` cuts that short.");
    }
    Ok(lock_file(&directory.join(LIFE_LOCK))?.lock_shared().map(|()| true)?)
}

pub fn stop(StopArgs { drain }: StopArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let had_crew = Project::here()?.map_or(Ok(false), |project| stop_crew(&project, drain))?;
    let is_shared = roster::names_in_use(&crate::session::workspace()?).is_ok_and(|names| !names.is_empty());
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

impl StartArgs {
    fn ports(&self) -> [String; 2] {
        [format!("--port={}", self.port), format!("--http-port={}", self.http_port)]
    }

    fn heartbeat(&self) -> String {
        format!("--heartbeat={}ms", self.pace.heartbeat.as_millis())
    }
}
