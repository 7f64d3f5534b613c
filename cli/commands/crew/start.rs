//! `crewbus start` and `stop`: run a project's bus, workers and judges in the background, and end them.

use anyhow::Result;
use crewbus_local::{
    connection::{DEFAULT_HTTP_PORT, DEFAULT_NATS_PORT},
    environment,
};
use crewbus_protocol::Branch;
use crewbus_repo::{Project, config};
use crewbus_views::text::joined;
use crewbus_worker::supervisor::{
    self, StartResult,
    control::{self, StartOutcome, StopMode, StopOutcome},
    record::CrewRecord,
};
use serde_json::json;

use super::work::HeartbeatArgs;
use crate::{
    logging::start_logging,
    output::{note, print, sanitize_line, warn},
    session::{Intent, Session},
    target::note_other_base,
};

#[derive(clap::Args)]
#[command(after_help = r#"Name the workers in .crewbus/config.toml:

  [workers.builder]
  with = "claude-code"
  count = 3

`crewbus work --help` names the other harnesses.
To run any other program, write command = "COMMAND" in place of `with`."#)]
pub struct StartArgs {
    /// The port that agents connect to (NATS), if a bus has to be started; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_NATS_PORT)]
    port: u16,
    /// The port for the dashboard and the other HTTP routes; 0 picks a free one
    #[arg(long, default_value_t = DEFAULT_HTTP_PORT)]
    http_port: u16,
    /// Work only for this branch of yours [default: for whichever branch each task was added on]
    #[arg(long)]
    branch: Option<Branch>,
    #[command(flatten)]
    heartbeat: HeartbeatArgs,
}

#[derive(clap::Args)]
pub struct StopArgs {
    /// First let the workers finish their current tasks, and the judges check what has been submitted
    #[arg(long)]
    drain: bool,
}

impl StartArgs {
    /// The arguments with which this program runs [`supervise`] with the same flags.
    fn supervisor_args(&self) -> Vec<String> {
        let mut args = vec!["supervise".to_owned(), "--chief".to_owned()];
        args.extend(self.port_flags());
        args.push(format!("--heartbeat={}ms", self.heartbeat.options().interval.as_millis()));
        args.extend(self.branch.iter().map(|branch| format!("--branch={branch}")));
        args
    }

    /// The arguments with which this program runs the bus.
    fn bus_args(&self) -> Vec<String> {
        let mut args = vec!["up".to_owned()];
        args.extend(self.port_flags());
        args
    }

    fn port_flags(&self) -> [String; 2] {
        [format!("--port={}", self.port), format!("--http-port={}", self.http_port)]
    }
}

pub async fn start(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let project = Project::require_current().await?.for_crew(args.branch.clone()).await?;
    if args.branch.is_none() {
        note_other_base(&project).await?;
    }

    match control::start(&project, &args.supervisor_args(), |warning| warn(warning)).await? {
        StartOutcome::Started(crew) => {
            let heading =
                "The crew is running. Watch it with `crewbus status` or `crewbus dashboard`; `crewbus stop` ends it.";
            session.show(&crew, |crew| describe_crew(heading, crew))
        }
        StartOutcome::AlreadyRunning(crew) => {
            let heading = "The crew is running already. It picks up changes to its settings without a restart.";
            session.show(&crew, |crew| describe_crew(heading, crew))
        }
    }
}

fn describe_crew(heading: &str, crew: &CrewRecord) -> String {
    let workers = if crew.workers.is_empty() {
        format!("none; `crewbus start --help` shows how to name them in {}", config::PATH)
    } else {
        joined(&crew.workers)
    };
    let judges = joined(&crew.judges);
    let logs = sanitize_line(crew.logs.display());
    let mut lines = vec![heading.to_owned()];
    if let Some(target) = &crew.target {
        let scope = if crew.only_branch.is_some() { ", and no other" } else { "" };
        lines.push(format!("  branch   {}{scope}", sanitize_line(target)));
    }
    lines.push(format!("  workers  {workers}\n  judges   {judges}\n  logs     {logs}"));
    for (name, renamed) in &crew.renamed {
        if crew.workers.contains(renamed) || crew.judges.contains(renamed) {
            lines.push(format!(
                "Another project has a {name}, so this one's is {renamed}. `--to {name}` reaches it from here."
            ));
        }
    }
    lines.join("\n")
}

pub async fn stop(StopArgs { drain }: StopArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    let project = Project::current().await?;
    let mode = if drain { StopMode::Drain } else { StopMode::Immediate };

    let outcome = control::stop(project.as_ref(), mode, || {
        if drain {
            note("Waiting for the crew to finish its current work. To stop it at once, run `crewbus stop`.");
        }
    })?;
    let message = match outcome {
        StopOutcome::CrewStopped => "The crew has stopped.",
        StopOutcome::BusStopped => "The bus has stopped. It starts again when a session or a command needs it.",
        StopOutcome::NothingRunning => "No crew that `crewbus start` started is running here.",
    };
    session.show(&json!({ "stopped": outcome != StopOutcome::NothingRunning }), |_| message.to_owned())
}

/// The hidden command that `start` runs in the background. It prints one line of JSON, which tells `start` whether the
/// crew has started.
pub async fn supervise(args: StartArgs, session: &Session) -> Result<()> {
    session.permit(Intent::Change)?;
    start_logging();
    let options = supervisor::Options {
        workspace: environment::workspace()?,
        bus_args: args.bus_args(),
        heartbeat: args.heartbeat.options(),
        only_branch: args.branch.clone(),
    };
    let project = Project::require_current().await?;

    let connect = async || session.connect(Intent::Read).await;
    let report_start = |result: StartResult| {
        // This fails if `start` has been interrupted meanwhile. The crew runs all the same.
        _ = print(&json!(result).to_string());
    };
    supervisor::run(options, project, connect, report_start).await
}
