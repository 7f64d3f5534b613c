//! `task logs` and `task diff`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
    time::Duration,
};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Name, TaskId,
    delegation::{Show, WatchBoard},
    task::{Commit, Task},
};
use crewbus_repo::{Project, git::Git, refs::attempt_branch};
use serde::Serialize;
use serde_json::json;

use super::project_of;
use crate::{
    output::{BOLD, listing, paint, sanitize_line},
    session::Session,
};

const GLANCE: Duration = Duration::from_millis(250);
/// How many files that git does not know yet are shown.
const NEW_FILES: usize = 256;

#[derive(Serialize)]
struct Written {
    fence: Fence,
    agent: Name,
    text: String,
    #[serde(skip)]
    is_first: bool,
}

fn read_from(path: &Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}

/// What each attempt's log has gained since `read` was last moved.
fn news(project: &Project, task: &Task, read: &mut BTreeMap<Fence, u64>) -> Vec<Written> {
    let earlier = task.history.iter().map(|attempt| (attempt.fence, &attempt.agent));
    let attempts: BTreeMap<_, _> = earlier.chain(task.fence.zip(task.holder.as_ref())).collect();
    let gained = |(fence, agent): (Fence, &Name)| {
        let offset = read.entry(fence).or_default();
        let bytes = read_from(&project.log_directory(&task.id).join(fence.to_string()), *offset).ok()?;
        let (is_first, length) = (*offset == 0, bytes.iter().rposition(|byte| *byte == b'\n')? + 1);
        *offset += length as u64;
        Some(Written { fence, agent: agent.clone(), text: String::from_utf8_lossy(&bytes[..length]).into(), is_first })
    };
    attempts.into_iter().filter_map(gained).collect()
}

fn describe(written: &Written) -> String {
    let heading =
        written.is_first.then(|| paint(BOLD, format!("{}'s attempt (fence {})\n", written.agent, written.fence)));
    heading.unwrap_or_default() + &listing(&written.text)
}

pub async fn logs(id: TaskId, follow: bool, client: &Client, session: &Session) -> Result<()> {
    let show = Show { id };
    let mut task = client.call(&show).await?.task;
    let project = project_of(&task).await?;
    let mut read = BTreeMap::new();
    loop {
        let (logs, is_last) = (news(&project, &task, &mut read), !follow || !task.state.is_open());
        if !logs.is_empty() || (is_last && read.values().all(|length| *length == 0)) {
            session.show(&json!({ "id": task.id, "logs": logs }), |_| match &logs[..] {
                [] => format!("{} has no output in this clone.", sanitize_line(&task.id)),
                _ => logs.iter().map(describe).collect::<Vec<_>>().join("\n"),
            })?;
        }
        if is_last {
            return Ok(());
        }
        tokio::time::sleep(GLANCE).await;
        match client.call(&show).await {
            Err(refusal) if refusal.code.is_transient() => {}
            reply => task = reply?.task,
        }
    }
}

/// It takes no lock in the tree, which would be in the agent's way.
async fn uncommitted(git: &Git, start: &Commit) -> Result<String> {
    let fork = git.run(&["merge-base", start.as_str(), "HEAD"]).await?;
    let mut parts =
        vec![git.run(&["diff-index", "--patch", "--find-renames", "--ignore-submodules=dirty", &fork, "--"]).await?];
    for path in git.list(&["ls-files", "--others", "--exclude-standard"], &[]).await?.iter().take(NEW_FILES) {
        let flags = ["diff", "--no-index", "--no-ext-diff", "--no-textconv", "--no-color", "--", "/dev/null", path];
        parts.push(String::from_utf8_lossy(&git.output(&flags).await?.stdout).trim_end_matches('\n').to_owned());
    }
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("\n"))
}

/// What was merged, or else the latest work: in a worktree, submitted, or left by an attempt.
async fn change(project: &Project, task: &Task, client: &Client) -> Result<String> {
    let git = &project.git;
    if let Some(merge) = &task.merged {
        return git.merge_diff(&merge.commit, "--patch").await;
    }
    let head =
        client.call(&WatchBoard { repository: Some(project.repository().await?), ..WatchBoard::default() }).await?.head;
    let start = project.start_commit(head.as_ref(), &project.base_commit().await?).await?;
    let present = task.fence.map(|fence| (fence, task.submission.as_ref().and_then(|handed| handed.commit.as_ref())));
    let earlier = task.history.iter().rev().map(|attempt| (attempt.fence, attempt.commit.as_ref()));
    for (fence, commit) in present.into_iter().chain(earlier) {
        let branch = attempt_branch(&task.id, fence);
        if let Some(tree) = project.git_for_running_attempt(&task.id, fence).await?.filter(|_| commit.is_none()) {
            return uncommitted(&tree, &start).await;
        }
        if let Some(commit) = git.resolve_commit(commit.map_or(&branch, Commit::as_str)).await?
            && !git.is_ancestor(&commit, &start).await?
        {
            return git.diff(&[&format!("{start}...{commit}")]).await;
        }
    }
    Ok(String::new())
}

pub async fn diff(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let task = client.call(&Show { id }).await?.task;
    let diff = change(&project_of(&task).await?, &task, client).await?;
    session.show(&json!({ "id": task.id, "diff": diff }), |_| match diff.as_str() {
        "" => format!("{} has changed nothing in this clone.", sanitize_line(&task.id)),
        diff => listing(diff),
    })
}
