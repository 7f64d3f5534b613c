//! Lists the tasks that shipping a commit would bring to the base branch.

use anyhow::Result;
use crewbus_protocol::{TaskId, task::Commit};

use crate::Project;

/// Only this many of the newest commits are searched for tasks.
const MAX_COMMITS: usize = 1_000;
/// Prints three lines for each commit: its id, its `Task` trailer and its subject.
const LOG_FORMAT: &str = "--format=%H%n%(trailers:key=Task,valueonly,separator=%x20)%n%s";

/// A task whose work is on the integration branch.
pub struct IncludedTask {
    pub id: TaskId,
    pub title: String,
    /// The merge that brought it in.
    pub commit: Commit,
}

/// Parses an entry in [`LOG_FORMAT`]. Returns `None` unless the commit is the judge's merge of a task.
fn parse_task_merge(entry: &str) -> Option<IncludedTask> {
    let lines: Vec<_> = entry.lines().collect();
    let [commit, id, subject] = lines[..] else { return None };
    let title = subject.strip_prefix(&format!("Merge {id}: "))?.to_owned();
    Some(IncludedTask { id: id.parse().ok()?, title, commit: commit.parse().ok()? })
}

impl Project {
    /// The tasks that `commit` has and the base branch lacks, oldest first.
    ///
    /// They are read from git, which knows what the base branch contains even after a squash.
    pub async fn included_tasks(&self, commit: &Commit) -> Result<Vec<IncludedTask>> {
        let range = format!("{}..{commit}", self.base_commit().await?);
        let max_count = format!("--max-count={MAX_COMMITS}");
        let args = ["log", "--first-parent", "--no-show-signature", &max_count, LOG_FORMAT, &range];

        let mut tasks = Vec::new();
        for entry in self.git.list(&args, &[]).await? {
            let Some(task) = parse_task_merge(&entry) else { continue };
            // The log is newest first, so the base branch has all the remaining ones too.
            if self.base_contains(&task.commit).await? {
                break;
            }
            tasks.push(task);
        }
        tasks.reverse();
        Ok(tasks)
    }
}
