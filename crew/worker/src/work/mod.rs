//! `crewbus work`: claims tasks one after another, and makes an attempt at each.

mod claim;
mod task_loop;

use anyhow::{Context, Result};
use crewbus_exec::listen_for_drain;
use crewbus_protocol::{
    Capability, Name, Role,
    capability::{ANSWER_CAPABILITY, WORK_CAPABILITY},
    usage::TokenCounts,
};
use serde::Serialize;
use tracing::Instrument;

use self::task_loop::TaskLoop;
use crate::{
    board::IdleOptions,
    context::WorkerContext,
    heartbeat::HeartbeatOptions,
    reviewer_kind::ReviewerKind,
    session::{AgentSession, ConnectOptions},
    settings::{ExecutorOptions, SettingsReader},
};

pub struct Options {
    pub name: Name,
    /// Its name before it was numbered or renamed.
    pub name_in_settings: Name,
    /// The worker's capabilities, besides those of its role.
    pub capabilities: Vec<Capability>,
    pub idle: IdleOptions,
    pub heartbeat: HeartbeatOptions,
}

/// What a worker did before it exited.
#[derive(Default, Serialize)]
pub struct WorkSummary {
    pub submitted: usize,
    pub failed: usize,
    /// What the harnesses that it ran have used.
    #[serde(skip_serializing_if = "TokenCounts::is_zero")]
    pub usage: TokenCounts,
}

/// A worker whose program has been found, and that has not joined the bus yet.
pub struct Worker {
    pub context: WorkerContext,
    options: Options,
    settings: SettingsReader,
}

impl Worker {
    pub fn new(options: Options, executor: ExecutorOptions, context: WorkerContext) -> Result<Self> {
        let settings = SettingsReader::new(&context.project, &options.name_in_settings, executor)?;
        Ok(Self { context, options, settings })
    }

    /// The worker's command or model as a reviewer. This is for a worker whose role makes it a judge.
    pub fn reviewer_kind(&mut self) -> Result<ReviewerKind> {
        self.settings.refresh(&self.context.project);
        let reviewer_kind = self.settings.current().program.as_reviewer();
        reviewer_kind.context("a judge takes a command that prints its verdict, or a provider, and no harness")
    }

    /// Joins the bus, and works until it is stopped or drained. With `--until-idle`, it also exits when the crew is
    /// idle.
    pub async fn run(self, connect_options: &ConnectOptions) -> Result<WorkSummary> {
        let Options { name, capabilities, heartbeat, .. } = &self.options;
        let span = tracing::debug_span!("worker", %name);
        let mut capabilities: Vec<_> = capabilities.iter().map(Capability::as_str).collect();
        capabilities.push(WORK_CAPABILITY);
        if !self.settings.current().program.needs_slot() {
            capabilities.push(ANSWER_CAPABILITY);
        }

        let drain = listen_for_drain()?;
        let mut session =
            AgentSession::begin(connect_options, name, Some(Role::Agent), &capabilities, *heartbeat).await?;
        session.log(format!("waiting for tasks {}", self.context.describe()));

        let result = TaskLoop::new(self, &mut session, drain).run().instrument(span).await;
        session.end().await;
        result
    }
}
