//! `crewbus run`: one command, as an agent, under leases.

use std::{ffi::OsString, time::Duration};

use anyhow::Result;
use crewbus_protocol::{
    Code, Name, Resource,
    lease::{Acquire, Renew},
};
use serde_json::json;

use super::{
    Pace, Program,
    keeper::Keeper,
    presence::{Presence, Stop},
    supervise::{Ended, Terms, supervise},
};
use crate::{group::exit_code, input, project, session::Session};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  crewbus run ana --lease src/db --lease port:5432 -- ./migrate.sh")]
pub struct Args {
    /// The agent to run it as; a new name is registered
    name: Name,
    /// A path, a glob or class:id to hold while the command runs
    #[arg(long = "lease", value_name = "RESOURCE")]
    leases: Vec<String>,
    /// How long to wait for the leases
    #[arg(long, value_name = "DURATION", value_parser = input::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    pace: Pace,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, session: &Session) -> Result<u8> {
    let (program, resources) = (Program::find(args.command)?, project::to_lease(&args.leases)?);
    let mut presence = Presence::begin(session, &args.name, None, &["run"], args.pace).await?;
    let ended = hold_and_run(&program, resources, args.wait.unwrap_or_default(), &mut presence).await;
    presence.end().await;
    let code = match ended? {
        Ended::Exited(status) => exit_code(status),
        Ended::Stopped(Stop::Signal(signal)) => 128 + signal as u8,
        Ended::Lost(refusal) | Ended::Stopped(Stop::Refused(refusal)) => {
            return Err(anyhow::Error::new(refusal).context("the command was stopped"));
        }
        Ended::Aborted(why) => anyhow::bail!("the command {why}; run it in the foreground"),
    };
    if session.json {
        session.show(&json!({ "exit_code": code }), |_| String::new())?;
    }
    Ok(code)
}

async fn hold_and_run(
    program: &Program,
    resources: Vec<Resource>,
    wait: Duration,
    presence: &mut Presence,
) -> Result<Ended> {
    presence.keep_to_budget().await?;
    let (mut command, client, mut keeper) = (program.command(), presence.client.clone(), None);
    presence.equip(&mut command);
    if !resources.is_empty() {
        let acquire =
            Acquire { resources: resources.clone(), ttl_ms: input::millis(Some(presence.pace.ttl())), shared: false };
        let succession = 2 * presence.pace.ttl();
        let acquiring = async {
            match client.wait(&acquire, wait).await {
                // An earlier run under this name has just been told to stop, and will let go.
                Err(refusal)
                    if refusal.code == Code::LeaseHeld && refusal.details["holder"] == client.me().as_str() =>
                {
                    client.wait(&acquire, succession).await
                }
                answer => answer,
            }
        };
        let fence = match presence.unless_stopped(acquiring).await {
            Ok(reply) => reply?.lease.fence,
            Err(stop) => return Ok(Ended::Stopped(stop)),
        };
        let keys: Vec<_> = resources.iter().map(Resource::key).collect();
        command.env("CREWBUS_FENCE", fence.to_string()).env("CREWBUS_FENCE_FOR", keys.join("\n"));
        keeper = Some(Keeper::start(&client, Renew { resources, fence, ttl_ms: None }, presence.pace));
    }
    presence.set_busy(true);
    supervise(command, presence, Terms { keeper: keeper.as_mut(), interactive: true }).await
}
