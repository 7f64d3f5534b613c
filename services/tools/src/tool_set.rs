//! The caller's tool set, which is the list in its definition of the tools that it may call.
//!
//! An entry is a tool's id, or `id@version` to pin one version. An id alone means the latest version or, for an agent
//! that has evals, the latest that it has passed them with.

use std::collections::BTreeSet;

use crewbus_protocol::{Code, Name, Refusal, tools::ToolRef};
use crewbus_replica::{Context, Crew};

use crate::state::{Catalog, ToolEntry, Version};

/// How many of the agents that use a tool a reply names.
pub const MAX_LISTED_USERS: usize = 100;

/// The entries in the caller's tool set that name this tool.
pub fn grants_for<'a>(tool_id: &'a str, cx: &'a Context<Catalog>) -> impl Iterator<Item = &'a ToolRef> {
    cx.crew.rights(cx.caller_name()).tool_set.iter().filter(move |grant| grant.id() == tool_id)
}

pub fn not_in_tool_set(tool: &ToolRef, cx: &Context<Catalog>) -> Refusal {
    let caller = cx.caller_name();
    Code::Forbidden.because(format!("{tool} is not in the tool_set of {caller}; `crewbus tool list` shows what is"))
}

/// The version that `wanted` names, or else the one that the caller's tool set pins, or else the latest that the caller
/// has been tested with.
pub fn choose_version<'a>(
    entry: &'a ToolEntry,
    wanted: &ToolRef,
    cx: &Context<Catalog>,
) -> Result<&'a Version, Refusal> {
    let pinned = || grants_for(wanted.id(), cx).next()?.version();
    let Some(version) = wanted.version().or_else(pinned) else { return Ok(latest_tested(entry, cx)) };

    entry.version(version).ok_or_else(|| {
        let latest = &entry.latest().tool.version;
        Code::NotFound.because(format!("{} has no version {version}; its latest is {latest}", wanted.id()))
    })
}

/// The latest version that does not wait for the caller's evals. A tool's first version changes nothing, and never waits.
fn latest_tested<'a>(entry: &'a ToolEntry, cx: &Context<Catalog>) -> &'a Version {
    let Some(as_of) = cx.crew.tool_versions_as_of(cx.caller_name()) else { return entry.latest() };
    entry.versions.iter().rfind(|version| version.published_at <= as_of).unwrap_or(&entry.versions[0])
}

/// Whether this version waits for the caller's evals. One that its tool set pins has passed them already.
pub fn is_staged(entry: &ToolEntry, version: &Version, cx: &Context<Catalog>) -> bool {
    let tool = &version.tool;
    let is_pinned = grants_for(tool.tool_id.as_str(), cx).any(|grant| grant.version() == Some(tool.version.as_str()));
    let position = |wanted: &Version| entry.versions.iter().position(|other| other.tool.version == wanted.tool.version);
    !is_pinned && position(version) > position(latest_tested(entry, cx))
}

/// The agents that would keep an earlier version if one of these tools got a new one now.
pub fn agents_held_back(tool_ids: &BTreeSet<&str>, crew: &Crew) -> Vec<Name> {
    let follows_latest = |grant: &ToolRef| grant.version().is_none() && tool_ids.contains(grant.id());
    let is_held_back = |name: &&Name| {
        crew.tool_versions_as_of(name).is_some() && crew.rights(name).tool_set.iter().any(follows_latest)
    };
    crew.agent_names().filter(is_held_back).take(MAX_LISTED_USERS).cloned().collect()
}
