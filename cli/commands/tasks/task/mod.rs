//! `crewbus task`: its subcommands, and the code of those that only send one request.

mod add_and_edit;
mod attempt;
mod diff;
mod goal;
mod graph;
mod import;
mod intervene;
mod logs;
mod plan;
mod repository;
mod revert;
mod rework;
mod view;

use std::path::PathBuf;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    TaskId,
    delegation::{AnswerQuestion, Block, Cancel, List, Reopen, Show, Stop, Tasks, WatchBoard},
    task::TaskState,
};
use crewbus_views::target::target_of;

use self::{
    add_and_edit::{AddArgs, EditArgs},
    attempt::{AttemptArgs, ClaimArgs, SubmitArgs, VerifyArgs},
    plan::PlanArgs,
};
use crate::{
    session::{Intent, Session},
    target::TargetArgs,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a task
    Add(Box<AddArgs>),
    /// List the tasks
    List {
        /// Only those in this state: blocked, ready, claimed, verifying, done, failed, canceled or abandoned
        #[arg(long)]
        state: Option<TaskState>,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Show a task, with its attempts and their evidence
    Show {
        /// The task's id
        id: TaskId,
    },
    /// Add the tasks of a YAML plan, or update them to match it
    Plan(PlanArgs),
    /// Draw the unfinished tasks, with the critical path and the files that they share
    Graph {
        /// Print a Mermaid flowchart instead of a tree
        #[arg(long)]
        mermaid: bool,
    },
    /// Print what a task's agents have said and done, and the output of its checks
    Logs {
        /// The task's id
        id: TaskId,
        /// Keep printing until the task ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Print a task's change as a diff, even while its agent is still working
    Diff {
        /// The task's id
        id: TaskId,
    },
    /// Change a task's text, files, dependencies, check, priority, due date or agent (Chief only)
    Edit(Box<EditArgs>),
    /// Start a task again with a fresh set of attempts, stopping any that is under way (Chief only)
    Retry {
        /// The task's id
        id: TaskId,
        /// What the next attempt should know
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Send a message to the agent that is working on a task (Chief only)
    Tell {
        /// The task's id
        id: TaskId,
        /// Your message
        text: String,
    },
    /// Stop a task and keep its work so far, until you reopen it (Chief only)
    Stop {
        /// The task's id
        id: TaskId,
        /// The reason, which its next attempt is given
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Send a submitted or unshipped task back to a worker, with its change as the starting point (Chief only)
    Rework {
        /// The task's id
        id: TaskId,
        /// What should change
        #[arg(long, value_name = "TEXT")]
        note: String,
    },
    /// Take a task over: stop its worker, and get a worktree with the work so far (Chief only)
    Take {
        /// The task's id
        id: TaskId,
    },
    /// Undo a done task: take it out if it has not shipped, or else add a commit that reverts it (Chief only)
    Revert {
        /// The task's id
        id: TaskId,
    },
    /// Add the open issues of the beads issue tracker as tasks, keeping their ids
    Import {
        /// The file that beads exports, such as .beads/issues.jsonl
        file: PathBuf,
    },
    /// Claim a task, which starts your attempt at it
    Claim(ClaimArgs),
    /// Renew your claim on a task, so that it does not run out
    Renew(AttemptArgs),
    /// Submit your attempt for verification
    Submit(SubmitArgs),
    /// End your attempt as failed
    Fail {
        #[command(flatten)]
        attempt: AttemptArgs,
        /// What went wrong; the next attempt is given this
        #[arg(long, value_name = "TEXT")]
        reason: String,
    },
    /// Hand a task back, without using up one of its attempts
    Release(AttemptArgs),
    /// Ask whoever delegated your task a question. The task resumes with the reply, without using up an attempt
    Ask {
        #[command(flatten)]
        attempt: AttemptArgs,
        /// What you need to know
        question: String,
    },
    /// Answer the question about a task that you delegated
    Reply {
        /// The task's id
        id: TaskId,
        /// Your answer
        answer: String,
    },
    /// Make a task wait for other tasks, without using up one of its attempts
    Block {
        /// The task that must wait
        id: TaskId,
        /// A task that must be done first; repeat it for more
        #[arg(long, required = true, value_name = "ID")]
        after: Vec<TaskId>,
    },
    /// Pass or fail someone else's submission
    Verify(VerifyArgs),
    /// Cancel a task
    Cancel {
        /// The task's id
        id: TaskId,
        /// The reason, which is recorded in the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Also cancel every task that waits for it
        #[arg(long)]
        dependents: bool,
    },
    /// Let a task continue that is stopped, deferred, held or failed, or that waits for a canceled task
    Reopen {
        /// The task's id
        id: TaskId,
    },
}

impl Command {
    fn intent(&self) -> Intent {
        match self {
            Self::Show { .. } | Self::List { .. } | Self::Graph { .. } | Self::Logs { .. } | Self::Diff { .. } => {
                Intent::Read
            }
            _ => Intent::Change,
        }
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let client = &session.connect(command.intent()).await?;
    let reply = match command {
        // These print their own results.
        Command::List { state, target } => return list(state, &target, client, session).await,
        Command::Show { id } => return show(id, client, session).await,
        Command::Plan(args) => return plan::run(args, client, session).await,
        Command::Graph { mermaid } => {
            let format = if mermaid { graph::Format::Mermaid } else { graph::Format::Tree };
            return graph::run(format, client, session).await;
        }
        Command::Logs { id, follow } => return logs::run(id, follow, client, session).await,
        Command::Diff { id } => return diff::run(id, client, session).await,
        Command::Take { id } => return intervene::take(id, client, session).await,
        Command::Tell { id, text } => return intervene::tell(id, text, client, session).await,
        Command::Revert { id } => return revert::run(id, client, session).await,
        Command::Rework { id, note } => return rework::run(id, note, client, session).await,
        Command::Import { file } => return import::run(&file, client, session).await,
        Command::Claim(args) => return attempt::claim(args, client, session).await,
        Command::Renew(args) => return attempt::renew(args, client, session).await,

        // These give the task in its new state.
        Command::Add(args) => add_and_edit::add(*args, client).await?,
        Command::Edit(args) => add_and_edit::edit(*args, client).await?,
        Command::Retry { id, note } => intervene::retry(id, note, client).await?,
        Command::Stop { id, reason } => client.call(&Stop { id, reason, fence: None }).await?,
        Command::Submit(args) => attempt::submit(args, client).await?,
        Command::Fail { attempt, reason } => attempt::fail(attempt, reason, client).await?,
        Command::Release(args) => attempt::release(args, client).await?,
        Command::Ask { attempt, question } => attempt::ask(attempt, question, client).await?,
        Command::Verify(args) => attempt::verify(args, client).await?,
        Command::Reply { id, answer } => client.call(&AnswerQuestion { id, answer, fence: None }).await?,
        Command::Block { id, after } => client.call(&Block { id, blocked_by: after, escalation_id: None }).await?,
        Command::Cancel { id, reason, dependents } => {
            client.call(&Cancel { id, reason, dependents, fence: None }).await?
        }
        Command::Reopen { id } => client.call(&Reopen { id, answer: None, restart: false, fence: None }).await?,
    };
    session.show(&reply, |reply| view::headline(&reply.task, &reply.overlaps))
}

async fn list(state: Option<TaskState>, target: &TargetArgs, client: &Client, session: &Session) -> Result<()> {
    let filter = target.filter().await?;
    let stacks = client.call(&WatchBoard::default()).await?.stacks;
    let mut tasks = client.list_all(|cursor| List { state, cursor }).await?;
    tasks.retain(|task| filter.includes(target_of(task, &stacks).as_ref()));
    // Tasks that were added together have the same time. Among them, the id's length puts t-9 before t-10.
    tasks.sort_by_key(|task| (task.created_at, task.id.as_str().len()));
    session.show(&Tasks { tasks, cursor: None }, |reply| {
        if reply.tasks.is_empty() && !filter.is_empty() {
            "No task is for that repository or branch.".to_owned()
        } else {
            view::list(&reply.tasks, &stacks)
        }
    })
}

async fn show(id: TaskId, client: &Client, session: &Session) -> Result<()> {
    let reply = client.call(&Show { id }).await?;
    session.show(&reply, |reply| view::details(&reply.task, &reply.overlaps))
}
