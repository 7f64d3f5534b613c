//! Separates a task's own work from what it was built on.
//!
//! A merge base with the present stack is not enough for that. The stack and the user's branch are both rewritten, so a
//! commit's history may hold what the user has since amended away, or a task that has been taken out.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{
    Fence, Name, TaskId,
    task::{Commit, Task},
};

use super::{message::is_commit_of, mirror::head_ref};
use crate::{
    Project,
    git::{Applied, Change, Git, Side, parse_commit},
    refs::{START_REFS, attempt_ref, encode_task_id},
};

/// How many earlier tips of each branch are taken from its reflog.
const MAX_EARLIER_TIPS: usize = 2_000;

/// The commits that a task's attempts have made.
pub struct OwnWork {
    /// Its `since` is empty if the work has no history in common with the stack.
    pub change: Change,
    /// Newest first. There are none if the commit is one that the stack or the branch has.
    pub commits: Vec<Commit>,
}

impl Git {
    /// The part of `commit`'s history that `others` lacks. Those are arguments of `git rev-list`, and `known` are
    /// further commits.
    pub(crate) async fn work_beyond(&self, commit: &Commit, known: &[Commit], others: &[&str]) -> Result<OwnWork> {
        let mut revisions = vec![commit.to_string()];
        revisions.extend(known.iter().map(|known| format!("^{known}")));
        let args =
            [&["rev-list", "--boundary", "--topo-order", "--ignore-missing", "--stdin", "--not"], others].concat();
        let listing = self.run_with_lines(&args, revisions).await?;

        let mut work = OwnWork { change: Change { commit: commit.clone(), since: Vec::new() }, commits: Vec::new() };
        for line in listing.lines() {
            match line.strip_prefix('-') {
                Some(boundary) => work.change.since.push(parse_commit(boundary)?),
                None => work.commits.push(parse_commit(line)?),
            }
        }
        if work.commits.is_empty() {
            work.change.since = vec![commit.clone()];
        }
        Ok(work)
    }

    /// The commits that these refs have been at, as far as their reflogs remember.
    pub(super) async fn earlier_tips(&self, references: &[String]) -> Result<Vec<Commit>> {
        let max_count = format!("--max-count={}", MAX_EARLIER_TIPS * references.len());
        let mut args = vec!["rev-list", "--walk-reflogs", "--ignore-missing", &max_count];
        args.extend(references.iter().map(String::as_str));
        args.push("--");
        self.run(&args).await?.lines().map(parse_commit).collect()
    }
}

impl Project {
    /// An agent that amends the commit which it started from takes that commit's change for its own. This leaves that
    /// part out again, by applying the work to the attempt's start. If that conflicts, `winner` settles it, and with no
    /// winner the work is returned as it is.
    pub async fn without_amended_start(
        &self,
        work: OwnWork,
        task: &TaskId,
        fence: Fence,
        winner: Option<Side>,
    ) -> Result<OwnWork> {
        let git = self.git.clone().with_author(&Name::chief());
        let Some(start) = git.resolve_commit(&attempt_ref(START_REFS, task, fence)).await? else { return Ok(work) };
        let [built_on] = &work.change.since[..] else { return Ok(work) };
        if work.commits.is_empty() || *built_on == start || !git.is_ancestor(built_on, &start).await? {
            return Ok(work);
        }
        if git.is_ancestor(&start, &work.change.commit).await? {
            return Ok(work);
        }

        let Applied::Clean(tree) = git.apply(&work.change, &start, |_| winner).await? else { return Ok(work) };
        let commit = git.commit_tree(&tree, &[&start], "The work of an attempt, on its start").await?;
        Ok(OwnWork { change: Change { commit, since: vec![start] }, ..work })
    }

    /// What `commit` has of the task's own. `head` is the commit that this is to be applied to.
    pub async fn own_work(&self, task: &Task, commit: &Commit, head: &Commit) -> Result<OwnWork> {
        let mut known = vec![head.clone()];
        known.extend(task.maintenance.iter().map(|maintenance| maintenance.commit.clone()));
        let starts = format!("--glob={START_REFS}/{}/*", encode_task_id(&task.id));
        let at_first_sight = self.git.work_beyond(commit, &known, &[&starts]).await?;
        if at_first_sight.commits.len() <= 1 && task.returns.is_none() {
            return Ok(at_first_sight);
        }

        let base = self.base_tip().await?;
        known.push(base.commit);
        let beyond_present = self.git.work_beyond(commit, &known, &[&starts]).await?;
        known.extend(self.git.earlier_tips(&[base.reference, head_ref(&self.base_branch().await?)]).await?);
        let mut work = self.git.work_beyond(commit, &known, &[&starts]).await?;

        // A task that was sent back has been on the stack itself. Its commit from then is its own all the same.
        let candidates = BTreeSet::from_iter(&beyond_present.commits);
        let bases = self.git.read_commits(work.change.since.iter().filter(|base| candidates.contains(base))).await?;
        for base in bases.iter().filter(|base| is_commit_of(&base.message, task)) {
            work.change.since.retain(|other| *other != base.id);
            work.change.since.push(base.first_parent()?.clone());
            work.commits.push(base.id.clone());
        }

        // Someone may have committed on the user's branch by mistake, and then have moved the commit to their own.
        Ok(if work.commits.is_empty() { beyond_present } else { work })
    }
}
