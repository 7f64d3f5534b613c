//! The tools for tasks.

use crewbus_protocol::{
    Code, Fence, Name, Priority, Refusal, Resource, TaskId, delegation,
    limits::KIB,
    task::{BeforeAndAfter, Task, TaskState},
    truncate_to_json_bytes,
};
use serde_json::{Value, json};

use super::{Answer, arguments, wait};
use crate::Caller;

const LISTED: usize = 50;
/// A harness cuts a result of 25,000 tokens.
const CONTEXT_BYTES: usize = 32 * KIB;
const QUOTED_BYTES: usize = 3 * KIB;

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

fn without_blanks(mut view: Value) -> Value {
    let fields = view.as_object_mut().expect("a view is an object");
    fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    view
}

fn card(task: &Task) -> Value {
    without_blanks(json!({
        "id": task.id, "state": task.state, "holder": task.holder, "fence": task.fence, "to": task.to,
        "written_by": task.delegator.describe_as_author(), "title": truncate_to_json_bytes(&task.title, 200),
    }))
}

fn view(task: &Task) -> Value {
    let quoted = |text: &String| truncate_to_json_bytes(text, QUOTED_BYTES);
    let earlier = task.history.last().map(|attempt| {
        let writer = attempt.verified_by.as_ref().unwrap_or(&attempt.agent).describe_as_author();
        json!({ "outcome": attempt.outcome, "commit": attempt.commit, "written_by": writer, "output": quoted(&attempt.output) })
    });
    let submission = task.submission.as_ref().zip(task.holder.as_ref()).map(|(submission, holder)| {
        json!({ "commit": submission.commit, "written_by": holder.describe_as_author(), "summary": submission.summary.as_ref().map(quoted) })
    });
    let decisions = task.decisions.iter().map(|answer| {
        json!({ "question": answer.question, "the_chief_chose": answer.label, "note": answer.note.as_ref().map(quoted) })
    });
    without_blanks(json!({
        "id": task.id, "state": task.state, "holder": task.holder, "fence": task.fence, "attempts": task.attempts,
        "written_by": task.delegator.describe_as_author(), "title": task.title, "criteria": task.criteria,
        "context": task.context.as_ref().map(|context| truncate_to_json_bytes(context, CONTEXT_BYTES)),
        "files": task.files.iter().map(Resource::short).collect::<Vec<_>>(),
        "check": task.check_command.as_ref().or(task.check.as_ref()),
        "submission": submission, "last_attempt": earlier, "decisions": decisions.collect::<Vec<_>>(),
    }))
}

/// A task with no attempt has no fence. The bus words that refusal, given one that cannot be right.
async fn fence_of(id: &TaskId, caller: &Caller) -> Result<Fence, Refusal> {
    Ok(caller.client.call(&delegation::Show { id: id.clone() }).await?.task.fence.unwrap_or_default())
}

impl List {
    pub async fn run(self, Caller { client, checkout, .. }: &Caller) -> Answer {
        let (repository, mut tasks) = (checkout.repository()?, Vec::new());
        let is_wanted = |state: &TaskState| self.state.map_or(state.is_open(), |wanted| wanted == *state);
        for state in TaskState::ALL.iter().copied().filter(is_wanted) {
            tasks.extend(client.list_all(|cursor| delegation::List { state: Some(state), cursor }).await?);
        }
        tasks.retain(|task| repository.is_none() || task.repository.is_none() || task.repository == repository);
        tasks.sort_by_key(|task| (std::cmp::Reverse(task.priority), task.created_at));
        Ok(json!({ "count": tasks.len(), "tasks": tasks.iter().take(LISTED).map(card).collect::<Vec<_>>() }))
    }
}

impl Show {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let task = client.call(&delegation::Show { id: self.id.clone() }).await?.task;
        Ok(json!({ "task": view(&task), "why": client.call(&delegation::Why { id: self.id }).await?.reasons }))
    }
}

impl Add {
    pub async fn run(self, Caller { client, checkout, .. }: &Caller) -> Answer {
        let Self { title, criteria, context, to, after, parent, check, priority, .. } = self;
        let (files, repository) = (checkout.resources(&self.files)?, checkout.repository()?);
        let add = delegation::Add {
            title,
            criteria,
            context,
            to,
            after,
            parent,
            check,
            priority,
            files,
            repository,
            ..Default::default()
        };
        Ok(json!({ "task": card(&client.call(&add).await?.task) }))
    }
}

impl Claim {
    pub async fn run(self, Caller { client, checkout, ttl }: &Caller) -> Answer {
        let (repository, ttl_ms) = (checkout.repository()?, Some(ttl.as_millis() as u64));
        let claim = delegation::Claim {
            repository: repository.clone().filter(|_| self.id.is_none()),
            id: self.id,
            ttl_ms,
            ..delegation::Claim::default()
        };
        let claimed = client.wait(&claim, wait(self.wait_seconds)).await?;
        let head = claimed.task.repository.as_ref().or(repository.as_ref()).and_then(|own| claimed.heads.get(own));
        Ok(without_blanks(json!({ "task": view(&claimed.task), "build_on_commit": head })))
    }
}

impl Submit {
    pub async fn run(self, caller: &Caller) -> Answer {
        if self.check_before.is_some() != self.check_after.is_some() {
            return Err(Code::Invalid.because("give both `check_before` and `check_after`, or neither"));
        }
        let evidence = self.check_before.zip(self.check_after).map(|(before, after)| BeforeAndAfter { before, after });
        let (commit, fence) = (caller.checkout.commit(self.commit.as_deref())?, fence_of(&self.id, caller).await?);
        let submit = delegation::Submit { id: self.id, fence, commit, summary: self.summary, evidence };
        Ok(json!({ "task": card(&caller.client.call(&submit).await?.task), "commit": submit.commit }))
    }
}

impl Fail {
    pub async fn run(self, caller: &Caller) -> Answer {
        let (Self { id, reason, hand_back, ask }, client) = (self, &caller.client);
        let fence = fence_of(&id, caller).await?;
        let reply = match hand_back {
            _ if ask => client.call(&delegation::AskDelegator { id, fence, question: reason }).await?,
            true => client.call(&delegation::Release { id, fence, reason: Some(reason), commit: None }).await?,
            false => client.call(&delegation::Fail { id, fence, reason, commit: None }).await?,
        };
        Ok(json!({ "task": card(&reply.task) }))
    }
}

impl Verify {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let Self { id, fence, passed, evidence } = self;
        Ok(
            json!({ "task": card(&client.call(&delegation::Verify { id, fence, passed, evidence, merge: None }).await?.task) }),
        )
    }
}
