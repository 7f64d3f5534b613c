//! The guard in git's `pre-push` and `reference-transaction` hooks. It stops an agent from moving the user's branch or
//! the integration branch without the Chief's approval.

use std::{fs, io};

use anyhow::Result;
use crewbus_repo::Project;

use super::{
    LazyClient,
    approval::{self, GuardedAction},
};
use crate::{git_hooks::GitHook, process::Process};

/// This file in the git directory identifies the last git process that was approved.
const LAST_APPROVED_FILE: &str = "crewbus/approved";

/// Reads the updates that git gives the hook on standard input, and returns a refusal if they have to be stopped.
pub async fn check_ref_updates(
    hook: GitHook,
    project: &Project,
    client: LazyClient<'_>,
    warnings: &mut Vec<String>,
) -> Result<()> {
    // One git command may run another, as `git pull` runs `git merge`. The first in this list runs the hook, and the
    // last is the one that the agent typed.
    let git_processes: Vec<_> =
        Process::ancestors().skip_while(|process| !process.is_git()).take_while(Process::is_git).collect();
    if git_processes.first().is_some_and(is_packing_refs) {
        return Ok(());
    }
    let Some(branch) = find_moved_branch(hook, project).await else { return Ok(()) };

    // One command may make several transactions. The first uses up the approval, so the others rely on this file.
    let typed_command = git_processes.last();
    let words = typed_command.map(|git| git.words.as_slice()).unwrap_or_default();
    let process_identity = format!("{:?} {words:?}", typed_command.map(|git| git.pid));
    let last_approved_file = project.common_dir.join(LAST_APPROVED_FILE);
    if fs::read_to_string(&last_approved_file).is_ok_and(|last_approved| last_approved == process_identity) {
        return Ok(());
    }

    if let Err(error) = approval::require_for_words(client.await, words, GuardedAction::MovesBranch(branch)).await {
        if hook == GitHook::ReferenceTransaction {
            let warning = "git may already have changed the files here; look with `git status`, and put them back";
            warnings.push(warning.to_owned());
        }
        return Err(error);
    }
    Ok(fs::write(last_approved_file, process_identity)?)
}

/// `git pack-refs` deletes and rewrites refs, but moves none.
fn is_packing_refs(git: &Process) -> bool {
    git.words.get(1).is_some_and(|subcommand| subcommand == "pack-refs")
}

/// The first guarded branch that the updates on standard input would move.
async fn find_moved_branch(hook: GitHook, project: &Project) -> Option<String> {
    let guarded_branches = project.guarded_branches().await;
    for line in io::stdin().lines().map_while(Result::ok) {
        if let Some(update) = RefUpdate::parse(&line)
            && let Some(branch) = update.name.strip_prefix("refs/heads/")
            && guarded_branches.iter().any(|guarded| guarded == branch)
            && (hook == GitHook::PrePush || update.changes_local_ref(project).await)
        {
            return Some(branch.to_owned());
        }
    }
    None
}

struct RefUpdate<'a> {
    /// The ref's full name. For a push, it is the name on the remote.
    name: &'a str,
    new_commit: &'a str,
}

impl<'a> RefUpdate<'a> {
    /// Git writes `OLD NEW REF` for a transaction, and `LOCAL-REF NEW REMOTE-REF OLD` for a push.
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split(' ').skip(1);
        let new_commit = fields.next()?;
        let name = fields.next()?;
        Some(Self { name, new_commit })
    }

    /// Whether the ref is missing, or is at another commit now. If git cannot say, the update is let through.
    async fn changes_local_ref(&self, project: &Project) -> bool {
        let Ok(current) = project.git.resolve_commit(self.name).await else { return false };
        current.is_none_or(|current| current.as_str() != self.new_commit)
    }
}
