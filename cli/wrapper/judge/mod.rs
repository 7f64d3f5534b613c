//! `crewbus judge`: gives verdicts, and keeps `crew/integration` at the head that the ledger names.
//!
//! The verdict's record is the commit point. A merge is stored under a ref before it, and the branch moves after it,
//! so a judge can die at any step and the next one finds either no verdict or a mirror to repair.

mod blame;
mod court;
mod queue;
mod review;
mod rulings;
mod runs;
mod sweep;
mod trial;

use std::ffi::OsString;

use anyhow::Result;
use crewbus_protocol::{Code, Name, Role, access::Whoami, count};

pub use self::review::Opinion;
use self::{
    court::{Court, Tally},
    queue::Queue,
};
use super::{Pace, Program, drain_signal, idle::Until, presence::Presence, work::Bench};
use crate::{
    project::INTEGRATION,
    session::{Intent, Session},
};

/// A judge's default name, and the capability that it reports.
pub const JUDGE: &str = "judge";

#[derive(clap::Args)]
pub struct Args {
    /// The name to judge under; each judge needs its own [default: the token's, or judge]
    name: Option<Name>,
    /// Do not print the command's output; `crewbus task logs` has it
    #[arg(long)]
    quiet: bool,
    #[command(flatten)]
    until: Until,
    #[command(flatten)]
    pace: Pace,
    /// A calibrated model to give its opinion once the checks have passed, as NAME or NAME:MODEL
    #[arg(long, value_name = "PROVIDER", conflicts_with = "command")]
    with: Option<String>,
    /// A command to give its opinion once the checks have passed, in the role `judge`
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    crate::session::endpoint()?;
    let own = Some(session.token(Intent::Change)?.name).filter(|name| !name.is_chief());
    let name = args.name.or(own).unwrap_or_else(|| JUDGE.parse().expect("it is a name"));
    let program = (!args.command.is_empty()).then(|| Program::find(args.command)).transpose()?;
    let opinion = program.map(Opinion::Command).or(args.with.map(Opinion::Model));
    let bench = Bench::set_up(&name, opinion.is_some().then_some(JUDGE), !args.quiet, session).await?;
    preside(&name, bench, opinion, args.until, args.pace, session).await
}

pub async fn preside(
    name: &Name,
    bench: Bench,
    opinion: Option<Opinion>,
    until: Until,
    pace: Pace,
    session: &Session,
) -> Result<()> {
    if let Some(Opinion::Model(provider)) = &opinion {
        review::calibration(provider, &session.connect(Intent::Read).await?).await?;
    }
    let drain = drain_signal()?;
    let mut presence = Presence::begin(session, name, Some(Role::Judge), &[JUDGE], pace).await?;
    presence.say(format!("waiting for submissions in {}", bench.project.git.directory.display()));
    let court = Court::new(bench, opinion, &presence);
    let sitting = async {
        if !court.call(&Whoami {}).await?.member.roles.contains(&Role::Judge) {
            let cure = format!("the Chief makes it one with `crewbus token issue {name} --role judge`");
            return Err(Code::Forbidden.because(format!("{name} is no judge; {cure}")).into());
        }
        Queue::new(&court, until).sit(drain).await
    };
    let result = presence.unless_stopped(sitting).await.unwrap_or_else(|stop| stop.into_result());
    presence.end().await;
    result?;
    session.show(&*court.tally.borrow(), |Tally { passed, rejected, returned, referred }| {
        format!(
            "{name} merged {} into {INTEGRATION}, rejected {rejected}, returned {returned} and left {referred} for a person.",
            count(*passed, "task")
        )
    })
}
