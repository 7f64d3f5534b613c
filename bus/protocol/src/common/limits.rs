//! The limits that a caller can run into. `docs/limits.md` lists them for users.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

const DAY_MS: u64 = 24 * 3_600_000;

// Requests

/// The size of a request's body, unless its verb sets another.
pub const MAX_BODY_BYTES: usize = 256 * KIB;
/// The size of an ASP event. The Agent Status Protocol sets this.
pub const MAX_ASP_EVENT_BYTES: usize = 16 * KIB;
/// The size of an EngSystemMessage or an EscalationToChiefAgentic.
pub const MAX_MESSAGE_BYTES: usize = 64 * KIB;
/// The size of an import, which arrives in parts.
pub const MAX_IMPORT_BYTES: usize = 64 * MIB;
/// The size of one part of a large request. A page of a list also ends at this size.
pub const MAX_PART_BYTES: usize = 512 * KIB;
/// How deeply a body may nest. It is well below the JSON parser's own limit, because a ledger record wraps the body in
/// further levels and must still be readable.
pub const MAX_JSON_DEPTH: usize = 32;
pub const MAX_REQUEST_ID_CHARS: usize = 128;
/// A request id is remembered until its caller has made this many further requests to the service.
pub const MAX_REMEMBERED_REQUESTS: usize = 1_000;
/// The largest `wait_ms` of one request.
pub const MAX_WAIT_MS: u64 = DAY_MS;

// Leases and claims

/// The shortest TTL of a lease or a claim.
pub const MIN_TTL_MS: u64 = 100;
/// The longest TTL of a lease or a claim.
pub const MAX_TTL_MS: u64 = 7 * DAY_MS;
/// The resources in one lease or one task.
pub const MAX_RESOURCES: usize = 256;
/// The unmerged changes that the bus remembers. At the limit it forgets the oldest.
pub const MAX_UNMERGED_CHANGES: usize = 10_000;
/// The size of an entity's value, as JSON.
pub const MAX_ENTITY_VALUE_BYTES: usize = 16 * KIB;

// Tasks

/// The longest TTL of a task.
pub const MAX_TASK_TTL_MS: u64 = 366 * DAY_MS;
/// The length of a task's title.
pub const MAX_TITLE_CHARS: usize = 500;
/// The length of a task's context.
pub const MAX_CONTEXT_CHARS: usize = 128 * KIB;
/// The length of a reason, a note, criteria, evidence or a check's command.
pub const MAX_NOTE_CHARS: usize = 16 * KIB;
/// How much is kept of each text that a task collects, such as an attempt's output, so that the task fits in a reply.
pub const MAX_TASK_TEXT_BYTES: usize = 12 * KIB;
/// How many tests or test files one list of a task's evidence, or of a flaky check, names.
pub const MAX_LISTED_TESTS: usize = 50;
/// A longer name of a test or of its file is shortened in those lists.
pub const MAX_TEST_NAME_CHARS: usize = 200;
/// The blockers and children of one task.
pub const MAX_BLOCKERS: usize = 1_000;
/// The unfinished tasks in a workspace.
pub const MAX_UNFINISHED_TASKS: usize = 200_000;
/// How many times agents may pass work on from its original task.
pub const MAX_DELEGATION_HOPS: u32 = 8;
/// The number of attempts after which a task is `failed`.
pub const MAX_ATTEMPTS: u32 = 4;
/// A task fails when this many workers have died in the middle of it.
pub const MAX_LOST_WORKERS: u32 = 4;
/// How many times a finished task may go back to a worker, because its branch has moved, without using an attempt.
pub const MAX_FREE_RETURNS: u32 = 5;

// Stacks

pub const MAX_BRANCH_BYTES: usize = 200;
pub const MAX_REPOSITORY_NAME_CHARS: usize = 100;
/// The branches of one repository that have a stack.
pub const MAX_STACKS: usize = 100;
/// The unshipped tasks of one branch.
pub const MAX_STACK_TASKS: usize = 10_000;
/// The size of a request that lists the tasks of a stack.
pub const MAX_STACK_REQUEST_BYTES: usize = 16 * MIB;

// Reviews

/// The line comments of one rework.
pub const MAX_REWORK_COMMENTS: usize = 200;
/// The size of its note and its comments together, as JSON.
pub const MAX_REWORK_BYTES: usize = 48 * KIB;
/// How much of its line a comment quotes.
pub const MAX_QUOTED_LINE_CHARS: usize = 200;
/// The length of a message to a running task. A hook can give a model only so much at once.
pub const MAX_TASK_MESSAGE_BYTES: usize = 5_000;

// Artifacts

/// The size of one page of an artifact, as JSON.
pub const MAX_ARTIFACT_PAGE_BYTES: usize = 128 * KIB;
/// The pages of one artifact. A log that has this many takes no more lines.
pub const MAX_ARTIFACT_PAGES: usize = 128;
/// How much of a diff is kept and shown.
pub const MAX_DIFF_BYTES: usize = 4 * MIB;
/// How many files the summary of a diff lists, and how many protected paths and new dependencies.
pub const MAX_SUMMARY_FILES: usize = 500;
pub const MAX_SUMMARY_NAMES: usize = 20;

// Assumptions

pub const MAX_ASSUMPTIONS_PER_TASK: usize = 50;
/// The assumptions in a workspace.
pub const MAX_ASSUMPTIONS: usize = 20_000;
/// The length of an assumption's claim, and of other short texts.
pub const MAX_SHORT_TEXT_CHARS: usize = 2_000;

// Definitions and tools

/// The size of one definition, both as a file and as JSON, and of the text of one skill.
pub const MAX_DEFINITION_BYTES: usize = 64 * KIB;
/// The definitions, tools or prompts in one request.
pub const MAX_DEFINITIONS_PER_REQUEST: usize = 500;
/// The size of a tool's input, and of its output.
pub const MAX_TOOL_PAYLOAD_BYTES: usize = 256 * KIB;

/// What one agent may use, so that an agent in a loop cannot starve the rest or fill the disk. The Chief has no quota.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    /// Requests to each service. A burst may be ten seconds' worth.
    pub requests_per_second: u64,
    /// What its requests add to each service's records. A burst may be an hour's worth.
    pub ledger_bytes_per_second: u64,
    /// ASP events about each id. A burst may be four seconds' worth.
    pub asp_events_per_second: u64,
    /// Leases that it holds.
    pub leases: usize,
    /// Its requests that are waiting at each service.
    pub waiters: usize,
    /// Messages that it has sent and that someone has not read yet.
    pub unread_messages: usize,
    /// Open escalations that it was the first to raise.
    pub open_escalations: usize,
    /// Unfinished tasks that it has added.
    pub tasks: usize,
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            requests_per_second: 1_000,
            ledger_bytes_per_second: 16 * KIB as u64,
            asp_events_per_second: 50,
            leases: 10_000,
            waiters: 100,
            unread_messages: 1_000,
            open_escalations: 100,
            tasks: 10_000,
        }
    }
}
