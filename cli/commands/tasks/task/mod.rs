//! `crewbus task`.

mod correct;
mod forms;
mod watch;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use crewbus_local::{
    environment::inherited_fence,
    input::read_text,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, TaskId,
    delegation::{
        AnswerQuestion, AskDelegator, Block, Cancel, Claim, Fail, Import, List, Release, Reopen, Show, Submit, Tasks,
        Verify,
    },
    limits, pluralize,
    task::{BeforeAndAfter, Task, TaskState},
};
use crewbus_repo::Project;
use serde_json::json;

use self::forms::{AddArgs, EditArgs};
use crate::{
    commands::tasks::{graph, task_view},
    import::{beads, plan},
    output::{sanitize_line, warn},
    paths::current_repository,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a task
    Add(Box<AddArgs>),
    /// List tasks
    List {
        /// blocked, ready, claimed, verifying, done, failed, canceled or abandoned
        #[arg(long)]
        state: Option<TaskState>,
    },
    /// Show a task, with its attempts and their evidence
    Show { id: TaskId },
    /// Add the tasks of a plan in YAML, or bring them up to date with it
    Plan {
        file: PathBuf,
        /// Have a model write the plan to FILE first, from this goal
        #[arg(long, value_name = "TEXT", requires = "with")]
        goal: Option<String>,
        /// The model, as NAME or NAME:MODEL
        #[arg(long, value_name = "PROVIDER", requires = "goal")]
        with: Option<String>,
        /// Only write the file, so that you can read it first
        #[arg(long, requires = "goal")]
        draft: bool,
    },
    /// Draw the unfinished tasks, with the critical path and the files that they share
    Graph {
        /// As a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print what a task's commands and checks have written
    Logs {
        id: TaskId,
        /// Keep printing until the task ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print a task's change, even while it is being made
    Diff { id: TaskId },
    /// Change a task's text, files, dependencies, check, priority, date or agent, as the Chief
    Edit(Box<EditArgs>),
    /// Start a task again with all its attempts, stopping the one under way, as the Chief
    Retry {
        id: TaskId,
        /// What the next attempt should know
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Stop a task's worker and get its worktree, as the Chief
    Take { id: TaskId },
    /// Take a merged task out of crew/integration, and check what is left, as the Chief
    Revert { id: TaskId },
    /// Add the open tasks of a beads file (issues.jsonl), keeping their ids
    Import { file: PathBuf },
    /// Start an attempt; without an id, at the most urgent task that you can start
    Claim {
        id: Option<TaskId>,
        /// How long the claim lasts unless renewed [default: 10m]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
        /// Wait this long for a task
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
    },
    /// Restart a claim's countdown
    Renew(Attempt),
    /// Hand in an attempt for verification
    Submit {
        #[command(flatten)]
        attempt: Attempt,
        /// The commit for a judge to merge
        #[arg(long, value_name = "REV")]
        commit: Option<String>,
        /// What was done
        #[arg(long, value_name = "TEXT")]
        summary: Option<String>,
        /// What the check said before a fix
        #[arg(long = "check-before", value_name = "TEXT", requires = "after")]
        before: Option<String>,
        /// What it says now
        #[arg(long = "check-after", value_name = "TEXT", requires = "before")]
        after: Option<String>,
    },
    /// End an attempt as failed
    Fail {
        #[command(flatten)]
        attempt: Attempt,
        /// What went wrong; the next attempt reads it
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Hand a task back, using no attempt
    Release(Attempt),
    /// Put a question to whoever delegated your task; it comes back with the reply, using no attempt
    Ask {
        #[command(flatten)]
        attempt: Attempt,
        question: String,
    },
    /// Answer the question about a task that you delegated
    Reply { id: TaskId, answer: String },
    /// Make a task wait for others, using no attempt
    Block {
        id: TaskId,
        /// A task that must be done first
        #[arg(long, required = true, value_name = "ID")]
        after: Vec<TaskId>,
    },
    /// Give a verdict on someone else's submission
    #[command(group = clap::ArgGroup::new("verdict").required(true))]
    Verify {
        #[command(flatten)]
        attempt: Attempt,
        /// Accept it; a judge then merges its commit
        #[arg(long, group = "verdict")]
        pass: bool,
        /// Send it back for another attempt
        #[arg(long, group = "verdict")]
        fail: bool,
        /// What you saw
        #[arg(long, value_name = "TEXT")]
        evidence: String,
    },
    /// Drop a task
    Cancel {
        id: TaskId,
        /// Why, for the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Also drop all that waits for it
        #[arg(long)]
        dependents: bool,
    },
    /// Let a task go on that is deferred, held, failed or waiting for a canceled one
    Reopen { id: TaskId },
}

#[derive(clap::Args)]
pub struct Attempt {
    id: TaskId,
    /// The attempt's fence [default: CREWBUS_FENCE, or else looked up]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

impl Attempt {
    /// A task with no attempt has no fence. The bus words that refusal, given one that cannot be right.
    async fn resolve(self, client: &Client) -> Result<(TaskId, Fence)> {
        let fence = match self.fence.map(Fence).or(inherited_fence(|id| id == self.id.as_str())?) {
            Some(fence) => fence,
            None => client.call(&Show { id: self.id.clone() }).await?.task.fence.unwrap_or_default(),
        };
        Ok((self.id, fence))
    }
}

/// The repository that we are in, which must be the task's.
async fn project_of(task: &Task) -> Result<Project> {
    let project = Project::require_current().await?;
    if task.repository.is_some() && task.repository != Some(project.repository().await?) {
        return Err(Refusal::invalid("id", format!("{} belongs to another repository; run this there", task.id)).into());
    }
    Ok(project)
}

async fn import(file: &Path, client: &Client, session: &Session) -> Result<()> {
    let mut graph = beads::read(&read_text(file, limits::MAX_IMPORT_BYTES)?, &file.display().to_string())?;
    let repository = current_repository()?;
    graph.tasks.iter_mut().for_each(|imported| imported.task.repository.clone_from(&repository));
    let request = Import { tasks: graph.tasks, update: false };
    let reply = client.call(&request).await.map_err(|refusal| match refusal.code {
        Code::Unavailable => refusal,
        _ => Refusal { message: format!("nothing was imported: {refusal}"), ..refusal },
    })?;
    let mut reasons = graph.skipped;
    reasons.extend((reply.skipped > 0).then(|| ("already on the bus".to_owned(), reply.skipped)));
    let skipped: usize = reasons.values().sum();
    session.show(&json!({ "imported": reply.imported, "skipped": skipped, "skipped_because": reasons, "warnings": graph.warnings }), |_| {
        graph.warnings.iter().for_each(warn);
        let why: Vec<_> = reasons.iter().map(|(why, n)| format!("{n} {why}")).collect();
        let skipped = if skipped > 0 { format!(" Skipped {skipped}: {}.", why.join(", ")) } else { String::new() };
        format!("Imported {}.{skipped}", pluralize(reply.imported, "task"))
    })
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(
        command,
        Command::Show { .. }
            | Command::List { .. }
            | Command::Graph { .. }
            | Command::Logs { .. }
            | Command::Diff { .. }
    );
    let client = &session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::Add(args) => {
            let add = args.request()?;
            plan::require_assumptions(client, &add.assumes).await?;
            client.call(&add).await
        }
        Command::Plan { file, goal, with, draft } => {
            if let Some((goal, provider)) = goal.zip(with) {
                super::goal::draft(&goal, &provider, &file, client).await?;
            }
            return match draft {
                true => session.show(&serde_json::json!({ "file": file }), |_| {
                    format!("`crewbus task plan {}` adds its tasks.", file.display())
                }),
                false => plan::apply(&file, client, session).await,
            };
        }
        Command::Graph { mermaid } => return graph::run(mermaid, client, session).await,
        Command::Logs { id, follow } => return watch::logs(id, follow, client, session).await,
        Command::Diff { id } => return watch::diff(id, client, session).await,
        Command::Edit(args) => client.call(&args.request()?).await,
        Command::Retry { id, note } => client.call(&correct::retry(id, note)).await,
        Command::Take { id } => return correct::take(id, client, session).await,
        Command::Revert { id } => Ok(correct::revert(id, client).await?),
        Command::Import { file } => return import(&file, client, session).await,
        Command::Show { id } => {
            return session
                .show(&client.call(&Show { id }).await?, |reply| task_view::full(&reply.task, &reply.overlaps));
        }
        Command::List { state } => {
            let mut tasks = client.list_all(|cursor| List { state, cursor }).await?;
            tasks.sort_by_key(|task| (task.created_at, task.id.as_str().len()));
            return session.show(&Tasks { tasks, cursor: None }, |all| task_view::list(&all.tasks));
        }
        Command::Claim { id, ttl, wait } => {
            let repository = if id.is_none() { current_repository()? } else { None };
            let claimed = client
                .wait(&Claim { id, repository, ttl_ms: millis(ttl), ..Claim::default() }, wait.unwrap_or_default())
                .await?;
            return session.show(&claimed, |claimed| task_view::full(&claimed.task, &[]));
        }
        Command::Renew(attempt) => {
            let (id, fence) = attempt.resolve(client).await?;
            let renewed = client.call(&crewbus_protocol::delegation::Renew { id, fence }).await?;
            return session.show(&renewed, |renewed| {
                format!(
                    "{} is yours for {} more.",
                    sanitize_line(&renewed.id),
                    crewbus_protocol::format_duration(Duration::from_millis(renewed.ttl_ms))
                )
            });
        }
        Command::Submit { attempt, commit: revision, summary, before, after } => {
            let evidence = before.zip(after).map(|(before, after)| BeforeAndAfter { before, after });
            let (id, fence) = attempt.resolve(client).await?;
            client
                .call(&Submit {
                    id,
                    fence,
                    commit: revision.as_deref().map(crate::paths::commit).transpose()?,
                    summary,
                    evidence,
                })
                .await
        }
        Command::Fail { attempt, reason } => {
            let (id, fence) = attempt.resolve(client).await?;
            client.call(&Fail { id, fence, reason, commit: None }).await
        }
        Command::Release(attempt) => {
            let (id, fence) = attempt.resolve(client).await?;
            client.call(&Release { id, fence, reason: None, commit: None }).await
        }
        Command::Verify { attempt, pass, evidence, .. } => {
            let (id, fence) = attempt.resolve(client).await?;
            client.call(&Verify { id, fence, passed: pass, evidence, merge: None }).await
        }
        Command::Ask { attempt, question } => {
            let (id, fence) = attempt.resolve(client).await?;
            client.call(&AskDelegator { id, fence, question }).await
        }
        Command::Reply { id, answer } => client.call(&AnswerQuestion { id, answer }).await,
        Command::Block { id, after } => client.call(&Block { id, blocked_by: after, escalation_id: None }).await,
        Command::Cancel { id, reason, dependents } => client.call(&Cancel { id, reason, dependents }).await,
        Command::Reopen { id } => client.call(&Reopen { id, answer: None, restart: false }).await,
    };
    session.show(&reply?, |reply| task_view::headline(&reply.task) + &task_view::collisions(&reply.overlaps))
}
