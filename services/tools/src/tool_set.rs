//! The caller's tool set, which is the list in its definition of the tools that it may call.
//!
//! An entry is a tool's id, or `id@version` to pin one version.

use crewbus_protocol::{Code, Refusal, tools::ToolRef};
use crewbus_replica::Context;

use crate::state::{Catalog, ToolEntry, Version};

/// The entries in the caller's tool set that name this tool.
pub fn grants_for<'a>(tool_id: &'a str, cx: &'a Context<Catalog>) -> impl Iterator<Item = &'a ToolRef> {
    cx.crew.rights(cx.caller_name()).tool_set.iter().filter(move |grant| grant.id() == tool_id)
}

pub fn not_in_tool_set(tool: &ToolRef, cx: &Context<Catalog>) -> Refusal {
    let caller = cx.caller_name();
    Code::Forbidden.because(format!("{tool} is not in the tool_set of {caller}; `crewbus tool list` shows what is"))
}

/// The version that `wanted` names, or else the one that the caller's tool set pins, or else the latest.
pub fn choose_version<'a>(
    entry: &'a ToolEntry,
    wanted: &ToolRef,
    cx: &Context<Catalog>,
) -> Result<&'a Version, Refusal> {
    let pinned = || grants_for(wanted.id(), cx).next()?.version();
    let Some(version) = wanted.version().or_else(pinned) else { return Ok(entry.latest()) };

    entry.version(version).ok_or_else(|| {
        let latest = &entry.latest().tool.version;
        Code::NotFound.because(format!("{} has no version {version}; its latest is {latest}", wanted.id()))
    })
}
