//! The subcommands of `crewbus task` that act on one attempt: from `claim` to `submit`, and `verify`.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::{
    environment::inherited_fence,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, TaskId,
    delegation::{AskDelegator, Claim, Fail, Release, Renew, Show, Submit, TaskReply, Verify},
    format_duration,
    task::{BeforeAndAfter, Commit},
};
use crewbus_repo::{Project, refs::attempt_branch};

use super::view;
use crate::{output::sanitize_line, paths, session::Session};

#[derive(clap::Args)]
pub struct ClaimArgs {
    /// The task's id [default: the most urgent task that you can start]
    id: Option<TaskId>,
    /// How long the claim lasts unless you renew it [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// If no task is ready, wait this long for one
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
}

/// The arguments that identify an attempt.
#[derive(clap::Args)]
pub struct AttemptArgs {
    /// The task's id
    id: TaskId,
    /// The attempt's fence, which is the number that `claim` printed [default: CREWBUS_FENCE, or else looked up]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

#[derive(clap::Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    attempt: AttemptArgs,
    /// The commit for a judge to check and merge [default: after `task take`, the last one in its worktree]
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    /// What you did
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
    /// For a fix: the check's output before it
    #[arg(long = "check-before", value_name = "TEXT", requires = "after")]
    before: Option<String>,
    /// For a fix: the check's output after it
    #[arg(long = "check-after", value_name = "TEXT", requires = "before")]
    after: Option<String>,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub struct VerifyArgs {
    #[command(flatten)]
    attempt: AttemptArgs,
    /// Accept the submission; a judge then merges its commit
    #[arg(long, group = "verdict")]
    pass: bool,
    /// Send the task back for another attempt
    #[arg(long, group = "verdict")]
    fail: bool,
    /// What you saw that supports your verdict
    #[arg(long, value_name = "TEXT")]
    evidence: String,
}

impl AttemptArgs {
    /// The fence from `--fence`, or else from the environment, or else the task's current one.
    async fn resolve_fence(&self, client: &Client) -> Result<Fence> {
        let inherited = inherited_fence(|task_id| task_id == self.id.as_str())?;
        if let Some(fence) = self.fence.map(Fence).or(inherited) {
            return Ok(fence);
        }
        let task = client.call(&Show { id: self.id.clone() }).await?.task;
        // A task with no attempt has no fence. The default fence is never valid, so the bus refuses and says why.
        Ok(task.fence.unwrap_or_default())
    }
}

pub async fn claim(ClaimArgs { id, ttl, wait }: ClaimArgs, client: &Client, session: &Session) -> Result<()> {
    let repository = if id.is_none() { paths::current_repository()? } else { None };
    let request = Claim { id, repository, ttl_ms: millis(ttl), ..Claim::default() };
    let claimed = client.wait(&request, wait.unwrap_or_default()).await?;
    session.show(&claimed, |claimed| view::details(&claimed.task, &[]))
}

pub async fn renew(attempt: AttemptArgs, client: &Client, session: &Session) -> Result<()> {
    let fence = attempt.resolve_fence(client).await?;
    let renewed = client.call(&Renew { id: attempt.id, fence }).await?;
    session.show(&renewed, |renewed| {
        let ttl = format_duration(Duration::from_millis(renewed.ttl_ms));
        format!("{} is yours for {ttl} more.", sanitize_line(&renewed.id))
    })
}

pub async fn submit(args: SubmitArgs, client: &Client) -> Result<TaskReply> {
    let fence = args.attempt.resolve_fence(client).await?;
    let commit = match &args.commit {
        Some(revision) => Some(paths::commit(revision)?),
        None => commit_of_taken_task(&args.attempt.id, fence).await?,
    };
    if let Some(commit) = &commit {
        let task = client.call(&Show { id: args.attempt.id.clone() }).await?.task;
        paths::require_named_files(commit, &task.files)?;
    }
    let evidence = args.before.zip(args.after).map(|(before, after)| BeforeAndAfter { before, after });
    Ok(client.call(&Submit { id: args.attempt.id, fence, commit, summary: args.summary, evidence }).await?)
}

/// What has been committed in the worktree that `task take` has made for this attempt, if there is one.
async fn commit_of_taken_task(id: &TaskId, fence: Fence) -> Result<Option<Commit>> {
    let Some(project) = Project::current().await?.filter(|project| !project.is_slot()) else { return Ok(None) };
    let branch = attempt_branch(id, fence);
    if project.git.worktree_of(&branch).await?.is_none() {
        return Ok(None);
    }
    project.git.resolve_commit(&branch).await
}

pub async fn fail(attempt: AttemptArgs, reason: String, client: &Client) -> Result<TaskReply> {
    let fence = attempt.resolve_fence(client).await?;
    Ok(client.call(&Fail { id: attempt.id, fence, reason, commit: None }).await?)
}

pub async fn release(attempt: AttemptArgs, client: &Client) -> Result<TaskReply> {
    let fence = attempt.resolve_fence(client).await?;
    Ok(client.call(&Release { id: attempt.id, fence, reason: None, commit: None }).await?)
}

pub async fn ask(attempt: AttemptArgs, question: String, client: &Client) -> Result<TaskReply> {
    let fence = attempt.resolve_fence(client).await?;
    Ok(client.call(&AskDelegator { id: attempt.id, fence, question, commit: None }).await?)
}

pub async fn verify(VerifyArgs { attempt, pass, evidence, .. }: VerifyArgs, client: &Client) -> Result<TaskReply> {
    let fence = attempt.resolve_fence(client).await?;
    Ok(client.call(&Verify::new(attempt.id, fence, pass, evidence)).await?)
}
