//! The bounds that callers can meet. `docs/limits.md` explains them.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// A request's body, unless its verb says otherwise.
pub const BODY_BYTES: usize = 256 * KIB;
/// An ASP event, as that protocol sets it.
pub const ASP_BYTES: usize = 16 * KIB;
/// An EngSystemMessage or an EscalationToChiefAgentic.
pub const MESSAGE_BYTES: usize = 64 * KIB;
/// An import, which arrives in parts.
pub const IMPORT_BYTES: usize = 64 * MIB;
/// One part of a large request, and the size at which a page of a list ends.
pub const PART_BYTES: usize = 512 * KIB;

/// Well below the parser's own limit, since a record wraps a body in further levels and must still be readable.
pub const DEPTH: usize = 32;
/// Of each text that a task gathers as it goes, so that the task always fits in a reply.
pub const QUOTED_BYTES: usize = 12 * KIB;
pub const REQUEST_ID_CHARS: usize = 128;
/// A request id is remembered until its caller has made this many further requests to the service.
pub const REMEMBERED_REQUESTS: usize = 1_000;
pub const WAIT_MS: u64 = 24 * 3_600_000;
pub const MIN_TTL_MS: u64 = 100;
pub const MAX_TTL_MS: u64 = 7 * 24 * 3_600_000;
pub const TASK_TTL_MS: u64 = 366 * 24 * 3_600_000;

/// Resources in one lease or one task.
pub const RESOURCES: usize = 256;
/// Unmerged changes that the bus remembers. The oldest makes room.
pub const UNMERGED: usize = 10_000;
pub const TITLE_CHARS: usize = 500;
pub const CONTEXT_CHARS: usize = 128 * KIB;
/// A reason, a note, criteria, evidence or a check's command.
pub const NOTE_CHARS: usize = 16 * KIB;
/// The blockers and children of one task.
pub const BLOCKERS: usize = 1_000;
/// Unfinished tasks in a workspace.
pub const LIVE_TASKS: usize = 200_000;
/// How many times agents may pass work on from its original task.
pub const HOPS: u32 = 8;
/// The assumptions of one task, and those of a workspace.
pub const ASSUMED: usize = 50;
pub const ASSUMPTIONS: usize = 20_000;
/// An assumption's claim, and other short texts.
pub const CLAIM_CHARS: usize = 2_000;
/// An entity's value, as JSON.
pub const VALUE_BYTES: usize = 16 * KIB;
/// One definition, as a file and as JSON, and the text of one skill.
pub const DEFINITION_BYTES: usize = 64 * KIB;
/// Definitions or tools in one request.
pub const APPLIED: usize = 500;
/// A tool's input, or its output.
pub const TOOL_BYTES: usize = 256 * KIB;
/// Attempts after which a task is `failed`.
pub const ATTEMPTS: u32 = 4;

/// What one agent may use, so that one that loops cannot starve the rest or fill the disk. The Chief has no quota.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quotas {
    /// To each service. Ten seconds' worth may come at once.
    pub requests_per_second: u64,
    /// Of each service's records. An hour's worth may come at once.
    pub ledger_bytes_per_second: u64,
    /// About each ASP id. Four seconds' worth may come at once.
    pub asp_events_per_second: u64,
    pub leases: usize,
    /// Requests waiting at each service.
    pub waiters: usize,
    /// Messages that it has sent and that someone has yet to read.
    pub unread_messages: usize,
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
