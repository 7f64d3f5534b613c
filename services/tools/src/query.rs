//! Shows and lists tools, and gives statistics about their calls.

use crewbus_protocol::{
    Name, Refusal, Role,
    tools::{CallTotals, List, Stats, ToolListing, ToolRef, ToolReply, ToolStats, ToolStatsRow, Tools},
    usage::{Dimension, Group},
};
use crewbus_replica::{Context, Crew, Outcome, Reply, RollupQuery, paginate};

use crate::{
    state::{CALL_SERIES, Catalog, ToolEntry, Version},
    tool_set::{MAX_LISTED_USERS, choose_version, grants_for, not_in_tool_set},
};

/// These see every tool. Anyone else sees only those in its tool set.
const ROLES_THAT_SEE_ALL: [Role; 3] = [Role::Chief, Role::Observer, Role::Operator];

impl Catalog {
    pub(crate) fn show(&self, wanted: &ToolRef, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if !sees_all_tools(cx) && grants_for(wanted.id(), cx).next().is_none() {
            return Err(not_in_tool_set(wanted, cx));
        }
        let entry = self.entry(wanted.id())?;
        let version = choose_version(entry, wanted, cx)?;
        Reply::success(&ToolReply { listing: listing(entry, version, cx) }).into()
    }

    pub(crate) fn list(&self, request: &List, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let is_after_cursor = |tool_id: &String| request.cursor.as_ref().is_none_or(|cursor| tool_id > cursor);
        let entries = self.tools.iter().filter(|(tool_id, _)| is_after_cursor(tool_id));
        let listings = entries.filter_map(|(tool_id, entry)| {
            let version = version_to_list(tool_id, entry, cx)?;
            Some((tool_id, listing(entry, version, cx)))
        });

        let page = paginate(listings);
        Reply::success(&Tools { tools: page.items, cursor: page.cursor }).into()
    }

    pub(crate) fn stats(&self, request: &Stats, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(name) = &request.agent_id {
            cx.crew.require_known(name)?;
        }

        let filters = [(Dimension::Agent, request.agent_id.as_ref().map(Name::as_str))];
        let query = RollupQuery { from: request.from, to: request.to, filters: &filters, group_by: &request.by };
        let sums = self.call_totals.sum(&CALL_SERIES, &query, &cx.archive, |_, totals| totals.clone())?;

        let rows = sums.into_iter().map(|(group, totals)| stats_row(group, &totals)).collect();
        Reply::success(&ToolStats { rows }).into()
    }
}

/// Describes one version of a tool.
pub fn listing(entry: &ToolEntry, version: &Version, cx: &Context<Catalog>) -> ToolListing {
    let retirement = entry.retirement(version);
    ToolListing {
        tool: version.tool.clone(),
        status: entry.status(version, cx.now.wall),
        retires_at: retirement.as_ref().map(|retirement| retirement.at),
        replaced_by: retirement.map(|retirement| retirement.replaced_by),
        published_at: version.published_at,
        versions: entry.versions.iter().map(|version| version.tool.version.clone()).collect(),
        consumed_by: users_of(version.tool.tool_id.as_str(), cx.crew),
    }
}

/// The agents whose tool sets name the tool.
fn users_of(tool_id: &str, crew: &Crew) -> Vec<Name> {
    let uses_tool = |name: &Name| crew.rights(name).tool_set.iter().any(|grant| grant.id() == tool_id);
    crew.agent_names().filter(|name| uses_tool(name)).take(MAX_LISTED_USERS).cloned().collect()
}

fn sees_all_tools(cx: &Context<Catalog>) -> bool {
    ROLES_THAT_SEE_ALL.into_iter().any(|role| cx.caller_has_role(role))
}

/// The version that the caller's tool set gives it. Without one, it is the latest for a caller that sees every tool.
fn version_to_list<'a>(tool_id: &str, entry: &'a ToolEntry, cx: &Context<Catalog>) -> Option<&'a Version> {
    if let Some(grant) = grants_for(tool_id, cx).next()
        && let Ok(version) = choose_version(entry, grant, cx)
    {
        return Some(version);
    }
    sees_all_tools(cx).then(|| entry.latest())
}

fn stats_row(group: Group, totals: &CallTotals) -> ToolStatsRow {
    ToolStatsRow {
        group,
        calls: totals.calls,
        errors: totals.errors,
        error_rate: totals.errors as f64 / totals.calls as f64,
        p50_ms: totals.latencies.percentile(50),
        p95_ms: totals.latencies.percentile(95),
    }
}
