//! Leases each file before the session edits it, and releases the lease once the change is merged or discarded.

mod conflicts;
mod file;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crewbus_local::environment::variable;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Name, Refusal, Resource, Timestamp,
    delegation::{self, TaskSummary},
    lease::{self, Lease, LeaveUnmerged, ShowUnmerged, UnmergedChange},
};

use self::{
    conflicts::{describe_unmerged_change, find_lease_conflict},
    file::EditedFile,
};
use super::worktrees::Worktrees;

/// A refused lease with one of these codes means that the edit is not allowed. Any other code counts as an outage.
const DENIAL_CODES: [Code; 6] = [
    Code::LeaseHeld,
    Code::AgentPaused,
    Code::AgentQuarantined,
    Code::AgentDisabled,
    Code::BudgetExceeded,
    Code::Forbidden,
];

pub enum EditOutcome {
    /// The notes are things that the model should know about the files.
    Allowed {
        notes: Vec<String>,
    },
    Denied {
        reason: String,
    },
}

impl EditOutcome {
    const ALLOWED: Self = Self::Allowed { notes: Vec::new() };
}

/// Which leases to give up.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// Those whose changes are merged or discarded, and those whose worktree has been removed.
    Finished,
    /// Every one, because the session has ended or is idle.
    All,
}

/// The leases that the session holds for its edits.
#[derive(Default)]
pub struct EditLeases {
    held: BTreeMap<Fence, HeldLease>,
    /// The unmerged changes that the model has been told of already.
    reported_changes: Vec<ReportedChange>,
}

struct HeldLease {
    file: EditedFile,
    fence: Fence,
    since: Timestamp,
    /// This is set from the lease until the end of the turn.
    expected_write: Option<ExpectedWrite>,
}

/// A tool that has its lease may still be waiting for the user's permission. Until it writes, the file is unchanged,
/// and that must not be taken for a discarded change.
struct ExpectedWrite {
    /// The file's time when it was leased, or `None` if it did not exist.
    modified_at: Option<SystemTime>,
}

impl HeldLease {
    fn is_awaiting_write(&self) -> bool {
        self.expected_write.as_ref().is_some_and(|expected| expected.modified_at == self.file.modified_at())
    }
}

#[derive(PartialEq)]
struct ReportedChange {
    file: Resource,
    since: Timestamp,
}

impl EditLeases {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Records that no tool is still waiting to write a file.
    pub fn expect_no_more_writes(&mut self) {
        for held in self.held.values_mut() {
            held.expected_write = None;
        }
    }

    /// Leases the files of one tool call. If any of them is denied, so is the whole call.
    pub async fn acquire(
        &mut self,
        paths: &[PathBuf],
        worktrees: &mut Worktrees,
        client: &Client,
    ) -> Result<EditOutcome, Refusal> {
        let claimed_tasks = claimed_tasks(client).await?;
        let last_earlier_fence = self.held.keys().next_back().copied();

        let mut all_notes = Vec::new();
        for path in paths {
            let Some(file) = EditedFile::find(path, worktrees) else { continue };
            match self.acquire_one(&file, &claimed_tasks, client).await? {
                EditOutcome::Allowed { notes } => all_notes.extend(notes),
                EditOutcome::Denied { reason } => {
                    // The files that this call has leased so far will stay unchanged, so the next release frees them.
                    for held in self.held.values_mut() {
                        if last_earlier_fence.is_none_or(|earlier| held.fence > earlier) {
                            held.expected_write = None;
                        }
                    }
                    let mut lines = vec![format!("crewbus: {reason}")];
                    lines.extend(all_notes);
                    return Ok(EditOutcome::Denied { reason: lines.join("\n") });
                }
            }
        }
        Ok(EditOutcome::Allowed { notes: all_notes })
    }

    async fn acquire_one(
        &mut self,
        file: &EditedFile,
        claimed_tasks: &[TaskSummary],
        client: &Client,
    ) -> Result<EditOutcome, Refusal> {
        let me = client.me();
        let show_unmerged = ShowUnmerged { file: file.resource.clone() };
        let (mut leases, unmerged_reply) = tokio::try_join!(file.list_leases(client), client.call(&show_unmerged))?;

        // A file that git ignores needs no lease. Asking git is slow, so we do not if the file is ours already.
        let is_ours = !leases.is_empty() && find_lease_conflict(file, &leases, me, claimed_tasks).is_none();
        if !is_ours && file.is_ignored_by_git().await {
            return Ok(EditOutcome::ALLOWED);
        }

        if leases.is_empty()
            && let Some(task) = claimed_tasks.first()
        {
            leases = file.add_to_task(task, client).await?;
        }
        if needs_edit_lease(file, &leases, me) {
            match file.acquire_edit_lease(client).await {
                Ok(lease) => leases = vec![lease],
                Err(refusal) if DENIAL_CODES.contains(&refusal.code) => {
                    // If another agent was quicker, its lease gives the model a better explanation, below.
                    leases = file.list_leases(client).await?;
                    if leases.is_empty() {
                        return Ok(EditOutcome::Denied { reason: refusal.message });
                    }
                }
                Err(refusal) => return Err(refusal),
            }
        }

        if let Some(reason) = find_lease_conflict(file, &leases, me, claimed_tasks) {
            // No lease may hold up the repair of a red base.
            let is_exempt = is_repairing_base(claimed_tasks, client).await?;
            return Ok(if is_exempt { EditOutcome::ALLOWED } else { EditOutcome::Denied { reason } });
        }

        self.remember_edit_leases(file, &leases);
        let mut notes = Vec::new();
        if let Some(change) = &unmerged_reply.unmerged {
            notes.extend(self.report_once(file, change, me).await);
        }
        Ok(EditOutcome::Allowed { notes })
    }

