//! Leasing each file before it is edited, and letting go once its change is merged or discarded.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
    time::{Duration, SystemTime},
};

use crewbus_local::{environment::variable, files::resolve, time::millis};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, Resource, Timestamp,
    delegation::{AddFiles, Show, TaskSummary},
    lease::{self, AcquireForEdit, Lease, LeaveUnmerged, ShowUnmerged, UnmergedChange},
    sanitize_line,
};
use crewbus_repo::{Project, config_values::file_resource, unmerged::ChangeLocation};
use crewbus_views::text::ago;

use super::{
    TTL,
    trees::{Tree, Trees},
};

/// The pauses while lease takes a file into a task, which delegation tells it to.
const GROWTH_PAUSES_MS: [u64; 6] = [2, 4, 10, 30, 100, 300];

/// A change on another machine cannot be looked at, and after this long is taken to have been dealt with.
const REMOTE_MEMORY: chrono::TimeDelta = chrono::TimeDelta::days(7);

struct Held {
    file: File,
    since: Timestamp,
    /// The file's time when it was leased. Until that changes, or the turn ends, the tool may be waiting for permission.
    unwritten: Option<Option<SystemTime>>,
}

#[derive(Clone)]
struct File {
    tree: Rc<Tree>,
    path: String,
    resource: Resource,
}

#[derive(Default)]
pub struct Edits {
    held: BTreeMap<Fence, Held>,
    /// The unmerged changes that the model has been told of.
    told: Vec<(Resource, Timestamp)>,
}

pub enum Ruling {
    /// With what the model should know.
    Allowed(Vec<String>),
    Denied(String),
}

impl File {
    /// `None` for one that nobody could collide on.
    fn at(path: &Path, trees: &mut Trees) -> Option<Self> {
        let crewbus_local::files::ResolvedPath { existing, missing: rest } = resolve(path).ok()?;
        let tree = trees.containing(&existing)?;
        let inside: PathBuf =
            existing.strip_prefix(&tree.place.worktree).ok()?.components().chain(rest.components()).collect();
        let path = inside.to_str().filter(|path| !path.is_empty() && !inside.starts_with(".git"))?.to_owned();
        let resource =
            file_resource(&tree.repository, &path).filter(|_| !tree.is_set(|config| config.is_generated(&path)))?;
        Some(Self { tree, path, resource })
    }

    fn modified(&self) -> Option<SystemTime> {
        self.tree.project.git.directory.join(&self.path).metadata().and_then(|file| file.modified()).ok()
    }

    async fn is_ignored(&self) -> bool {
        self.tree.project.git.succeeds(&["check-ignore", "--quiet", "--", &self.path]).await.unwrap_or(false)
    }

    async fn leases(&self, client: &Client) -> Result<Vec<Lease>, Refusal> {
        client.list_all(|cursor| lease::List { resources: vec![self.resource.clone()], holder: None, cursor }).await
    }

    /// Why this lease keeps the session from editing the file, if it does.
    fn objection(&self, lease: &Lease, claims: &[TaskSummary], client: &Client) -> Option<String> {
        let (path, holder, is_own) = (sanitize_line(&self.path), &lease.holder, lease.holder == *client.me());
        let why = match (&lease.task_id, &lease.place) {
            _ if is_own && lease.revoked => {
                return Some(format!("your lease on {path} has been revoked; wait half a minute and try again."));
            }
            (Some(id), _) if is_own && claims.iter().any(|card| card.id == *id) => return None,
            (Some(id), _) if is_own => {
                return Some(format!(
                    "{path} is leased to your other task, {id}, until that has a verdict. Wait for it."
                ));
            }
            (None, Some(place)) if is_own && *place != self.tree.place => {
                let worktree = sanitize_line(&place.worktree);
                return Some(format!(
                    "{path} is leased to you ({holder}) for a change in {worktree}. Merge or discard that first."
                ));
            }
            _ if is_own => return None,
            (Some(id), _) => format!(" for task {id}"),
            (None, Some(place)) => format!(", who is changing it in {}", sanitize_line(&place.worktree)),
            (None, None) => String::new(),
        };
        Some(format!(
            "{path} is leased to {holder}{why}. Do not change it, through the shell either. Work on other files, write \
             to {holder} with the crewbus tool `send`, or wait for the file with `lease_acquire` and wait_seconds."
        ))
    }

