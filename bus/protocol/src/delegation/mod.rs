//! Requests about tasks, and their replies.

mod events;
mod merging;
mod planning;

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

pub use self::{
    events::Event,
    merging::{Flaked, Flaky, Follow, Return, Revert, Ship, Shipment, Shipped, Triage},
    planning::{Add, Import, Imported, ImportedTask, MoveDate, Update},
};
use crate::{
    Fence, Name, Repository, Resource, Role, TaskId, Timestamp,
    definition::IdleBehavior,
    limits,
    names::AssumptionId,
    task::{Answer, BeforeAndAfter, Commit, Merge, Task, TaskState},
    verb::{ANYONE, CHIEF, MEMBERS},
};

pub const DEFAULT_CLAIM_TTL_MS: u64 = 600_000;

verbs! { Delegation:
    "add" Add -> TaskReply, Once, MEMBERS;
    "import" Import -> Imported, Once, CHIEF, max_bytes: limits::IMPORT_BYTES;
    "update" Update -> TaskReply, Once, CHIEF;
    "move" MoveDate -> Imported, Once, CHIEF;
    "claim" Claim -> Claimed, Once, &[Role::Agent];
    "renew" Renew -> Renewed, Confirmed, MEMBERS;
    "progress" Progress -> TaskReply, Once, MEMBERS;
    "submit" Submit -> TaskReply, Once, MEMBERS;
    "fail" Fail -> TaskReply, Once, MEMBERS;
    "give_up" GiveUp -> TaskReply, Once, MEMBERS;
    "ask" Ask -> TaskReply, Once, MEMBERS;
    "reply" Respond -> TaskReply, Once, MEMBERS;
    "unprepared" Unprepared -> TaskReply, Once, MEMBERS;
    "hindered" Hindered -> TaskReply, Once, MEMBERS;
    "grow" Grow -> TaskReply, Once, MEMBERS;
    "take" Take -> TaskReply, Once, CHIEF;
    "unbench" Unbench -> Unbenched, Once, CHIEF;
    "release" Release -> TaskReply, Once, MEMBERS;
    "block" Block -> TaskReply, Once, MEMBERS;
    "unblock" Unblock -> TaskReply, Once, CHIEF;
    "hold" Hold -> Held, Once, MEMBERS;
    "resume" Resume -> Held, Once, CHIEF;
    "halt" Halt -> TaskReply, Once, CHIEF;
    "beat" Beat -> Beaten, Once, CHIEF;
    "examine" Examine -> TaskReply, Once, &[Role::Judge];
    "verify" Verify -> TaskReply, Once, MEMBERS;
    "refer" Refer -> TaskReply, Once, &[Role::Judge];
    "return" Return -> TaskReply, Once, &[Role::Judge];
    "triage" Triage -> TaskReply, Once, &[Role::Judge];
    "follow" Follow -> Shipment, Once, &[Role::Judge];
    "flaked" Flaked -> Flaky, Once, &[Role::Judge];
    "revert" Revert -> TaskReply, Once, CHIEF;
    "cancel" Cancel -> TaskReply, Once, MEMBERS;
    "reopen" Reopen -> TaskReply, Once, MEMBERS;
    "ship" Ship -> Shipment, Once, CHIEF;
    "shipped" Shipped -> Shipment, Once, &[Role::Judge];
    "show" Show -> TaskReply, AtOnce, ANYONE;
    "list" List -> Tasks, AtOnce, ANYONE;
    "why" Why -> Reasons, AtOnce, ANYONE;
    "impact" Impact -> Impacts, AtOnce, ANYONE;
    "progressed" Progressed -> Progressing, AtOnce, ANYONE;
    "board" Watch -> Board, AtOnce, ANYONE;
}

page!(Tasks.tasks: Task);

