//! Requests that make tasks, or change what they are.

use serde::{Deserialize, Deserializer};

use crate::{
    Name, Priority, Repository, Resource, TaskId, Timestamp,
    definition::Scope,
    limits,
    names::{AssumptionId, Capability},
};

requests! {
    /// Adds a task.
    #[derive(Default)]
    pub struct Add {
        #[schemars(length(min = 1, max = limits::TITLE_CHARS))]
        pub title: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Name>,
        /// Only an agent with all of these capabilities takes it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 20))]
        pub needs: Vec<Capability>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::BLOCKERS))]
        pub after: Vec<TaskId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parent: Option<TaskId>,
        /// Leased to each attempt.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub files: Vec<Resource>,
        /// Only workers in this repository take it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// A name from the project's `[checks]`.
        #[schemars(length(min = 1, max = 100))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// A shell command. Only the Chief may write one.
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_command: Option<String>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub criteria: Option<String>,
        #[schemars(length(max = limits::CONTEXT_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub priority: Option<Priority>,
        /// The task is abandoned if this passes with no result. A task for a named agent always has one.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::TASK_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        /// The assumptions that it rests on. It is held if one of them fails.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::ASSUMED))]
        pub assumes: Vec<AssumptionId>,
        /// How long the work should take.
        #[schemars(range(max = limits::TASK_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimate_ms: Option<u64>,
        /// That of its author or its agent, if absent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// When it must be done. Only the Chief may set it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub due: Option<Timestamp>,
    }

    /// Adds a whole graph, or none of it. Ids that exist are skipped.
    pub struct Import {
        #[schemars(length(max = limits::LIVE_TASKS))]
        pub tasks: Vec<ImportedTask>,
        /// Changes an unfinished task whose description here is not the one that it was last given.
        #[serde(default)]
        pub update: bool,
    }

    pub struct ImportedTask {
        pub id: TaskId,
        pub task: Add,
        /// Further parents.
        #[serde(default)]
        #[schemars(length(max = limits::BLOCKERS))]
        pub parents: Vec<TaskId>,
        #[serde(default)]
        pub deferred: bool,
    }

    /// Gives every unfinished task that is due at one time another.
    pub struct MoveDate {
        pub from: Timestamp,
        pub to: Timestamp,
    }

    /// Changes what is given, and leaves the rest. An attempt is ended, and does not count, if the task gets other
    /// files, a new blocker or another agent.
    pub struct Update {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::TITLE_CHARS))]
        pub title: Option<String>,
        #[schemars(length(max = limits::CONTEXT_CHARS))]
        pub context: Option<String>,
        /// Replaces its files.
        #[serde(default, deserialize_with = "affordable_if_given")]
        #[schemars(length(max = limits::RESOURCES))]
        pub files: Option<Vec<Resource>>,
        /// Replaces the tasks that must be done first.
        #[schemars(length(max = limits::BLOCKERS))]
        pub after: Option<Vec<TaskId>>,
        #[schemars(length(min = 1, max = 100))]
        pub check: Option<String>,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub check_command: Option<String>,
        pub priority: Option<Priority>,
        pub due: Option<Timestamp>,
        #[serde(default)]
        pub no_due: bool,
        pub to: Option<Name>,
        /// Lets any agent take it, whatever its capabilities.
        #[serde(default)]
        pub anyone: bool,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub criteria: Option<String>,
    }
}

fn affordable_if_given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Resource>>, D::Error> {
    #[derive(Deserialize)]
    struct Given(#[serde(deserialize_with = "crate::resource::affordable")] Vec<Resource>);
    Ok(Option::deserialize(deserializer)?.map(|Given(files)| files))
}

impl Update {
    /// One that changes nothing yet.
    pub fn of(id: TaskId) -> Self {
        let (title, context, files, after, check, check_command) = Default::default();
        let (priority, due, no_due, to, anyone, criteria) = Default::default();
        Self { id, title, context, files, after, check, check_command, priority, due, no_due, to, anyone, criteria }
    }
}

data! {
    #[derive(Default)]
    pub struct Imported {
        pub imported: usize,
        pub skipped: usize,
        #[serde(default)]
        pub updated: usize,
        /// The first of the skipped tasks that would have changed, had an attempt not been under way.
        #[serde(default)]
        pub busy: Vec<TaskId>,
    }
}
