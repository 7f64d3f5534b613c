//! The service's saved state.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Code, Refusal, Timestamp,
    tools::{Call, CallTotals, Identifier, Tool, ToolStatus},
    usage::Dimension,
};
use crewbus_replica::{Rollup, Series};
use serde::{Deserialize, Serialize};

/// Describes [`Catalog::call_totals`].
pub const CALL_SERIES: Series =
    Series { name: "calls", dimensions: &[Dimension::Agent, Dimension::Tool, Dimension::Version, Dimension::Runtime] };

/// A workspace's tools, and the calls to them. A call that has ended is in the archive index, under [`call_key`].
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// By tool id.
    pub(crate) tools: BTreeMap<String, ToolEntry>,
    /// By call id.
    #[serde(rename = "open")]
    pub(crate) open_calls: BTreeMap<String, OpenCall>,
    #[serde(rename = "calls")]
    pub(crate) call_totals: Rollup<CallTotals>,
}

/// One tool, with all its versions.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolEntry {
    /// Oldest first.
    pub versions: Vec<Version>,
    #[serde(rename = "deprecated")]
    pub deprecation: Option<Deprecation>,
    /// When its latest calls began, oldest first. It has as many as the rate limit of any version needs.
    #[serde(rename = "recent")]
    pub recent_call_times: VecDeque<Timestamp>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub tool: Tool,
    pub published_at: Timestamp,
    /// Present once a later version has been published.
    pub retires_at: Option<Timestamp>,
}

/// Says that a whole tool is being replaced by another. It is stored as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Identifier, Timestamp)", into = "(Identifier, Timestamp)")]
pub struct Deprecation {
    pub replaced_by: Identifier,
    pub retires_at: Timestamp,
}

/// A call that has begun and has no result yet. It is stored as an array.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Call, Timestamp)", into = "(Call, Timestamp)")]
pub struct OpenCall {
    pub call: Call,
    /// If it has no result by then, it is recorded as lost.
    pub ends_by: Timestamp,
}

/// When a version stops being callable, and what to use instead.
pub struct Retirement {
    /// Another tool's id, or a later version as `id@version`.
    pub replaced_by: String,
    pub at: Timestamp,
}

/// The timer that records an open call as lost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallTimeout {
    pub call_id: String,
}

impl CallTimeout {
    pub fn of(call: &Call) -> Self {
        Self { call_id: call.call_id.clone() }
    }
}

/// The archive key of a call that has ended.
pub fn call_key(call_id: &str) -> String {
    format!("call {call_id}")
}

impl Catalog {
    pub(crate) fn entry(&self, tool_id: &str) -> Result<&ToolEntry, Refusal> {
        let missing = || Code::NotFound.because(format!("there is no tool {tool_id}; see `crewbus tool publish`"));
        self.tools.get(tool_id).ok_or_else(missing)
    }
}

impl ToolEntry {
    pub fn latest(&self) -> &Version {
        self.versions.last().expect("a tool has at least one version")
    }

    pub fn version(&self, wanted: &str) -> Option<&Version> {
        self.versions.iter().find(|version| version.tool.version.as_str() == wanted)
    }

    /// A version retires if there is a later one, or if the whole tool is deprecated. If both, the earlier time counts.
    pub fn retirement(&self, version: &Version) -> Option<Retirement> {
        let Some(deprecation) = &self.deprecation else {
            let at = version.retires_at?;
            return Some(Retirement { replaced_by: self.latest().tool.reference(), at });
        };
        let at = version.retires_at.map_or(deprecation.retires_at, |at| at.min(deprecation.retires_at));
        Some(Retirement { replaced_by: deprecation.replaced_by.to_string(), at })
    }

    pub fn status(&self, version: &Version, now: Timestamp) -> ToolStatus {
        match self.retirement(version) {
            None => ToolStatus::Active,
            Some(retirement) if retirement.at <= now => ToolStatus::Retired,
            Some(_) => ToolStatus::Deprecated,
        }
    }
}

impl From<(Identifier, Timestamp)> for Deprecation {
    fn from((replaced_by, retires_at): (Identifier, Timestamp)) -> Self {
        Self { replaced_by, retires_at }
    }
}

impl From<Deprecation> for (Identifier, Timestamp) {
    fn from(deprecation: Deprecation) -> Self {
        (deprecation.replaced_by, deprecation.retires_at)
    }
}

impl From<(Call, Timestamp)> for OpenCall {
    fn from((call, ends_by): (Call, Timestamp)) -> Self {
        Self { call, ends_by }
    }
}

impl From<OpenCall> for (Call, Timestamp) {
    fn from(open: OpenCall) -> Self {
        (open.call, open.ends_by)
    }
}