    /// A change on this machine is looked at first, since it may have been merged after its session ended.
    async fn warning(
        &self,
        UnmergedChange { agent, place, since }: &UnmergedChange,
        client: &Client,
    ) -> Option<String> {
        let (own, worktree) = (&self.tree.place, sanitize_line(&place.worktree));
        if agent == client.me() && place == own {
            return None;
        }
        let there = Project::containing(Path::new(&place.worktree)).await.ok().flatten();
        let whereabouts = match place.host == own.host {
            false if chrono::Utc::now() - *since > REMOTE_MEMORY => return None,
            false => format!("in {worktree} on {}, unless it has been merged since", sanitize_line(&place.host)),
            true => {
                let found = match &there {
                    Some(project) => {
                        project.locate_unmerged_changes(std::slice::from_ref(&self.path), *since).await.ok()?.pop()?
                    }
                    None => self.tree.project.find_in_branch_or_stash(&self.path, *since).await.ok()?,
                };
                match found? {
                    ChangeLocation::Worktree => format!("in the worktree {worktree}"),
                    ChangeLocation::Stash => "in git's stash".to_owned(),
                    ChangeLocation::Branch(branch) => {
                        format!("on the branch {}, made in {worktree}", sanitize_line(branch))
                    }
                }
            }
        };
        Some(format!(
            "crewbus: {agent} changed {} {}, and that change is not merged. It is {whereabouts}. Read it and tell the \
             user, since yours may conflict with it.",
            sanitize_line(&self.path),
            ago(*since)
        ))
    }

    /// Has the session's task take the file, so that it stays leased until the verdict.
    async fn join_task(&self, task: &TaskSummary, client: &Client) -> Result<Vec<Lease>, Refusal> {
        let grow =
            AddFiles { id: task.id.clone(), fence: task.fence.unwrap_or_default(), files: vec![self.resource.clone()] };
        let has_grown = match client.call(&grow).await {
            Err(refusal) if !refusal.code.is_transient() => false,
            reply => reply?.task.files.contains(&self.resource),
        };
        for pause in GROWTH_PAUSES_MS.into_iter().filter(|_| has_grown) {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            if let leases @ [_, ..] = &self.leases(client).await?[..] {
                return Ok(leases.to_vec());
            }
        }
        Ok(Vec::new())
    }
}

/// Under `work`, only the wrapper's attempt counts.
async fn claims(client: &Client) -> Result<Vec<TaskSummary>, Refusal> {
    let mut claims = client.claimed_tasks().await?;
    claims.retain(|card| variable("CREWBUS_TASK_ID").is_none_or(|id| id == card.id.as_str()));
    Ok(claims)
}

impl Edits {
    async fn lease(&mut self, file: &File, claims: &[TaskSummary], client: &Client) -> Result<Ruling, Refusal> {
        let ask = ShowUnmerged { file: file.resource.clone() };
        let (mut leases, left) = tokio::try_join!(file.leases(client), client.call(&ask))?;
        let objection = |leases: &[Lease]| leases.iter().find_map(|lease| file.objection(lease, claims, client));
        if (leases.is_empty() || objection(&leases).is_some()) && file.is_ignored().await {
            return Ok(Ruling::Allowed(Vec::new()));
        }
        if let ([], [task, ..]) = (&leases[..], claims) {
            leases = file.join_task(task, client).await?;
        }
        // One that the model has waited for should end as any edit's does. A wrapper's is the wrapper's to end.
        let is_awaited = |lease: &Lease| {
            let is_plain = lease.place.is_none() && lease.task_id.is_none() && variable("CREWBUS_RUN").is_none();
            is_plain && lease.holder == *client.me() && lease.resources == [file.resource.clone()]
        };
        if leases.iter().all(is_awaited) {
            let edit = AcquireForEdit {
                file: file.resource.clone(),
                place: file.tree.place.clone(),
                ttl_ms: millis(Some(TTL)),
            };
            match client.call(&edit).await {
                Ok(reply) => leases = vec![reply.lease],
                Err(refusal)
                    if matches!(
                        refusal.code,
                        Code::LeaseHeld
                            | Code::AgentPaused
                            | Code::AgentQuarantined
                            | Code::AgentDisabled
                            | Code::BudgetExceeded
                            | Code::Forbidden
                    ) =>
                {
                    leases = file.leases(client).await?;
                    if leases.is_empty() {
                        return Ok(Ruling::Denied(refusal.message));
                    }
                }
                Err(refusal) => return Err(refusal),
            }
        }
        if let Some(objection) = objection(&leases) {
            // No lease stands in the way of mending the base.
            let task = match claims.first() {
                Some(card) => Some(client.call(&Show { id: card.id.clone() }).await?.task),
                None => None,
            };
            return Ok(if task.is_some_and(|task| task.is_base_repair()) {
                Ruling::Allowed(Vec::new())
            } else {
                Ruling::Denied(objection)
            });
        }
        for lease in leases.iter().filter(|lease| lease.place.is_some()) {
            self.held
                .insert(lease.fence, Held { file: file.clone(), since: lease.since, unwritten: Some(file.modified()) });
        }
        let news = left.unmerged.filter(|left| !self.told.contains(&(file.resource.clone(), left.since)));
        self.told.extend(news.iter().map(|left| (file.resource.clone(), left.since)));
        let Some(left) = news else { return Ok(Ruling::Allowed(Vec::new())) };
        Ok(Ruling::Allowed(Vec::from_iter(file.warning(&left, client).await)))
    }