requests! {
    /// Starts an attempt and leases the task's files. With `wait_ms` it waits for a task.
    #[derive(Default)]
    pub struct Claim {
        /// Without it, the most urgent task that the caller can start.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub id: Option<TaskId>,
        /// Leaves out the tasks of other repositories.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// Leaves out the tasks that name files.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub no_files: bool,
        /// Takes only tasks that are for the caller by name, or that need a capability and name no files.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub only_delegated: bool,
        /// 10 minutes if absent.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
    }

    /// Restarts a claim's countdown.
    pub struct Renew {
        pub id: TaskId,
        pub fence: Fence,
    }

    /// Records the holder's word on how it is going.
    pub struct Progress {
        pub id: TaskId,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub note: String,
    }

    /// Hands in an attempt for verification.
    pub struct Submit {
        pub id: TaskId,
        pub fence: Fence,
        pub commit: Option<Commit>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub summary: Option<String>,
        /// A role may require it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub evidence: Option<BeforeAndAfter>,
    }

    /// Ends an attempt as failed.
    pub struct Fail {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: String,
        pub commit: Option<Commit>,
    }

    /// Ends an attempt as failed, and the task with it, since another attempt would do harm or no good.
    pub struct GiveUp {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: String,
    }

    /// Puts a question to the task's delegator. The task waits for the reply, and the attempt ends and does not count.
    pub struct Ask {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::CLAIM_CHARS))]
        pub question: String,
    }

    /// Answers a task's question, as its delegator or the Chief.
    pub struct Respond {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::QUOTED_BYTES))]
        pub answer: String,
    }

    /// Ends an attempt whose checkout could not be set up. It uses no attempt.
    pub struct Unprepared {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: String,
    }

    /// Ends an attempt that only a person can help on, as when a login has expired. It uses no attempt, pauses the
    /// caller and asks the Chief.
    pub struct Hindered {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: String,
        pub commit: Option<Commit>,
    }

    /// Adds files that the holder has changed to its task, other than those that another task has.
    pub struct Grow {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub files: Vec<Resource>,
    }

    /// Ends the attempt under way, which does not count, and gives the caller the claim for as long as one can last.
    pub struct Take {
        pub id: TaskId,
    }

    /// Resumes the workers that were paused for one failure.
    pub struct Unbench {
        #[schemars(length(max = 64))]
        pub failure: String,
    }

    /// Hands a task back. It uses no attempt.
    pub struct Release {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: Option<String>,
        pub commit: Option<Commit>,
    }

    /// Makes a task wait for other tasks. Its attempt ends, and does not count.
    pub struct Block {
        pub id: TaskId,
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub blocked_by: Vec<TaskId>,
        /// Set by the escalation service alone.
        pub escalation_id: Option<Uuid>,
    }

    /// Ends a task's wait for an escalation. The escalation service sends it.
    pub struct Unblock {
        pub id: TaskId,
        pub escalation_id: Uuid,
        /// Absent if the question was withdrawn.
        pub answer: Option<Answer>,
    }

    /// Stops the tasks that rest on an assumption. The memory service sends it, for whoever saw it fail.
    pub struct Hold {
        pub assumption_id: AssumptionId,
        /// One more task that rests on it.
        pub task_id: Option<TaskId>,
    }

    /// Lets the tasks that an assumption holds go on.
    pub struct Resume {
        pub assumption_id: AssumptionId,
        /// For their briefs.
        pub answer: Option<Answer>,
        /// Cancels them instead, with all that waits for them.
        #[serde(default)]
        pub cancel: bool,
    }

    /// Stops a task that is over its budget or, with no reason, lets it go on. The usage service sends it.
    pub struct Halt {
        pub id: TaskId,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub reason: Option<String>,
    }

    /// Reminds an agent of its work or, if it has none, gives it what its definition says. The registry sends it.
    pub struct Beat {
        pub name: Name,
        pub idle_behavior: IdleBehavior,
    }

    /// Says that a submission has passed its deterministic checks, and starts one of the judge's iterations.
    pub struct Examine {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub checks: String,
    }

    /// Gives a verdict. A pass on a commit is an approval until a judge sends it with a `merge`.
    pub struct Verify {
        pub id: TaskId,
        pub fence: Fence,
        pub passed: bool,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub evidence: String,
        pub merge: Option<Merge>,
    }

    /// Says that a judge cannot pass a submission alone, and why.
    pub struct Refer {
        pub id: TaskId,
        pub fence: Fence,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub reason: String,
        /// It changes a protected path, so only the Chief may pass it.
        #[serde(default)]
        pub for_chief: bool,
    }

    /// Cancels a task. Its delegator or the Chief may.
    pub struct Cancel {
        pub id: TaskId,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: Option<String>,
        /// Also cancels all that waits for it, other than its parents.
        #[serde(default)]
        pub dependents: bool,
    }

    /// Stops a task waiting for canceled ones, as its delegator may. From the Chief it also gives a failed, abandoned,
    /// deferred or held task a fresh start.
    pub struct Reopen {
        pub id: TaskId,
        /// The Chief's, for its brief.
        pub answer: Option<Answer>,
        /// From the Chief: also ends an attempt that is under way, which does not count.
        #[serde(default)]
        pub restart: bool,
    }

    /// Counts, for each group, its unfinished tasks and all that waits for them, up to a thousand.
    pub struct Impact {
        #[schemars(length(max = 200))]
        pub groups: Vec<Vec<TaskId>>,
    }

    /// Says whether any of these agents has submitted work or given a verdict since then.
    pub struct Progressed {
        #[schemars(length(max = 100))]
        pub agents: Vec<Name>,
        pub since: Timestamp,
    }

    /// Shows one task.
    pub struct Show {
        pub id: TaskId,
    }

    /// Lists tasks by id.
    #[derive(Default)]
    pub struct List {
        pub state: Option<TaskState>,
        pub cursor: Option<String>,
    }

    /// Says what a task waits for.
    pub struct Why {
        pub id: TaskId,
    }

    /// Sums up the tasks. With `wait_ms` it waits until `version` is out of date.
    #[derive(Default)]
    pub struct Watch {
        pub repository: Option<Repository>,
        pub version: Option<u64>,
        /// Lists only this agent's under `claimed`.
        pub holder: Option<Name>,
    }
}

