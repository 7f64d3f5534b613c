//! The environment variables that a child process must not inherit by accident.

/// The variables that let a process act as an agent. Only that agent's own command gets them.
pub const AGENT_VARIABLES: [&str; 11] = [
    "CREWBUS_TOKEN",
    "CREWBUS_SERVICE_CREDS",
    "CREWBUS_AGENT",
    "CREWBUS_RUN",
    "CREWBUS_FENCE",
    "CREWBUS_FENCE_FOR",
    "CREWBUS_MODEL",
    "CREWBUS_TASK_ID",
    "CREWBUS_TASK_TITLE",
    "CREWBUS_ATTEMPT",
    "CREWBUS_URL",
];

/// The variables that tell git where a repository is. Git sets them for its hooks. If a git command that is meant for
/// a slot inherited them, it would act on the owner's own tree instead.
pub const GIT_LOCATION_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_PREFIX",
];

/// The variables of both lists.
pub fn never_inherited() -> impl Iterator<Item = &'static str> {
    AGENT_VARIABLES.into_iter().chain(GIT_LOCATION_VARIABLES)
}
