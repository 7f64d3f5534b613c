//! An unfinished task, with what the service knows about it beyond what replies show.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::{
    Fence, Name, Resource, RunId, TaskId, Timestamp, limits, pluralize,
    role::RoleLimits,
    task::{Task, TaskState},
};
use serde::{Deserialize, Serialize};

use super::ready_queue::{ContendedResource, QueueKey, Urgency};

/// An unfinished task and its bookkeeping.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub task: Task,
    /// The service's version when the task was added.
    #[serde(rename = "added")]
    pub added_version: u64,
    /// The service's version when the task entered its current state.
    #[serde(rename = "since")]
    pub state_version: u64,
    pub reservation: Option<Reservation>,
    /// The run that has the claim.
    pub run: Option<RunId>,
    pub claimed_at: Option<Timestamp>,
    pub submitted_at: Option<Timestamp>,
    /// The limits that the latest attempt has from its holder's role.
    #[serde(rename = "terms")]
    pub role_limits: Option<RoleLimits>,
    /// Why the claim can no longer be renewed.
    #[serde(rename = "revoked")]
    pub revoked_reason: Option<String>,
    /// Everyone who has ever held an attempt, each with the number of its claims since the task was last reopened.
    pub authors: BTreeMap<Name, u32>,
    /// By judge.
    #[serde(rename = "examinations")]
    pub reviews: BTreeMap<Name, Reviews>,
    /// The length of the longest chain of dependent tasks that begins with this one, in the units of
    /// [`Task::critical_path_weight`].
    #[serde(rename = "rank")]
    pub critical_path: u64,
    /// A hash of the description that an imported plan last gave it.
    #[serde(rename = "plan")]
    pub plan_hash: Option<String>,
    /// The lease that made its last reservation fail, until that lease ends.
    #[serde(rename = "obstacle")]
    pub blocking_lease: Option<BlockingLease>,
    /// The resource that was taken when a claim last skipped this task.
    #[serde(rename = "behind")]
    pub skipped_for: Option<ContendedResource>,
    /// The canceled tasks that it still waits for. While there are any, the task is *stranded*.
    #[serde(rename = "stranded_by")]
    pub canceled_blockers: BTreeSet<TaskId>,
    /// The author that it was returned to. For a while, it is offered to nobody else.
    pub kept_for: Option<Name>,
}

/// A claim that waits for the `lease` service to lease the task's files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub fence: Fence,
    pub holder: Name,
    pub run: Option<RunId>,
    pub ttl_ms: u64,
    /// The key of the pending `claim` request.
    #[serde(rename = "ticket")]
    pub request_key: String,
}

/// A lease that belongs to no task, and that overlaps a task's files.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BlockingLease {
    pub holder: Name,
    pub resource: Resource,
    /// The key of the `claim` request that ran into it.
    #[serde(rename = "ticket")]
    pub request_key: String,
}

/// The reviews that one judge has begun of the current submission.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reviews {
    pub count: u32,
    #[serde(rename = "last")]
    pub last_began_at: Timestamp,
}

/// Who has a task's attempt or reservation, and with which fence.
#[derive(Clone, Copy)]
pub(crate) struct Grant<'a> {
    pub holder: &'a Name,
    pub fence: Fence,
}

impl Entry {
    pub fn new(task: Task, plan_hash: Option<String>, version: u64) -> Self {
        Self {
            critical_path: task.critical_path_weight(),
            task,
            added_version: version,
            state_version: version,
            reservation: None,
            run: None,
            claimed_at: None,
            submitted_at: None,
            role_limits: None,
            revoked_reason: None,
            authors: BTreeMap::new(),
            reviews: BTreeMap::new(),
            plan_hash,
            blocking_lease: None,
            skipped_for: None,
            canceled_blockers: BTreeSet::new(),
            kept_for: None,
        }
    }

    /// The reservation or the attempt that is under way. An attempt lasts until its verdict.
    pub fn grant(&self) -> Option<Grant<'_>> {
        match &self.reservation {
            Some(reservation) => Some(Grant { holder: &reservation.holder, fence: reservation.fence }),
            None => Some(Grant { holder: self.task.holder.as_ref()?, fence: self.task.fence? }),
        }
    }

    pub fn urgency(&self) -> Urgency {
        Urgency {
            priority: Reverse(self.task.priority),
            critical_path: Reverse(self.critical_path),
            added_version: self.added_version,
        }
    }

    /// The ready queue that the task belongs in, if it is ready and not reserved.
    pub fn queue_key(&self) -> Option<QueueKey> {
        let task = &self.task;
        if task.state != TaskState::Ready || self.reservation.is_some() {
            return None;
        }
        Some(QueueKey {
            to: task.to.clone().or_else(|| self.kept_for.clone()),
            repository: task.repository.clone(),
            base: task.base.clone(),
            needs: task.needs.clone(),
            scope: task.scope.clone(),
            names_files: !task.files.is_empty(),
            accepts_report: task.accepts_report(),
            has_been_rejected: task.has_been_rejected(),
        })
    }

    /// Whether the agent has claimed the task as often as these limits allow.
    pub fn has_used_all_iterations(&self, name: &Name, role_limits: Option<RoleLimits>) -> bool {
        let Some(max_iterations) = role_limits.and_then(|limits| limits.max_iterations) else { return false };
        self.authors.get(name).is_some_and(|claims| *claims >= max_iterations)
    }

    /// How long the holder's role lets the attempt last, while the task is claimed.
    pub fn attempt_timeout(&self) -> Option<Duration> {
        if self.task.state != TaskState::Claimed {
            return None;
        }
        let seconds = self.role_limits?.timeout_seconds?;
        Some(Duration::from_secs(seconds.into()))
    }

    /// The task's deadline, while it applies. It does not apply to a submitted task, since that has a result.
    pub fn active_deadline(&self) -> Option<Timestamp> {
        let state = self.task.state;
        if state.is_open() && state != TaskState::Verifying { self.task.deadline } else { None }
    }

    /// Why a judge cannot pass the submission on its own, if that is so.
    pub fn review_reason(&self) -> Option<&String> {
        self.task.submission.as_ref()?.needs_review.as_ref()
    }

    /// Says why the task is `failed`, in words that follow its name, such as "failed 4 times".
    pub fn describe_failure(&self) -> String {
        if let Some(last) = self.task.history.last()
            && self.has_used_all_iterations(&last.agent, self.role_limits)
        {
            let iterations = pluralize(self.authors[&last.agent] as usize, "iteration");
            return format!("used all {iterations} that the role of {} allows", last.agent);
        }
        if let Some(lost_workers) = self.task.lost_workers.filter(|count| *count >= limits::MAX_LOST_WORKERS) {
            return format!("lost its worker {lost_workers} times");
        }
        format!("failed {}", pluralize(self.task.charged_attempts() as usize, "time"))
    }

    /// Lists the capabilities that the task needs, for a message.
    pub fn describe_needs(&self) -> String {
        let names: Vec<&str> = self.task.needs.iter().map(|need| need.as_str()).collect();
        names.join(", ")
    }
}
