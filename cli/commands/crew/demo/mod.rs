//! `crewbus demo`: a scripted crew, on a real bus, runs into four common problems and recovers from each.
//!
//! `environment` has the temporary repository and its processes, `narrator` prints what happens, and `scenarios` says
//! what to do. `agent.sh` stands in for an AI agent.

mod environment;
mod narrator;
mod scenarios;

use std::future::pending;

use anyhow::{Context, Result};
use crewbus_exec::Interrupts;
use crewbus_protocol::delegation::Tasks;
use serde_json::json;

use self::{environment::DemoEnvironment, narrator::Narrator, scenarios::Scenarios};
use crate::{
    output::{BOLD, paint},
    session::Session,
};

const INTRODUCTION: &str = "A real bus, a judge and three workers are running in a temporary git repository.
The workers are shell scripts standing in for AI agents. Each timed line is an event from the ledger.";

const NEXT_STEPS: &str = "  crewbus init
  crewbus start
  crewbus task add \"Fix the flaky login test\" --files src/login --check \"npm test\"
  crewbus work ana --with claude-code

To use any other agent, run `crewbus work ana -- COMMAND`. The command gets its brief on standard input.
To have `crewbus start` run your workers for you, name them in .crewbus/config.toml; see `crewbus start --help`.";

#[derive(clap::Args)]
pub struct Args {
    /// Keep the temporary repository, to look at afterwards
    #[arg(long)]
    keep: bool,
    /// Keep the bus, the crew and the dashboard running until Ctrl-C
    #[arg(long)]
    stay: bool,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let mut environment = DemoEnvironment::create().await?;
    let mut interrupts = Interrupts::listen()?;
    let result_unless_interrupted = tokio::select! {
        result = run_scenarios(&mut environment, &args, session) => Some(result),
        _ = interrupts.next() => None,
    };

    let logs = environment.logs();
    environment.stop_processes().await?;
    let kept_repository = if args.keep { Some(environment.keep()) } else { None };

    let Some(result) = result_unless_interrupted else { return Ok(()) };
    let tasks = result.with_context(|| format!("{logs}the demo went wrong"))?;
    session.show(&tasks, |_| {
        let kept = kept_repository.map(|path| format!("\nThe repository is kept at {}.\n", path.display()));
        let heading = paint(BOLD, "To do the same with a real agent, in your own repository:");
        format!("{}\n{heading}\n\n{NEXT_STEPS}", kept.unwrap_or_default())
    })
}

/// Returns the finished tasks. With `--stay` it prints them itself, and never returns.
async fn run_scenarios(environment: &mut DemoEnvironment, args: &Args, session: &Session) -> Result<Tasks> {
    let bus = environment.start_bus().await?;
    let dashboard_url = environment.dashboard_url(&bus).await?;

    let narrator = Narrator::new(bus.chief.clone(), session);
    narrator.print(&format!("{}\n{INTRODUCTION}", paint(BOLD, "crewbus demo")))?;
    let hint = if args.stay { "" } else { " (--stay keeps that open afterwards)" };
    narrator.print(&format!("Watch it at {dashboard_url}{hint}"))?;

    let tasks = Scenarios { environment, chief: &bus.chief, narrator }.run().await?;
    if !args.stay {
        return Ok(tasks);
    }

    // The first URL may have been used, and each signs in only once.
    let url = environment.dashboard_url(&bus).await?;
    session.show(&json!({ "url": url, "tasks": tasks.tasks }), |_| {
        format!("\nThe crew is still running, until Ctrl-C. Add a task at {url}")
    })?;
    pending().await
}
