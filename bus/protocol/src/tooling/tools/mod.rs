//! The `tools` service, which keeps the registry of tools and the record of calls to them.

mod call;
mod tool;

pub use self::{call::*, tool::*};
pub use crate::common::names::Identifier;
use crate::{
    Code, Name, Timestamp, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

verbs! {
    service: Tools, schemas: "tools";
    "publish" Publish -> Published, Deduplicated, CHIEF_ONLY, max_bytes: 8 * limits::MIB;
    "deprecate" Deprecate -> ToolReply, Deduplicated, CHIEF_ONLY;
    "show" Show -> ToolReply, Immediate, ANYONE;
    "list" List -> Tools, Immediate, ANYONE;
    "stats" Stats -> ToolStats, Immediate, ANYONE;
    "begin" Begin -> BeginReply, Deduplicated, MEMBERS;
    "open" ShowOpenCall -> BeginReply, Immediate, MEMBERS;
    "end" End -> CallReply, Deduplicated, MEMBERS;
}

page!(Tools.tools: ToolListing);

string_enum! {
    /// Whether a tool can be called. A deprecated tool still can, until it is retired.
    ToolStatus {
        Active = "active",
        Deprecated = "deprecated",
        Retired = "retired",
    }
}

requests! {
    /// Publishes new versions of tools, either all of them or none. Each tool's previous version stays callable for 30
    /// days.
    pub struct Publish {
        #[schemars(length(min = 1, max = limits::MAX_DEFINITIONS_PER_REQUEST))]
        pub tools: Vec<Tool>,
    }

    /// Deprecates a tool, and names its replacement. The tool stays callable for `window_ms`, and is then retired.
    pub struct Deprecate {
        pub tool_id: Identifier,
        pub replaced_by: Identifier,
        /// The default is 30 days. It must be at least the calibration window, and at most ten years.
        #[schemars(range(max = 315_360_000_000_u64))]
        pub window_ms: Option<u64>,
    }

    /// Shows a tool, in the version that the caller would get.
    pub struct Show {
        pub tool: ToolRef,
    }

    /// Lists tools. An agent sees those in its tool set. An observer and the Chief see all of them.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }
}

data! {
    /// One version of a tool, and its status.
    pub struct ToolListing {
        pub tool: Tool,
        pub status: ToolStatus,
        /// Another tool's id, or a later version as `id@version`.
        pub replaced_by: Option<String>,
        pub retires_at: Option<Timestamp>,
        pub published_at: Timestamp,
        /// All the tool's versions, oldest first.
        pub versions: Vec<Identifier>,
        /// Up to 100 of the agents whose tool sets name it.
        pub consumed_by: Vec<Name>,
    }

    /// One tool.
    pub struct ToolReply {
        #[serde(flatten)]
        pub listing: ToolListing,
    }

    /// One page of tools.
    pub struct Tools {
        pub tools: Vec<ToolListing>,
        pub cursor: Option<String>,
    }

    /// The versions in a `publish` request, each as `id@version`.
    pub struct Published {
        /// The versions that are new.
        pub published: Vec<String>,
        /// The versions that had already been published.
        pub unchanged: Vec<String>,
        /// Up to 100 of the agents that keep an earlier version until their evals pass.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub staged_for: Vec<Name>,
    }

    /// An event of the `tools` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A version was published. The previous version retires at `supersedes_at`.
        ToolPublished { tool: Box<Tool>, supersedes_at: Timestamp },
        ToolDeprecated { tool_id: Identifier, replaced_by: Identifier, retires_at: Timestamp },
        /// A call has begun. If it has no result by `ends_by`, it is recorded as failed.
        ToolCallBegan { call: Box<Call>, ends_by: Timestamp },
        /// A call has ended.
        ToolCalled { call: Box<Call> },
        /// A call was not allowed.
        ToolRefused { tool: ToolRef, code: Code, reason: String },
    }
}
