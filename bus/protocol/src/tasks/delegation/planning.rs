//! The requests that add tasks, or change their descriptions.

use serde::{Deserialize, Deserializer};

use crate::{
    AssumptionId, Branch, Capability, Fence, Name, Priority, Repository, Resource, Target, TaskId, Timestamp,
    definition::Scope, limits,
};

requests! {
    /// Adds a task.
    #[derive(Default)]
    pub struct Add {
        #[schemars(length(min = 1, max = limits::MAX_TITLE_CHARS))]
        pub title: String,
        /// Only this agent may claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Name>,
        /// Only an agent with all of these capabilities may claim it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 20))]
        pub needs: Vec<Capability>,
        /// The tasks that must be done first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::MAX_BLOCKERS))]
        pub after: Vec<TaskId>,
        /// The task that this one is a part of. The parent waits for it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub parent: Option<TaskId>,
        /// The files to lease to each attempt.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub files: Vec<Resource>,
        /// Only workers in this repository claim it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository: Option<Repository>,
        /// What people call that repository.
        #[schemars(length(min = 1, max = limits::MAX_REPOSITORY_NAME_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repository_name: Option<String>,
        /// The branch of that repository that it is built on and shipped to. If absent, the one that the repository's
        /// crew was started on.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub base: Option<Branch>,
        /// The name of its check in the project's `[checks]`.
        #[schemars(length(min = 1, max = 100))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check: Option<String>,
        /// Its check, as a shell command. Only the Chief may set it.
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub check_command: Option<String>,
        /// Whether it is meant to change what existing tests expect. Only the Chief may set it.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub changes_tests: bool,
        /// What the result must achieve.
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub criteria: Option<String>,
        /// Background for the agent's brief.
        #[schemars(length(max = limits::MAX_CONTEXT_CHARS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub context: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub priority: Option<Priority>,
        /// The task is abandoned if it has no result after this long. A task for a named agent always has a TTL.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TASK_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        /// The assumptions that it depends on. It is stopped if one of them fails.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::MAX_ASSUMPTIONS_PER_TASK))]
        pub assumes: Vec<AssumptionId>,
        /// How long the work should take.
        #[schemars(range(max = limits::MAX_TASK_TTL_MS))]
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimate_ms: Option<u64>,
        /// If absent, the scope of the caller or of the agent that the task is for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub scope: Option<Scope>,
        /// When it must be done. Only the Chief may set it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub due: Option<Timestamp>,
    }

    /// Adds a graph of tasks, either all of them or none. It skips the ids that already exist.
    pub struct Import {
        #[schemars(length(max = limits::MAX_UNFINISHED_TASKS))]
        pub tasks: Vec<ImportedTask>,
        /// Also updates each unfinished task whose description here differs from the one that it was last given.
        #[serde(default)]
        pub update: bool,
    }

    /// One task of an import, which keeps its id.
    pub struct ImportedTask {
        pub id: TaskId,
        pub task: Add,
        /// Further parents, besides `task.parent`.
        #[serde(default)]
        #[schemars(length(max = limits::MAX_BLOCKERS))]
        pub parents: Vec<TaskId>,
        /// Sets the task aside until the Chief reopens it.
        #[serde(default)]
        pub deferred: bool,
    }

    /// Moves the due date of every unfinished task that is due at `from` to `to`.
    pub struct MoveDate {
        pub from: Timestamp,
        pub to: Timestamp,
    }

    /// Changes the given fields of a task, and leaves the rest. If the task gets other files, a new blocker or another
    /// agent, its current attempt ends without counting.
    pub struct Update {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::MAX_TITLE_CHARS))]
        pub title: Option<String>,
        #[schemars(length(max = limits::MAX_CONTEXT_CHARS))]
        pub context: Option<String>,
        /// Replaces its files.
        #[serde(default, deserialize_with = "deserialize_optional_files")]
        #[schemars(length(max = limits::MAX_RESOURCES))]
        pub files: Option<Vec<Resource>>,
        /// Replaces the tasks that must be done first.
        #[schemars(length(max = limits::MAX_BLOCKERS))]
        pub after: Option<Vec<TaskId>>,
        #[schemars(length(min = 1, max = 100))]
        pub check: Option<String>,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub check_command: Option<String>,
        pub changes_tests: Option<bool>,
        pub priority: Option<Priority>,
        pub due: Option<Timestamp>,
        /// Removes its due date.
        #[serde(default)]
        pub no_due: bool,
        pub to: Option<Name>,
        /// Lets any agent claim it, whatever its capabilities.
        #[serde(default)]
        pub anyone: bool,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub criteria: Option<String>,
        /// The task's latest fence as the caller saw it, or 0 for none. If another attempt has begun since, the request is
        /// refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }
}

data! {
    /// How many items were added, skipped and updated.
    #[derive(Default)]
    pub struct Imported {
        pub imported: usize,
        pub skipped: usize,
        #[serde(default)]
        pub updated: usize,
        /// The first of the skipped tasks that would have been updated, had an attempt not been under way.
        #[serde(default)]
        pub busy: Vec<TaskId>,
    }
}

impl Add {
    /// Makes it a task for this repository and branch or, with `None`, for any.
    pub fn with_target(self, target: Option<Target>) -> Self {
        match target {
            Some(Target { repository, repository_name, base }) => {
                Self { repository: Some(repository), repository_name, base, ..self }
            }
            None => Self { repository: None, repository_name: None, base: None, ..self },
        }
    }
}

impl Update {
    /// An update that changes nothing.
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            title: None,
            context: None,
            files: None,
            after: None,
            check: None,
            check_command: None,
            changes_tests: None,
            priority: None,
            due: None,
            no_due: false,
            to: None,
            anyone: false,
            criteria: None,
            fence: None,
        }
    }
}

fn deserialize_optional_files<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Resource>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Files(#[serde(deserialize_with = "crate::resource::deserialize_bounded")] Vec<Resource>);

    let files = Option::<Files>::deserialize(deserializer)?;
    Ok(files.map(|files| files.0))
}