data! {
    #[schemars(rename = "TaskReply")]
    pub struct TaskReply<T = Task> {
        pub task: T,
        /// From `add` and `show`: some unfinished tasks that name the same files, and so cannot run beside it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub overlaps: Vec<Overlap>,
    }

    pub struct Overlap {
        pub task_id: TaskId,
        pub resource: Resource,
    }

    pub struct Held {
        /// Whether the assumption now holds its tasks.
        pub is_holding: bool,
        pub count: usize,
        /// The first of them.
        pub tasks: Vec<TaskId>,
    }

    pub struct Beaten {
        /// The task that was added.
        pub task_id: Option<TaskId>,
    }

    pub struct Unbenched {
        pub agents: Vec<Name>,
    }

    pub struct Impacts {
        pub counts: Vec<usize>,
    }

    pub struct Progressing {
        pub progressed: bool,
    }

    pub struct Claimed {
        pub task: Task,
        /// The integration head of each repository in which a verdict has moved it. Work starts from there.
        pub heads: BTreeMap<Repository, Commit>,
    }

    pub struct Renewed {
        pub id: TaskId,
        pub fence: Fence,
        pub ttl_ms: u64,
    }

    pub struct Tasks {
        pub tasks: Vec<Task>,
        pub cursor: Option<String>,
    }

    pub struct Reasons {
        pub reasons: Vec<String>,
    }

    /// Each list holds its first hundred entries.
    pub struct Board {
        pub version: u64,
        /// A count per state, over all repositories.
        pub tasks: BTreeMap<TaskState, usize>,
        pub head: Option<Commit>,
        /// Whether the user's branch is known to have the head.
        pub is_shipped: bool,
        /// A commit that the Chief has approved, and that has yet to be merged.
        pub to_ship: Option<Commit>,
        /// The tasks that are being worked on.
        pub claimed: Vec<Card>,
        /// Submissions for a judge, oldest first.
        pub to_judge: Vec<Card>,
        /// The triage tasks of red bases, and the submissions that wait for them.
        pub red_bases: Vec<Card>,
        pub held: Vec<Card>,
        /// The checks that have lately failed and passed on one commit.
        pub flaky: Vec<Flaky>,
        /// Submissions that wait for a verdict from a person or another agent.
        pub to_review: Vec<Card>,
        /// Tasks that failed, were abandoned, wait for a canceled one, rest on a failed assumption, or wait for the Chief's reply.
        pub stuck: Vec<Card>,
        /// Whether any worker could start a task now.
        pub wants_any_worker: bool,
        /// The agents that could start a task that is theirs alone.
        pub wants_workers: BTreeSet<Name>,
        /// Whether a task waits for a lease that is no other task's.
        pub waits_for_lease: bool,
    }

    pub struct Card {
        pub id: TaskId,
        pub title: String,
        pub state: TaskState,
        pub holder: Option<Name>,
        pub fence: Option<Fence>,
        /// The holder's progress, or why it needs someone.
        pub note: Option<String>,
        /// It waits for its delegator's reply.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub is_asking: bool,
    }
}

impl Board {
    /// Whether anyone but the Chief is working on a task.
    pub fn is_worked_on(&self) -> bool {
        self.claimed.iter().any(|card| !card.holder.as_ref().is_some_and(Name::is_chief))
    }

    /// Whether no unfinished task can move without the Chief.
    pub fn is_idle(&self) -> bool {
        !self.is_worked_on()
            && self.to_judge.is_empty()
            && !self.wants_any_worker
            && self.wants_workers.is_empty()
            && !self.waits_for_lease
    }
}
