//! `crewbus judge`: gives verdicts, and keeps `crew/integration` at the head that the ledger names.
//!
//! The verdict's record is the commit point. A merge is stored under a ref before it, and the branch moves after it,
//! so a judge can die at any step and the next one finds either no verdict or a branch to repair.

mod blame;
mod candidate;
mod context;
mod jobs;
mod queue;
mod review;
mod sweep;
mod validate;
mod verdicts;

use anyhow::Result;
use crewbus_exec::drain_signal;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Name, Role, access::Whoami};

use self::{context::JudgeContext, queue::Queue};
pub use self::{context::Tally, review::Opinion};
use crate::{
    Connection, HeartbeatOptions, IdleOptions, WorkerContext,
    session::{AgentSession, Stop},
};

/// A judge's default name, and the capability that it reports.
pub const JUDGE: &str = "judge";

pub struct Options {
    pub name: Name,
    /// Who reviews what has passed its checks.
    pub opinion: Option<Opinion>,
    pub idle: IdleOptions,
    pub heartbeat: HeartbeatOptions,
}

pub async fn run(options: Options, worker: WorkerContext, connection: &Connection) -> Result<Tally> {
    let Options { name, opinion, idle, heartbeat } = options;
    if let Some(Opinion::Model(provider)) = &opinion {
        review::calibrated_model(provider, &Client::connect(&connection.endpoint, &connection.token).await?).await?;
    }
    let drain = drain_signal()?;
    let mut session = AgentSession::begin(connection, &name, Some(Role::Judge), &[JUDGE], heartbeat).await?;
    session.log(format!("waiting for submissions {}", worker.describe()));
    let context = JudgeContext::new(worker, opinion, &session);
    let judging = async {
        if !context.call(&Whoami {}).await?.member.roles.contains(&Role::Judge) {
            let cure = format!("the Chief makes it one with `crewbus token issue {name} --role judge`");
            return Err(Code::Forbidden.because(format!("{name} is no judge; {cure}")).into());
        }
        Queue::new(&context, idle).run(drain).await
    };
    let result = session.unless_stopped(judging).await.unwrap_or_else(Stop::into_result);
    context.let_slots_rest().await;
    session.end().await;
    result.map(|()| context.tally.take())
}
