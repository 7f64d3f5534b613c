//! What the Chief is shown of each task in an offer.

use std::time::Duration;

use anyhow::Result;
use crewbus_exec::Secrets;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal, TaskId,
    delegation::{Show, StackEntry},
    limits::{KIB, MIB},
    task::{Commit, Task},
    verification::TestEvidence,
};
use crewbus_repo::{
    Project,
    git::CappedText,
    stack::{TaskCommit, account_in},
};
use crewbus_views::{
    review::{describe_proof, read_diff_summary, read_rework_risk},
    risks::{self, Risk, RiskKind},
};
use serde::Serialize;

const ARTIFACTS_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of each task's diff is read, and how many lines of that are shown.
const MAX_DIFF_BYTES: usize = 64 * KIB;
const MAX_DIFF_LINES: usize = 200;
const MAX_TEST_DIFF_BYTES: usize = 16 * KIB;
/// Once the diffs and the checks' output have reached this size, the remaining tasks are shown without theirs.
const MAX_TOTAL_BYTES: usize = 2 * MIB;

#[derive(Serialize)]
pub struct OfferedTask {
    pub id: TaskId,
    pub title: String,
    /// The agent's account of the work, as the commit's message has it.
    pub summary: String,
    /// Its commit on the stack.
    pub commit: Commit,
    pub verdict: Option<Verdict>,
    pub tests: Option<TestEvidence>,
    /// The verdict and the tests in a few lines, without the check's output.
    pub proof: Vec<String>,
    pub risks: Vec<Risk>,
    /// The start of its diff to the existing tests, if it changes what they expect and `diff` is cut short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_of_tests: Option<String>,
    /// The start of its diff.
    pub diff: String,
    /// Whether `diff` is only the start.
    pub is_truncated: bool,
    /// How many more lines were read. The diff may have yet more.
    pub lines_left_out: usize,
}

/// Who did a task, who passed it, and on what evidence.
#[derive(Serialize)]
pub struct Verdict {
    pub agent: Name,
    pub verified_by: Option<Name>,
    pub evidence: String,
}

pub async fn describe_tasks(client: &Client, project: &Project, entries: &[StackEntry]) -> Result<Vec<OfferedTask>> {
    let mut tasks = Vec::new();
    let mut total_bytes = 0;
    let secrets = Secrets::from_environment();
    let artifacts_client = client.clone().with_timeout(ARTIFACTS_TIMEOUT);
    // Shipping does not depend on the `artifacts` service. Once that has failed, it is not asked again.
    let mut has_artifacts_failed = false;
    for task in TaskCommit::read_all(&project.git, entries).await? {
        let summary = account_in(task.message());
        let StackEntry { id, title, commit, .. } = task.entry;
        let shown = client.call(&Show { id: id.clone() }).await?.task;
        let mut verdict = last_verdict(&shown);

        let read = if total_bytes < MAX_TOTAL_BYTES {
            project.git.commit_diff(&commit, "--patch-with-stat", MAX_DIFF_BYTES).await?
        } else {
            if let Some(verdict) = &mut verdict {
                verdict.evidence.truncate(verdict.evidence.find('\n').unwrap_or(verdict.evidence.len()));
            }
            CappedText { text: String::new(), is_cut: true }
        };
        let redacted = secrets.redact_diff(&read.text);
        let mut lines = redacted.split_inclusive('\n');
        let diff: String = lines.by_ref().take(MAX_DIFF_LINES).collect();
        let lines_left_out = lines.count();

        total_bytes += diff.len() + verdict.as_ref().map_or(0, |verdict| verdict.evidence.len());
        let is_truncated = read.is_cut || lines_left_out > 0;
        let mut diff_of_tests = None;
        if let Some(tests) = shown.tests.as_ref().filter(|tests| is_truncated && tests.changes_expectations()) {
            let parent = format!("{commit}^1");
            let read =
                project.git.diff_of_paths(&parent, commit.as_str(), &tests.changed_files, MAX_TEST_DIFF_BYTES).await?;
            diff_of_tests = Some(secrets.redact_diff(&read.text) + if read.is_cut { "\n…" } else { "" });
        }
        let mut risks = risks::assess(&shown, None);
        if !has_artifacts_failed {
            match read_risks(&artifacts_client, &shown).await {
                Ok(found) => risks = found,
                Err(_) => has_artifacts_failed = true,
            }
        }
        let proof = describe_proof(&shown);
        let tests = shown.tests;
        tasks.push(OfferedTask {
            id,
            title,
            summary,
            commit,
            verdict,
            tests,
            proof,
            risks,
            diff_of_tests,
            diff,
            is_truncated,
            lines_left_out,
        });
    }
    Ok(tasks)
}

/// Without a stored diff, one of the risks says that the others are not all known.
async fn read_risks(client: &Client, task: &Task) -> Result<Vec<Risk>, Refusal> {
    let summary = match task.reviewed_commit() {
        Some(commit) => read_diff_summary(client, &task.id, commit).await?,
        None => None,
    };
    let mut risks = Vec::from_iter(read_rework_risk(client, task).await?);
    risks.extend(risks::assess(task, summary.as_ref()));
    // The diff that `ship` prints comes from git, and says by itself what it leaves out.
    risks.retain(|risk| summary.is_none() || risk.kind != RiskKind::NotShown);
    Ok(risks)
}

fn last_verdict(task: &Task) -> Option<Verdict> {
    let attempt = task.history.last()?.clone();
    // The bus submits a revert, or a commit made by hand, on the Chief's behalf.
    let agent = if attempt.agent.is_service() { Name::chief() } else { attempt.agent };
    Some(Verdict { agent, verified_by: attempt.verified_by, evidence: attempt.output })
}
