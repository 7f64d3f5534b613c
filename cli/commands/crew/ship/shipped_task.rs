//! How an offer to ship shows each of its tasks.

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Code, Name, TaskId, delegation::Show, task::Commit};
use crewbus_repo::{Project, ship::IncludedTask};
use serde::Serialize;

use crate::output::{BOLD, DIM, block, listing, paint, sanitize_line};

const DIFF_LINES: usize = 200;

#[derive(Serialize)]
pub struct ShippedTask {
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

pub async fn shipped_tasks(project: &Project, commit: &Commit, client: &Client) -> Result<Vec<ShippedTask>> {
    let mut tasks = Vec::new();
    for IncludedTask { id, title, commit } in project.included_tasks(commit).await? {
        let task = match client.call(&Show { id: id.clone() }).await {
            Err(refusal) if refusal.code == Code::NotFound => None,
            reply => Some(reply?.task).filter(|task| task.merged.as_ref().is_some_and(|merge| merge.commit == commit)),
        };
        let verdict = task.and_then(|mut task| task.history.pop()).map(|attempt| Verdict {
            agent: attempt.agent,
            verified_by: attempt.verified_by,
            evidence: attempt.output,
        });
        let whole = project.git.merge_diff(&commit, "--patch-with-stat").await?;
        let mut lines = whole.split_inclusive('\n');
        let diff = lines.by_ref().take(DIFF_LINES).collect();
        tasks.push(ShippedTask { id, title, commit, verdict, diff, lines_left_out: lines.count() });
    }
    Ok(tasks)
}

impl ShippedTask {
    pub fn describe(&self) -> String {
        let mut lines = vec![paint(BOLD, sanitize_line(format!("{}: {}", self.id, self.title)))];
        if let Some(Verdict { agent, verified_by, evidence }) = &self.verdict {
            let judge = verified_by.as_ref().map(|name| format!(", verified by {name}")).unwrap_or_default();
            lines.extend([format!("  by {agent}{judge}"), block(evidence, 4)]);
        }
        lines.push(listing(&self.diff));
        if self.lines_left_out > 0 {
            lines.push(paint(
                DIM,
                sanitize_line(format!("…and {} more lines: crewbus task diff {}", self.lines_left_out, self.id)),
            ));
        }
        lines.join("\n") + "\n\n"
    }
}
