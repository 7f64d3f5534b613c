//! What the A2A adapter keeps. A **hire** is a task that an A2A caller has given the crew, and an **errand** is a task
//! of ours that a remote agent is doing.

use crate::{
    Fence, Name, TaskId, Timestamp, limits,
    outside::Address,
    task::{Commit, Task, TaskState},
    verb::{ADAPTERS, ANYONE, CHIEF, MEMBERS_AND_GUESTS},
    words,
};

/// Of an id that the other side chooses.
pub const ID_CHARS: usize = 200;
pub const PAGE_SIZE: usize = 100;

verbs! { A2a:
    "add" Remote -> Directory, Once, CHIEF;
    "remove" Remove -> Directory, Once, CHIEF;
    "expose" Expose -> Directory, Once, CHIEF;
    "directory" ShowDirectory -> Directory, AtOnce, ANYONE;
    "send" Send -> HireReply, Once, MEMBERS_AND_GUESTS;
    "cancel" Cancel -> HireReply, Once, MEMBERS_AND_GUESTS;
    "push" SetPush -> HireReply, Once, MEMBERS_AND_GUESTS;
    "show" Show -> HireReply, AtOnce, MEMBERS_AND_GUESTS;
    "list" List -> Hires, AtOnce, MEMBERS_AND_GUESTS;
    "agenda" ShowAgenda -> Agenda, AtOnce, ADAPTERS;
    "note" Note -> Noted, Once, ADAPTERS;
    "pushed" Pushed -> Noted, Once, ADAPTERS;
    "errand" ShowErrand -> Tracked, Confirmed, ADAPTERS;
    "track" Track -> Tracked, Once, ADAPTERS;
}

words! {
    /// How A2A is spelled on the wire.
    Dialect {
        JsonRpc = "jsonrpc-1.0",
        Rest = "rest-1.0",
        OldJsonRpc = "jsonrpc-0.3",
        OldRest = "rest-0.3",
    }
}

words! {
    /// The states that a hire can have, in the spelling of A2A 0.3 and ASP.
    Stage {
        Submitted = "submitted",
        Working = "working",
        InputRequired = "input-required",
        Completed = "completed",
        Failed = "failed",
        Canceled = "canceled",
    }
}

requests! {
    /// Has the adapter do the tasks of a registered name through a remote A2A agent.
    pub struct Remote {
        pub name: Name,
        pub address: Address,
        pub dialect: Dialect,
        #[schemars(length(max = ID_CHARS))]
        pub tenant: Option<String>,
        pub streams: bool,
        /// The `name` and `version` on its card.
        #[schemars(length(max = 100))]
        pub title: String,
        #[schemars(length(max = 40))]
        pub version: String,
        #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
        pub skills: Vec<String>,
        /// How long it may take over one message.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub timeout_ms: u64,
    }

    /// Stops using a remote agent. Its name stays registered.
    pub struct Remove {
        pub name: Name,
    }

    /// Gives an agent a card of its own, and puts its capabilities on the crew's. Or it takes that back.
    pub struct Expose {
        pub name: Name,
        pub exposed: bool,
    }

    /// Lists the remote agents and the exposed ones.
    pub struct ShowDirectory {}

    /// Adds a task for the caller or, with `task_id`, answers its question. A `message_id` is acted on once, for good.
    pub struct Send {
        #[schemars(length(min = 1, max = ID_CHARS))]
        pub message_id: String,
        #[schemars(length(min = 1, max = ID_CHARS))]
        pub context_id: Option<String>,
        pub task_id: Option<TaskId>,
        /// An exposed agent. Without it, anyone in the crew.
        pub to: Option<Name>,
        #[schemars(length(min = 1, max = limits::CONTEXT_CHARS))]
        pub text: String,
        pub push: Option<Push>,
    }

    /// Cancels one of the caller's tasks.
    pub struct Cancel {
        pub id: TaskId,
    }

    /// Adds or replaces where a task's changes are pushed. With no `sealed`, it removes that.
    pub struct SetPush {
        pub task_id: TaskId,
        #[schemars(length(min = 1, max = ID_CHARS))]
        pub id: String,
        #[schemars(length(max = 8 * limits::KIB))]
        pub sealed: Option<String>,
    }

    /// Shows one of the caller's tasks. With `wait_ms` it waits until `revision` is out of date.
    pub struct Show {
        pub id: TaskId,
        pub revision: Option<u64>,
    }

    /// Lists the caller's tasks, the latest change first.
    #[derive(Default)]
    pub struct List {
        pub context_id: Option<String>,
        pub stage: Option<String>,
        pub after: Option<Timestamp>,
        #[schemars(range(min = 1, max = PAGE_SIZE))]
        pub page_size: Option<usize>,
        pub cursor: Option<String>,
    }

    /// Lists what the adapter must attend to. With `wait_ms` it waits until `version` is out of date.
    pub struct ShowAgenda {
        pub version: Option<u64>,
    }

    /// Records where a hire's task stands, unless the hire has changed since `revision`.
    pub struct Note {
        pub id: TaskId,
        pub revision: u64,
        pub standing: Standing,
    }

    /// Says that a hire's changes up to `revision` have been pushed, or given up.
    pub struct Pushed {
        pub id: TaskId,
        pub revision: u64,
    }

    /// Shows a task's errand, if it has one.
    pub struct ShowErrand {
        pub task_id: TaskId,
    }

    /// Replaces or ends a task's errand, if it is still as `from` has it.
    pub struct Track {
        pub task_id: TaskId,
        pub from: Option<Errand>,
        pub to: Option<Errand>,
    }
}

