//! What all of one judge's merge candidates share.

use std::{cell::RefCell, collections::BTreeSet, fmt::Display};

use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{Name, Refusal, Resource, Verb};
use crewbus_repo::{Project, config_values::file_resource};
use serde::Serialize;
use tokio::sync::watch;

use super::{reviewer::Reviewer, slot_pool::SlotPool};
use crate::{context::WorkerContext, log, reviewer_kind::ReviewerKind, session::call_with_retries};

/// What a judge did before it exited.
#[derive(Default, Serialize)]
pub struct VerdictCounts {
    pub passed: usize,
    pub rejected: usize,
    pub returned: usize,
    pub referred: usize,
}

/// A judge's connection, its slots, and its record of flaky and proven checks.
///
/// All candidates run on one thread, so `RefCell` is enough.
pub struct JudgeContext {
    pub worker: WorkerContext,
    pub client: Client,
    /// Only a judge with an isolated role has one.
    pub reviewer: Option<Reviewer>,
    pub secrets: Secrets,
    pub slots: SlotPool,
    /// The checks that are running, over all stacks.
    pub running_checks: watch::Sender<usize>,
    pub verdict_counts: RefCell<VerdictCounts>,
    /// The labels of the checks that have both failed and passed on one commit.
    pub flaky_checks: RefCell<BTreeSet<String>>,
    /// Check commands that belong to single tasks, and that merged work has passed. So the base should pass them.
    pub proven_checks: RefCell<BTreeSet<String>>,
}

impl JudgeContext {
    pub fn new(worker: WorkerContext, reviewer_kind: Option<ReviewerKind>, client: Client, secrets: Secrets) -> Self {
        let isolated_role = worker.role.clone().filter(|role| role.constraints.limits.isolated);
        Self {
            reviewer: isolated_role.map(|role| Reviewer { kind: reviewer_kind, role }),
            secrets,
            slots: SlotPool::new(worker.project.clone(), client.me().clone()),
            running_checks: watch::Sender::new(0),
            client,
            verdict_counts: RefCell::default(),
            flaky_checks: RefCell::default(),
            proven_checks: RefCell::default(),
            worker,
        }
    }

    pub fn name(&self) -> &Name {
        self.client.me()
    }

    pub fn project(&self) -> &Project {
        &self.worker.project
    }

    pub fn log(&self, text: impl Display) {
        log::info(self.name(), text);
    }

    /// See [`call_with_retries`].
    pub async fn call<V: Verb>(&self, request: &V) -> Result<V::Reply, Refusal> {
        call_with_retries(&self.client, request).await
    }

    /// The names under which these paths of the repository are leased.
    pub fn file_resources(&self, paths: &[String]) -> Vec<Resource> {
        paths.iter().filter_map(|path| file_resource(&self.worker.repository, path)).collect()
    }
}
