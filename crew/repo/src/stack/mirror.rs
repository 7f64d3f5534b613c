//! Keeps the crew's branch at its stack's head. The ledger records the head, and the branch in git follows it.

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{Branch, delegation::StackSummary, task::Commit};

use crate::{
    INTEGRATION_BRANCH, Project,
    git::{Applied, parse_commit},
    refs::encode_name,
};

/// The branch of each stack but the one that the crew was started on.
const OTHER_STACK_BRANCHES: &str = "crew/stacks";
/// The branches that keep what someone else has committed on a crew's branch.
const KEPT_BRANCHES: &str = "refs/heads/crew/kept";
/// A ref for each stack that only the crew moves. Its reflog has all the heads that the stack has had.
const HEAD_REFS: &str = "refs/crewbus/stacks";

const MISSING_HEAD: &str = "the head of the stack is not in this repository; workers and judges must share one clone";

/// A crew's branch as git has it.
struct CrewBranch {
    reference: String,
    tip: Option<Commit>,
    is_checked_out: bool,
    /// Where it should be. It is `None` if it should not exist.
    wanted: Option<Commit>,
}

/// The name of the branch that mirrors a stack.
pub fn crew_branch(stack: &StackSummary) -> String {
    if stack.is_primary { INTEGRATION_BRANCH.to_owned() } else { format!("{OTHER_STACK_BRANCHES}/{}", stack.id.base) }
}

pub(super) fn head_ref(base: &Branch) -> String {
    format!("{HEAD_REFS}/{}", encode_name(base.as_str()))
}

impl Project {
    /// The tips of the crew's branches.
    pub(crate) async fn crew_branch_tips(&self) -> Result<Vec<Commit>> {
        let patterns = [INTEGRATION_BRANCH, OTHER_STACK_BRANCHES].map(|name| format!("refs/heads/{name}"));
        let listing = self.git.run(&["for-each-ref", "--format=%(objectname)", &patterns[0], &patterns[1]]).await?;
        listing.lines().map(parse_commit).collect()
    }

    /// The commit from which new work starts: the stack's head if it has unshipped work, and otherwise `tip`.
    pub async fn start_commit(&self, head: Option<&Commit>, tip: &Commit) -> Result<Commit> {
        let Some(head) = head else { return Ok(tip.clone()) };
        let is_merged = self.git.is_ancestor(head, tip).await.context(MISSING_HEAD)?;
        Ok(if is_merged { tip.clone() } else { head.clone() })
    }

    pub async fn require_head(&self, head: &Commit) -> Result<()> {
        ensure!(self.git.resolve_commit(head.as_str()).await?.is_some(), MISSING_HEAD);
        Ok(())
    }

    /// Keeps a commit that is about to become the stack's head from `git gc`, and notes that it is the crew's own.
    pub async fn keep_head(&self, base: &Branch, head: &Commit) -> Result<()> {
        let reference = head_ref(base);
        self.git.update_own_ref(&reference, &["update-ref", "--create-reflog", &reference, head.as_str()]).await
    }

    /// Forgets the heads that another ledger's stack has had, so that its unshipped work is not taken for this one's.
    pub async fn forget_heads(&self, base: &Branch) -> Result<()> {
        let reference = head_ref(base);
        self.git.update_own_ref(&reference, &["update-ref", "-d", &reference]).await
    }

    /// Moves the stack's branch to `head`, unless it is checked out. `last_head` is where the caller last put it.
    ///
    /// If someone else has committed on the branch, it stays too, and that commit is returned. Pass it to
    /// [`Self::keep_stray_commit`], and call this again.
    pub async fn mirror(
        &self,
        stack: &StackSummary,
        head: &Commit,
        last_head: Option<&Commit>,
    ) -> Result<Option<Commit>> {
        for branch in self.read_crew_branches(stack, head).await? {
            if branch.tip == branch.wanted {
                continue;
            }
            if let Some(tip) = branch.tip.as_ref().filter(|tip| Some(*tip) != last_head)
                && self.has_stray_commits(tip, head, &stack.id.base).await?
            {
                return Ok(Some(tip.clone()));
            }
            if !branch.is_checked_out && !self.is_being_rebased(&branch.reference) {
                self.move_crew_branch(&branch).await?;
            }
        }
        Ok(None)
    }