data! {
    pub struct Directory {
        pub remotes: Vec<Remote>,
        pub exposed: Vec<Name>,
    }

    pub struct Push {
        #[schemars(length(min = 1, max = ID_CHARS))]
        pub id: String,
        /// The address and its secrets, encrypted with a key that only the services have.
        #[schemars(length(max = 8 * limits::KIB))]
        pub sealed: String,
    }

    /// All that a caller learns of its task.
    pub struct Standing {
        pub stage: Stage,
        /// The question, the progress, the reason for a failure, or the result.
        pub text: Option<String>,
        pub merged: Option<Commit>,
        pub verified_by: Option<Name>,
    }

    #[schemars(rename = "HireChange")]
    pub struct Change {
        pub revision: u64,
        pub at: Timestamp,
        pub standing: Standing,
    }

    pub struct Turn {
        pub message_id: String,
        pub is_callers: bool,
        pub text: String,
    }

    pub struct Hire {
        pub id: TaskId,
        pub caller: Name,
        pub context_id: String,
        /// The latest of each, oldest first.
        pub changes: Vec<Change>,
        pub turns: Vec<Turn>,
        pub pushes: Vec<Push>,
        /// The last revision that was pushed.
        pub pushed: u64,
    }

    pub struct HireReply {
        pub hire: Hire,
    }

    pub struct Hires {
        pub hires: Vec<Hire>,
        pub cursor: Option<String>,
        pub total: usize,
    }

    pub struct Errand {
        pub remote: Name,
        /// The attempt that last worked on it.
        pub fence: Fence,
        /// A message that may or may not have arrived.
        pub sending: Option<String>,
        pub remote_task_id: Option<String>,
        pub context_id: Option<String>,
        /// A digest of the remote's status when it last asked something, and whether that has been answered.
        pub asked: Option<String>,
        pub is_answered: bool,
        /// When the last message went.
        pub sent_at: Timestamp,
    }

    pub struct Tracked {
        pub errand: Option<Errand>,
    }

    pub struct Noted {}

    pub struct Agenda {
        pub version: u64,
        pub remotes: Vec<Remote>,
        /// The hires that have not ended, and those with changes to push.
        pub open: Vec<TaskId>,
        pub to_push: Vec<TaskId>,
        pub errands: Vec<TaskId>,
    }

    /// A request that waits for delegation's answer.
    pub struct Asking {
        pub caller: Name,
        pub context_id: String,
        pub turn: Option<Turn>,
        pub push: Option<Push>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        RemoteAdded { remote: Box<Remote> },
        RemoteRemoved { name: Name },
        AgentExposed { name: Name, exposed: bool },
        HirePending { ticket: String, asking: Asking },
        /// With `task_id`, the request's message and push address now belong to that hire, which may be new.
        HireSettled { ticket: String, task_id: Option<TaskId>, standing: Option<Standing> },
        HireMoved { task_id: TaskId, standing: Standing },
        HirePushSet { task_id: TaskId, id: String, sealed: Option<String> },
        HirePushed { task_id: TaskId, revision: u64 },
        ErrandTracked { task_id: TaskId, errand: Option<Errand> },
    }
}

impl Dialect {
    pub fn is_old(self) -> bool {
        matches!(self, Self::OldJsonRpc | Self::OldRest)
    }

    pub fn is_rest(self) -> bool {
        matches!(self, Self::Rest | Self::OldRest)
    }

    pub fn version(self) -> &'static str {
        if self.is_old() { "0.3" } else { "1.0" }
    }
}

impl Stage {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled)
    }
}

impl Standing {
    /// Work that waits for its verdict is still `working`, and its result is not shown.
    pub fn of(task: &Task) -> Self {
        let (last, said) = (task.history.last(), |text: &str| Some(text.to_owned()));
        let (stage, text) = match (task.state, task.open_inquiry()) {
            (TaskState::Done, _) => (Stage::Completed, task.result.clone()),
            (TaskState::Canceled, _) => (Stage::Canceled, None),
            (TaskState::Abandoned, _) => (Stage::Failed, said("Its time ran out with no result.")),
            (TaskState::Failed, _) => {
                let why = last.and_then(|attempt| attempt.output.lines().next()).unwrap_or_default();
                (Stage::Failed, Some(format!("The crew has given it up. Its last attempt ended with: {why}")))
            }
            (_, Some(inquiry)) => (Stage::InputRequired, said(&inquiry.question)),
            (TaskState::Verifying, _) => (Stage::Working, said("The result is being verified.")),
            (TaskState::Claimed, _) => (Stage::Working, task.progress.clone()),
            _ => (if last.is_some() { Stage::Working } else { Stage::Submitted }, None),
        };
        Self {
            stage,
            text: text.map(|text| crate::secret::redact(&text).into_owned()),
            merged: task.merged.as_ref().map(|merge| merge.commit.clone()),
            verified_by: last.filter(|_| stage == Stage::Completed).and_then(|attempt| attempt.verified_by.clone()),
        }
    }
}

impl Hire {
    pub fn latest(&self) -> &Change {
        self.changes.last().expect("a hire begins with a change")
    }

    pub fn stage(&self) -> Stage {
        self.latest().standing.stage
    }

    pub fn changes_after(&self, revision: u64) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.revision > revision)
    }

    pub fn is_due_a_push(&self) -> bool {
        !self.pushes.is_empty() && self.pushed < self.latest().revision
    }
}
