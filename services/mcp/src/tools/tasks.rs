//! The tools for tasks.

use std::cmp::Reverse;

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Name, Priority, Refusal, TaskId, delegation,
    task::{BeforeAndAfter, TaskState},
};
use serde_json::json;

use super::{
    ToolResult, arguments,
    task_json::{task_details, task_summary, without_empty_fields},
    wait_duration,
};
use crate::caller::Caller;

/// `task_list` shows this many tasks, and counts them all.
const MAX_LISTED_TASKS: usize = 50;

arguments! {
    /// List tasks, most urgent first.
    pub struct List {
        /// Default: all unfinished
        state: Option<TaskState>,
    }

    /// Show a task, and what it waits for.
    pub struct Show {
        #[schemars(with = "String")]
        id: TaskId,
    }

    /// Add a task; `to` delegates it.
    pub struct Add {
        title: String,
        /// What done means
        criteria: Option<String>,
        context: Option<String>,
        /// Paths or globs to change
        #[serde(default)]
        files: Vec<String>,
        #[schemars(with = "Option<String>")]
        to: Option<Name>,
        /// Tasks to do first
        #[serde(default)]
        #[schemars(with = "Vec<String>")]
        after: Vec<TaskId>,
        /// Your task it is part of
        #[schemars(with = "Option<String>")]
        parent: Option<TaskId>,
        /// A project check's name
        check: Option<String>,
        priority: Option<Priority>,
    }

    /// Start a task and lease its files. Without id, the most urgent one.
    pub struct Claim {
        #[schemars(with = "Option<String>")]
        id: Option<TaskId>,
        wait_seconds: Option<u64>,
    }

    /// Hand in your task to be verified. Commit first, on your own branch.
    pub struct Submit {
        #[schemars(with = "String")]
        id: TaskId,
        summary: Option<String>,
        /// Default: HEAD, if new
        commit: Option<String>,
        /// What it said before a fix
        check_before: Option<String>,
        check_after: Option<String>,
    }

    /// Give up your task.
    pub struct Fail {
        #[schemars(with = "String")]
        id: TaskId,
        reason: String,
        /// True if untried; uses no attempt
        #[serde(default)]
        hand_back: bool,
        /// True: reason asks its delegator
        #[serde(default)]
        ask: bool,
    }

    /// Judge another agent's submission.
    pub struct Verify {
        #[schemars(with = "String")]
        id: TaskId,
        /// From task_show
        #[schemars(with = "u64")]
        fence: Fence,
        passed: bool,
        evidence: String,
    }
}

impl List {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let repository = caller.checkout.repository()?;

        let mut tasks = Vec::new();
        for &state in TaskState::ALL {
            if self.includes(state) {
                tasks.extend(caller.client.list_all(|cursor| delegation::List { state: Some(state), cursor }).await?);
            }
        }
        if repository.is_some() {
            tasks.retain(|task| task.repository.is_none() || task.repository == repository);
        }
        tasks.sort_by_key(|task| (Reverse(task.priority), task.created_at));

        let listed: Vec<_> = tasks.iter().take(MAX_LISTED_TASKS).map(task_summary).collect();
        Ok(json!({ "count": tasks.len(), "tasks": listed }))
    }

    fn includes(&self, state: TaskState) -> bool {
        match self.state {
            Some(wanted) => state == wanted,
            None => state.is_open(),
        }
    }
}

impl Show {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let task = caller.client.call(&delegation::Show { id: self.id.clone() }).await?.task;
        let reasons = caller.client.call(&delegation::Why { id: self.id }).await?.reasons;
        Ok(json!({ "task": task_details(&task), "why": reasons }))
    }
}

impl Add {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let files = caller.checkout.resources(&self.files)?;
        let request = delegation::Add {
            title: self.title,
            criteria: self.criteria,
            context: self.context,
            to: self.to,
            after: self.after,
            parent: self.parent,
            check: self.check,
            priority: self.priority,
            files,
            ..delegation::Add::default()
        };
        let task = caller.client.call(&request.with_target(caller.checkout.target()?)).await?.task;
        Ok(json!({ "task": task_summary(&task) }))
    }
}

impl Claim {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let own_repository = caller.checkout.repository()?;
        let request = delegation::Claim {
            // A task that is asked for by its id may be in any repository.
            repository: if self.id.is_none() { own_repository.clone() } else { None },
            id: self.id,
            ttl_ms: Some(caller.ttl_ms()),
            ..delegation::Claim::default()
        };
        let claimed = caller.client.wait(&request, wait_duration(self.wait_seconds)).await?;

        let repository = claimed.task.repository.as_ref().or(own_repository.as_ref());
        let head = repository.and_then(|repository| claimed.heads.get(repository));
        Ok(without_empty_fields(json!({ "task": task_details(&claimed.task), "build_on_commit": head })))
    }
}

impl Submit {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let evidence = match (self.check_before, self.check_after) {
            (Some(before), Some(after)) => Some(BeforeAndAfter { before, after }),
            (None, None) => None,
            _ => return Err(Code::Invalid.because("give both `check_before` and `check_after`, or neither")),
        };
        let task = caller.client.call(&delegation::Show { id: self.id.clone() }).await?.task;
        let commit = caller.checkout.commit(self.commit.as_deref(), &task.files)?;
        let fence = task.fence.unwrap_or_default();

        let request = delegation::Submit { id: self.id, fence, commit, summary: self.summary, evidence };
        let task = caller.client.call(&request).await?.task;
        Ok(json!({ "task": task_summary(&task), "commit": request.commit }))
    }
}

impl Fail {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let Self { id, reason, hand_back, ask } = self;
        let client = &caller.client;
        let fence = current_fence(&id, client).await?;

        let reply = if ask {
            client.call(&delegation::AskDelegator { id, fence, question: reason, commit: None }).await?
        } else if hand_back {
            client.call(&delegation::Release { id, fence, reason: Some(reason), commit: None }).await?
        } else {
            client.call(&delegation::Fail { id, fence, reason, commit: None }).await?
        };
        Ok(json!({ "task": task_summary(&reply.task) }))
    }
}

impl Verify {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let Self { id, fence, passed, evidence } = self;
        let request = delegation::Verify::new(id, fence, passed, evidence);
        let task = caller.client.call(&request).await?.task;
        Ok(json!({ "task": task_summary(&task) }))
    }
}

/// The fence of the task's current attempt. If there is no attempt, it returns a fence that is never valid, so that the
/// `delegation` service refuses the next request and says why.
async fn current_fence(id: &TaskId, client: &Client) -> Result<Fence, Refusal> {
    let task = client.call(&delegation::Show { id: id.clone() }).await?.task;
    Ok(task.fence.unwrap_or_default())
}