    /// What was leased before a denial is unchanged, so the next sweep frees it.
    pub async fn admit(
        &mut self,
        paths: impl Iterator<Item = PathBuf>,
        trees: &mut Trees,
        client: &Client,
    ) -> Result<Ruling, Refusal> {
        let (claims, mut notes) = (claims(client).await?, Vec::new());
        let newest = self.held.keys().next_back().copied();
        for file in paths.filter_map(|path| File::at(&path, trees)) {
            match self.lease(&file, &claims, client).await? {
                Ruling::Allowed(more) => notes.extend(more),
                Ruling::Denied(why) => {
                    let just_leased = self.held.iter_mut().filter(|(fence, _)| Some(**fence) > newest);
                    just_leased.for_each(|(_, held)| held.unwritten = None);
                    return Ok(Ruling::Denied(
                        std::iter::once(format!("crewbus: {why}")).chain(notes).collect::<Vec<_>>().join("\n"),
                    ));
                }
            }
        }
        Ok(Ruling::Allowed(notes))
    }

    pub fn expect_no_writes(&mut self) {
        self.held.values_mut().for_each(|held| held.unwritten = None);
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// The leases whose changes are merged or discarded. If git cannot say, they are not.
    async fn settled(&self) -> Vec<Fence> {
        let mut by_tree: BTreeMap<&str, Vec<(Fence, &Held)>> = BTreeMap::new();
        for (fence, held) in self.held.iter().filter(|(_, held)| held.unwritten != Some(held.file.modified())) {
            by_tree.entry(&held.file.tree.place.worktree).or_default().push((*fence, held));
        }
        let mut settled = Vec::new();
        for all in by_tree.into_values() {
            let paths: Vec<_> = all.iter().map(|(_, held)| held.file.path.clone()).collect();
            let (_, first) = all[0];
            let found = first.file.tree.project.locate_unmerged_changes(&paths, first.since).await.unwrap_or_default();
            settled.extend(all.iter().zip(found).filter(|(_, found)| found.is_none()).map(|((fence, _), _)| *fence));
        }
        settled
    }

    /// Releases what is settled. The rest is left for others too if the session `is_leaving`, or has lost its worktree.
    pub async fn sweep(&mut self, is_leaving: bool, client: &Client) -> Result<(), Refusal> {
        let settled = self.settled().await;
        for fence in Vec::from_iter(self.held.keys().copied()) {
            let file = &self.held[&fence].file;
            let outcome = if settled.contains(&fence) {
                client.call(&lease::Release { resources: vec![file.resource.clone()], fence }).await
            } else if is_leaving || !Path::new(&file.tree.place.worktree).exists() {
                client.call(&LeaveUnmerged { fence }).await
            } else {
                continue;
            };
            match outcome {
                Err(refusal) if refusal.code.is_transient() => return Err(refusal),
                _ => self.held.remove(&fence),
            };
        }
        Ok(())
    }
}
