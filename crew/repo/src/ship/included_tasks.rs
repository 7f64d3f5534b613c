//! The tasks that a commit would bring to the user's branch.

use anyhow::Result;
use crewbus_protocol::{TaskId, task::Commit};

use crate::Project;

const MAX_TASKS: usize = 1_000;

pub struct IncludedTask {
    pub id: TaskId,
    pub title: String,
    /// The merge that brought it in.
    pub commit: Commit,
}

fn read_merge(entry: &str) -> Option<IncludedTask> {
    let [commit, id, subject] = entry.lines().collect::<Vec<_>>()[..] else { return None };
    let title = subject.strip_prefix(&format!("Merge {id}: "))?.to_owned();
    Some(IncludedTask { id: id.parse().ok()?, title, commit: commit.parse().ok()? })
}

impl Project {
    /// Oldest first. It is read from git, which knows what the user's branch has, even after a squash.
    pub async fn included_tasks(&self, commit: &Commit) -> Result<Vec<IncludedTask>> {
        let range = format!("{}..{commit}", self.base().await?);
        let most = format!("--max-count={MAX_TASKS}");
        let format = "--format=%H%n%(trailers:key=Task,valueonly,separator=%x20)%n%s";
        let entries =
            self.git.list(&["log", "--first-parent", "--no-show-signature", &most, format, &range], &[]).await?;
        let mut tasks = Vec::new();
        for task in entries.iter().filter_map(|entry| read_merge(entry)) {
            if self.has(&task.commit).await? {
                break;
            }
            tasks.push(task);
        }
        tasks.reverse();
        Ok(tasks)
    }
}
