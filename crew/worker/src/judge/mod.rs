//! `crewbus judge`: gives verdicts on submissions, and keeps each stack on its base branch.
//!
//! The parts:
//!
//! - The crate `crewbus-queue` decides what is checked on top of what, and when a verdict is due. It does no I/O.
//! - `driver` carries out what each stack's queue decides.
//! - `candidate` builds one submission or one replay in a slot, runs its check, and reports the finding to the bus.
//! - `gates` has the rules that a submission must pass, besides its check.
//! - `jobs` runs `setup`, checks, generators and the hook in a slot, and `checker` tells flaky failures from real ones.
//! - `new_tests` runs a merged task's new tests without its change.
//! - `trial` lets `crewbus init` try a check.
//! - `catch_up` lets a command of the Chief's replay a stack while no judge is running.
//!
//! The verdict's record in the ledger is the commit point. The commit is stored under a ref before that, and the crew's
//! branch moves after it. So a judge can die at any step, and the next one finds either no verdict or a branch to repair.

mod candidate;
pub(crate) mod catch_up;
mod check_history;
mod checker;
mod cleanup;
mod context;
mod diffs;
mod driver;
mod gates;
pub(crate) mod jobs;
mod new_tests;
mod queue_lock;
mod queue_position;
mod reviewer;
mod slot_pool;
pub mod trial;

use anyhow::Result;
use crewbus_exec::{Secrets, listen_for_drain};
use crewbus_nats::Client;
use crewbus_protocol::capability::JUDGE_CAPABILITY;
use crewbus_protocol::{Code, Name, Role, access::Whoami};
use tracing::Instrument;

pub use self::context::VerdictCounts;
use self::{context::JudgeContext, driver::JudgeDriver};
pub use crate::reviewer_kind::ReviewerKind;
use crate::{
    board::IdleOptions,
    context::WorkerContext,
    heartbeat::HeartbeatOptions,
    run::progress::ProgressWatcher,
    session::{AgentSession, ConnectOptions},
};

pub struct Options {
    pub name: Name,
    /// What reviews a submission after it has passed its check.
    pub reviewer_kind: Option<ReviewerKind>,
    pub idle: IdleOptions,
    pub heartbeat: HeartbeatOptions,
}

/// Joins the bus, and judges until it is stopped or drained. With `--until-idle`, it also exits when the crew is idle.
pub async fn run(options: Options, worker: WorkerContext, connect_options: &ConnectOptions) -> Result<VerdictCounts> {
    let name = &options.name;
    if let Some(ReviewerKind::Model(provider)) = &options.reviewer_kind {
        let client = Client::connect(&connect_options.endpoint, &connect_options.token).await?;
        reviewer::require_calibrated(provider, &client).await?;
    }

    let drain = listen_for_drain()?;
    let progress = ProgressWatcher::new(name, worker.project.draft_config());
    let mut session = AgentSession::begin_with_stall_limit(
        connect_options,
        name,
        Some(Role::Judge),
        &[JUDGE_CAPABILITY],
        options.heartbeat,
        progress.stall_limit(),
    )
    .await?;
    session.log(format!("waiting for submissions {}", worker.describe()));

    let context = JudgeContext::new(
        worker,
        options.reviewer_kind,
        session.client.clone(),
        Secrets::with_token(&session.token.reveal()),
    );
    let driver = JudgeDriver::new(&context, &session, options.idle);
    let judging = async {
        require_judge_role(&context).await?;
        driver.run(drain).await
    };
    let judging = progress.watch(session.reporter.clone(), judging);
    let span = tracing::debug_span!("judge", %name);
    let result = match session.unless_stopped(judging.instrument(span)).await {
        Ok(result) => result,
        Err(stop) => stop.into_result(),
    };

    context.slots.settle().await;
    session.end().await;
    result?;
    Ok(context.verdict_counts.take())
}

async fn require_judge_role(context: &JudgeContext) -> Result<()> {
    let member = context.call(&Whoami {}).await?.member;
    if member.roles.contains(&Role::Judge) {
        return Ok(());
    }
    let name = context.name();
    let remedy = format!("the Chief makes it one with `crewbus token issue {name} --role judge`");
    Err(Code::Forbidden.because(format!("{name} is not a judge; {remedy}")).into())
}
