//! What all of one judge's merge candidates share.

use std::{cell::RefCell, fmt::Display, rc::Rc};

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, Resource, StackId, Verb,
    task::{Commit, Task},
};
use crewbus_repo::{Project, config::Config};
use serde::Serialize;
use tokio::sync::watch;

use super::{
    check_history::CheckHistory,
    diffs::{DiffWriter, StoredDiffs},
    jobs::{JobRunner, JobSettings},
    reviewer::Reviewer,
    slot_pool::SlotPool,
};
use crate::{
    artifacts::StoredLog, context::WorkerContext, log, reviewer_kind::ReviewerKind, session::call_with_retries,
    stack::Stack,
};

/// What a judge did before it exited.
#[derive(Default, Serialize)]
pub struct VerdictCounts {
    pub passed: usize,
    pub rejected: usize,
    pub returned: usize,
    pub referred: usize,
}

/// The owner's branch as it was last read.
#[derive(Clone)]
pub struct OwnersBranch {
    pub stack: StackId,
    pub tip: Commit,
    /// The settings at that tip.
    pub config: Rc<Config>,
}

/// A judge's connection, its slots, and what it remembers about checks.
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
    pub history: CheckHistory,
    pub stored_diffs: StoredDiffs,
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
            history: CheckHistory::default(),
            stored_diffs: StoredDiffs::default(),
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

    /// Stores the diffs that the stack's unshipped tasks lack.
    pub async fn store_missing_diffs(&self, branch: &OwnersBranch) -> Result<()> {
        let stack = Stack::read(&self.client, &branch.stack).await?;
        if stack.summary.unshipped == 0 {
            return Ok(());
        }
        let project = self.project().on_branch(&branch.stack.base);
        let copied_files = project.files_to_copy(&branch.config).await?;
        let secrets = self.worker.output_sink(&self.secrets, &copied_files, None).secrets;
        self.diff_writer(&project, &branch.config, &secrets).store_missing(&stack).await
    }

    pub fn diff_writer<'a>(&'a self, project: &'a Project, config: &'a Config, secrets: &'a Secrets) -> DiffWriter<'a> {
        DiffWriter { client: &self.client, project, config, secrets, stored: &self.stored_diffs }
    }

    /// Takes a slot, to run jobs on `base` and on commits that build on it. Their output goes to `log`.
    pub async fn job_runner(
        &self,
        branch: &OwnersBranch,
        base: &Commit,
        task: Option<&Task>,
        log: Option<&StoredLog>,
    ) -> Result<JobRunner> {
        let copied_files = self.project().files_to_copy(&branch.config).await?;
        let mut sink = self.worker.output_sink(&self.secrets, &copied_files, log);
        sink.echo_to_stderr = false;

        let settings = JobSettings {
            judge: self.name().clone(),
            task: task.map(|task| task.id.clone()),
            owners_tip: branch.tip.clone(),
            config: branch.config.clone(),
            base: base.clone(),
            copied_files,
            sink,
            running_checks: self.running_checks.clone(),
        };
        Ok(JobRunner::new(self.slots.take_free_slot(&branch.stack.base).await?, settings))
    }

    /// The names under which these paths of the repository are leased.
    pub fn file_resources(&self, paths: &[String]) -> Vec<Resource> {
        paths.iter().filter_map(|path| Resource::real_file(&self.worker.repository, path)).collect()
    }
}
