//! The tasks that a commit would bring to the user's branch.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Name, TaskId, delegation::Show, task::Commit};
use serde::Serialize;

use crate::{
    output::{BOLD, DIM, block, line, listing, paint},
    project::Project,
};

const TASKS: usize = 1_000;
const DIFF_LINES: usize = 200;

pub struct Merged {
    pub id: TaskId,
    pub title: String,
    commit: Commit,
}

#[derive(Serialize)]
pub struct Parcel {
    id: TaskId,
    title: String,
    commit: Commit,
    /// Missing if another ledger has the task.
    verdict: Option<Verdict>,
    diff: String,
    lines_left_out: usize,
}

#[derive(Serialize)]
struct Verdict {
    agent: Name,
    verified_by: Option<Name>,
    evidence: String,
}

/// Oldest first. It is read from git, which knows what the user's branch has, even after a squash.
pub fn merges(project: &Project, commit: &Commit) -> Result<Vec<Merged>> {
    let (range, most) = (format!("{}..{commit}", project.base()?), format!("--max-count={TASKS}"));
    let format = "--format=%H%n%(trailers:key=Task,valueonly,separator=%x20)%n%s";
    let read = |entry: &String| {
        let [commit, id, subject] = entry.lines().collect::<Vec<_>>()[..] else { return None };
        let title = subject.strip_prefix(&format!("Merge {id}: "))?.to_owned();
        Some(Merged { id: id.parse().ok()?, title, commit: commit.parse().ok()? })
    };
    let entries = project.git.list(&["log", "--first-parent", "--no-show-signature", &most, format, &range], &[])?;
    let is_new = |merged: &Merged| !project.has(&merged.commit).unwrap_or(false);
    let mut merges: Vec<_> = entries.iter().filter_map(read).take_while(is_new).collect();
    merges.reverse();
    Ok(merges)
}

pub async fn parcels(project: &Project, commit: &Commit, client: &Client) -> Result<Vec<Parcel>> {
    let mut parcels = Vec::new();
    for Merged { id, title, commit } in merges(project, commit)? {
        let task = match client.call(&Show { id: id.clone() }).await {
            Err(refusal) if refusal.code == Code::NotFound => None,
            reply => Some(reply?.task).filter(|task| task.merged.as_ref().is_some_and(|merge| merge.commit == commit)),
        };
        let verdict = task.and_then(|mut task| task.history.pop()).map(|attempt| Verdict {
            agent: attempt.agent,
            verified_by: attempt.verified_by,
            evidence: attempt.output,
        });
        let whole = project.git.brought_by(&commit, "--patch-with-stat")?;
        let mut lines = whole.split_inclusive('\n');
        let diff = lines.by_ref().take(DIFF_LINES).collect();
        parcels.push(Parcel { id, title, commit, verdict, diff, lines_left_out: lines.count() });
    }
    Ok(parcels)
}

impl Parcel {
    pub fn describe(&self) -> String {
        let mut lines = vec![paint(BOLD, line(format!("{}: {}", self.id, self.title)))];
        if let Some(Verdict { agent, verified_by, evidence }) = &self.verdict {
            let judge = verified_by.as_ref().map(|name| format!(", verified by {name}")).unwrap_or_default();
            lines.extend([format!("  by {agent}{judge}"), block(evidence, 4)]);
        }
        lines.push(listing(&self.diff));
        if self.lines_left_out > 0 {
            lines.push(paint(
                DIM,
                line(format!("…and {} more lines: crewbus task diff {}", self.lines_left_out, self.id)),
            ));
        }
        lines.join("\n") + "\n\n"
    }
}