    /// A stack has `crew/integration` if it is the primary one. Any other has a branch only while it has tasks.
    async fn read_crew_branches(&self, stack: &StackSummary, head: &Commit) -> Result<Vec<CrewBranch>> {
        let unread = |name: String, wanted: Option<&Commit>| CrewBranch {
            reference: format!("refs/heads/{name}"),
            tip: None,
            is_checked_out: false,
            wanted: wanted.cloned(),
        };
        let needs_own_branch = !stack.is_primary && stack.base_commit.as_ref() != Some(head);
        let mut branches =
            vec![unread(format!("{OTHER_STACK_BRANCHES}/{}", stack.id.base), needs_own_branch.then_some(head))];
        if stack.is_primary {
            branches.push(unread(INTEGRATION_BRANCH.to_owned(), Some(head)));
        }

        let mut args = vec!["for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)"];
        args.extend(branches.iter().map(|branch| branch.reference.as_str()));
        let listing = self.git.run(&args).await?;
        for line in listing.lines() {
            if let [reference, commit, worktree] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && let Some(branch) = branches.iter_mut().find(|branch| branch.reference == reference)
            {
                branch.tip = Some(parse_commit(commit)?);
                branch.is_checked_out = !worktree.is_empty();
            }
        }
        Ok(branches)
    }

    /// Moves the branch only if it is still where it was read, so that a commit made meanwhile is not lost.
    async fn move_crew_branch(&self, branch: &CrewBranch) -> Result<()> {
        let reference = branch.reference.as_str();
        let old_tip = branch.tip.as_ref().map_or("", Commit::as_str);
        match &branch.wanted {
            Some(head) => self.git.update_own_ref(reference, &["update-ref", reference, head.as_str(), old_tip]).await,
            None => self.git.update_own_ref(reference, &["update-ref", "-d", reference, old_tip]).await,
        }
    }

    /// Whether `tip` has a commit that no stack has had, that is not kept already, and that the user's branch lacks.
    async fn has_stray_commits(&self, tip: &Commit, head: &Commit, base: &Branch) -> Result<bool> {
        let listing = self.git.run(&["for-each-ref", "--format=%(refname)", HEAD_REFS]).await?;
        let mut references: Vec<String> = listing.lines().map(str::to_owned).collect();
        let mut known = vec![head.clone()];
        if let Some(base_tip) = self.read_branch(base).await? {
            references.push(base_tip.reference);
            known.push(base_tip.commit);
        }
        if !references.is_empty() {
            known.extend(self.git.earlier_tips(&references).await?);
        }

        let others = [HEAD_REFS, KEPT_BRANCHES].map(|prefix| format!("--glob={prefix}/*"));
        let work = self.git.work_beyond(tip, &known, &[&others[0], &others[1]]).await?;
        let commits = self.git.read_commits(&work.commits).await?;
        if commits.is_empty() || commits.iter().any(|commit| commit.parents.len() < 2) {
            return Ok(!commits.is_empty());
        }

        // Someone has only merged their branch in. That matters if they changed something while they did.
        match self.git.apply(&work.change, head, |_| None).await? {
            Applied::Clean(tree) => Ok(!self.git.file_changes(head.as_str(), &tree).await?.is_empty()),
            Applied::Conflicted(_) => Ok(true),
        }
    }

    /// Gives a stray commit a branch of its own, in place of those of the earlier ones that it builds on.
    pub async fn keep_stray_commit(&self, commit: &Commit, replaces: &[Commit]) -> Result<()> {
        let branch_of = |commit: &Commit| format!("{KEPT_BRANCHES}/{}", commit.short());
        self.git.set_ref(&branch_of(commit), commit).await?;
        for earlier in replaces {
            if self.git.worktree_of(&branch_of(earlier)).await?.is_none() {
                // This fails if someone has moved or deleted that branch, which is then theirs to keep.
                _ = self.git.run(&["update-ref", "-d", &branch_of(earlier), earlier.as_str()]).await;
            }
        }
        Ok(())
    }
}