    /// Only edit leases are ours to release. A task's lease, for one, ends with its task.
    fn remember_edit_leases(&mut self, file: &EditedFile, leases: &[Lease]) {
        for lease in leases.iter().filter(|lease| lease.place.is_some()) {
            let held = HeldLease {
                file: file.clone(),
                fence: lease.fence,
                since: lease.since,
                expected_write: Some(ExpectedWrite { modified_at: file.modified_at() }),
            };
            self.held.insert(lease.fence, held);
        }
    }

    /// A note about an unmerged change, unless the model has been told of that change before.
    async fn report_once(&mut self, file: &EditedFile, change: &UnmergedChange, me: &Name) -> Option<String> {
        let reported = ReportedChange { file: file.resource.clone(), since: change.since };
        if self.reported_changes.contains(&reported) {
            return None;
        }
        self.reported_changes.push(reported);
        describe_unmerged_change(file, change, me).await
    }

    /// Gives up leases. If a lease's change is still unmerged, the bus records that for the file's next editor.
    pub async fn release(&mut self, release: Release, client: &Client) -> Result<(), Refusal> {
        let merged_or_discarded = self.find_merged_or_discarded().await;
        let fences: Vec<Fence> = self.held.keys().copied().collect();
        for fence in fences {
            let file = &self.held[&fence].file;
            let outcome = if merged_or_discarded.contains(&fence) {
                client.call(&lease::Release { resources: vec![file.resource.clone()], fence }).await
            } else if release == Release::All || !Path::new(&file.worktree.location.worktree).exists() {
                client.call(&LeaveUnmerged { fence }).await
            } else {
                continue;
            };

            // Any other refusal means that the lease is no longer ours.
            if let Err(refusal) = outcome
                && refusal.code.is_transient()
            {
                return Err(refusal);
            }
            self.held.remove(&fence);
        }
        Ok(())
    }

    /// The fences of the leases whose changes are merged or discarded. If git cannot say, a change counts as neither.
    async fn find_merged_or_discarded(&self) -> Vec<Fence> {
        let mut by_worktree: BTreeMap<&str, Vec<&HeldLease>> = BTreeMap::new();
        for held in self.held.values().filter(|held| !held.is_awaiting_write()) {
            by_worktree.entry(&held.file.worktree.location.worktree).or_default().push(held);
        }

        let mut fences = Vec::new();
        for leases in by_worktree.into_values() {
            let oldest = leases[0];
            let paths: Vec<_> = leases.iter().map(|held| held.file.path.clone()).collect();
            let Ok(locations) = oldest.file.worktree.project.locate_unmerged_changes(&paths, oldest.since).await else {
                continue;
            };
            for (held, unmerged_location) in leases.iter().zip(locations) {
                if unmerged_location.is_none() {
                    fences.push(held.fence);
                }
            }
        }
        fences
    }
}

/// The tasks that the session is working on. Under `crewbus work`, only the worker's present task counts.
async fn claimed_tasks(client: &Client) -> Result<Vec<TaskSummary>, Refusal> {
    let mut tasks = client.claimed_tasks().await?;
    if let Some(worker_task_id) = variable("CREWBUS_TASK_ID") {
        tasks.retain(|task| task.id.as_str() == worker_task_id);
    }
    Ok(tasks)
}

/// Whether the file has no lease, or only an ordinary one that the model took while waiting for the file.
///
/// An edit lease replaces the ordinary one, so that it ends as any edit's does. That is not done under a worker or
/// `crewbus run`, which ends its own leases.
fn needs_edit_lease(file: &EditedFile, leases: &[Lease], me: &Name) -> bool {
    leases.iter().all(|lease| {
        let is_ordinary = lease.place.is_none() && lease.task_id.is_none();
        let is_ours_on_this_file = lease.holder == *me && lease.resources == [file.resource.clone()];
        is_ordinary && is_ours_on_this_file && variable("CREWBUS_RUN").is_none()
    })
}

async fn is_repairing_base(claimed_tasks: &[TaskSummary], client: &Client) -> Result<bool, Refusal> {
    let Some(claimed) = claimed_tasks.first() else { return Ok(false) };
    let task = client.call(&delegation::Show { id: claimed.id.clone() }).await?.task;
    Ok(task.is_base_repair())
}
