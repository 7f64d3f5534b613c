//! Moves the crew's branch to a stack's head, and asks the Chief about what someone else has committed there.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    delegation::{ReportStrayCommit, StackSummary},
    task::Commit,
};
use crewbus_repo::Project;

use crate::session::call_with_retries;

/// `last_head` is the head that the caller last mirrored, which saves looking for stray commits in it.
pub async fn mirror_head(
    client: &Client,
    project: &Project,
    stack: &StackSummary,
    head: &Commit,
    last_head: Option<&Commit>,
) -> Result<()> {
    while let Some(commit) = project.mirror(stack, head, last_head).await? {
        let mut replaces = Vec::new();
        for earlier in stack.stray_commits.iter().filter(|earlier| **earlier != commit) {
            let is_there = project.git.resolve_commit(earlier.as_str()).await?.is_some();
            if is_there && project.git.is_ancestor(earlier, &commit).await? {
                replaces.push(earlier.clone());
            }
        }
        // The report comes first, since a commit that has been kept is not found again.
        let report = ReportStrayCommit { stack: stack.id.clone(), commit, replaces };
        call_with_retries(client, &report).await?;
        project.keep_stray_commit(&report.commit, &report.replaces).await?;
    }
    Ok(())
}
