//! The tools and their calls, how each event changes them, and how they are shown.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Code, Label, Name, Refusal, Role, Timestamp,
    tools::{
        Call, CallTotals, Event, Identifier, List, Stats, Tool, ToolListing, ToolRef, ToolReply, ToolStats,
        ToolStatsRow, ToolStatus, Tools,
    },
    usage::{Dimension, LatencyHistogram},
};
use crewbus_replica::{Deadline, Effects, Reply, Rollup, RollupQuery, Series, paginate};
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided};

const CALLS: Series = Series("calls", &[Dimension::Agent, Dimension::Tool, Dimension::Version, Dimension::Runtime]);
const CONSUMERS: usize = 100;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub(crate) tools: BTreeMap<String, Entry>,
    /// Calls under way, and when each is given up.
    pub(crate) open: BTreeMap<String, (Call, Timestamp)>,
    calls: Rollup<CallTotals>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// Oldest first.
    pub versions: Vec<Version>,
    /// Its replacement, and when it retires.
    pub deprecated: Option<(Identifier, Timestamp)>,
    /// When its latest calls began, as many as a rate limit needs.
    pub recent: VecDeque<Timestamp>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub tool: Tool,
    pub published_at: Timestamp,
    /// Present once a later one has been published.
    pub retires_at: Option<Timestamp>,
}

pub(crate) fn call_key(call_id: &str) -> String {
    format!("call {call_id}")
}

impl Entry {
    pub fn latest(&self) -> &Version {
        self.versions.last().expect("a tool begins with a version")
    }

    pub fn version(&self, version: &str) -> Option<&Version> {
        self.versions.iter().find(|own| own.tool.version.as_str() == version)
    }

    /// Its status, and unless that is active its replacement and the end of its window.
    pub fn status(&self, version: &Version, now: Timestamp) -> (ToolStatus, Option<(String, Timestamp)>) {
        let superseded = version.retires_at.map(|at| (self.latest().tool.reference(), at));
        let replaced = self
            .deprecated
            .as_ref()
            .map(|(by, at)| (by.to_string(), superseded.as_ref().map_or(*at, |(_, own)| *at.min(own))));
        match replaced.or(superseded) {
            None => (ToolStatus::Active, None),
            Some(end) => (if end.1 <= now { ToolStatus::Retired } else { ToolStatus::Deprecated }, Some(end)),
        }
    }
}

/// The entries of the caller's tool set that name this tool.
pub(crate) fn granted<'a>(id: &'a str, cx: &'a Cx) -> impl Iterator<Item = &'a ToolRef> {
    cx.crew.rights(cx.caller_name()).tool_set.iter().filter(move |own| own.id() == id)
}

fn sees_all(cx: &Cx) -> bool {
    [Role::Chief, Role::Observer, Role::Operator].into_iter().any(|role| cx.caller_has_role(role))
}

pub(crate) fn not_granted(tool: &ToolRef, cx: &Cx) -> Refusal {
    let me = cx.caller_name();
    Code::Forbidden.because(format!("{tool} is not in the tool_set of {me}; `crewbus tool list` shows what is"))
}

impl Catalog {
    pub(crate) fn entry(&self, id: &str) -> Result<&Entry, Refusal> {
        self.tools
            .get(id)
            .ok_or_else(|| Code::NotFound.because(format!("there is no tool {id}; see `crewbus tool publish`")))
    }

    /// The version that is asked for, or else the one that the caller's tool set holds it to, or else the latest.
    pub(crate) fn resolve(&self, tool: &ToolRef, cx: &Cx) -> Result<(&Entry, &Version), Refusal> {
        let entry = self.entry(tool.id())?;
        let wanted = tool.version().or_else(|| granted(tool.id(), cx).next()?.version());
        let Some(wanted) = wanted else { return Ok((entry, entry.latest())) };
        let latest = &entry.latest().tool.version;
        let missing =
            || Code::NotFound.because(format!("{} has no version {wanted}; its latest is {latest}", tool.id()));
        Ok((entry, entry.version(wanted).ok_or_else(missing)?))
    }

    fn listed(entry: &Entry, version: &Version, cx: &Cx) -> ToolListing {
        let (status, end) = entry.status(version, cx.now.wall);
        let uses =
            |name: &&Name| cx.crew.rights(name).tool_set.iter().any(|own| own.id() == version.tool.tool_id.as_str());
        let (replaced_by, retires_at) = end.unzip();
        ToolListing {
            tool: version.tool.clone(),
            status,
            replaced_by,
            retires_at,
            published_at: version.published_at,
            versions: entry.versions.iter().map(|one| one.tool.version.clone()).collect(),
            consumed_by: cx.crew.agent_names().filter(uses).take(CONSUMERS).cloned().collect(),
        }
    }

    pub(crate) fn show(&self, tool: &ToolRef, cx: &Cx) -> Decided {
        if !sees_all(cx) && granted(tool.id(), cx).next().is_none() {
            return Err(not_granted(tool, cx));
        }
        let (entry, version) = self.resolve(tool, cx)?;
        Reply::success(&ToolReply { listing: Self::listed(entry, version, cx) }).into()
    }

    pub(crate) fn show_deprecated(&self, entry: &Entry, end: (Identifier, Timestamp), cx: &Cx) -> Decided {
        let (status, replaced_by, retires_at) = (ToolStatus::Deprecated, Some(end.0.to_string()), Some(end.1));
        Reply::success(&ToolReply {
            listing: ToolListing { status, replaced_by, retires_at, ..Self::listed(entry, entry.latest(), cx) },
        })
        .into()
    }

    pub(crate) fn list(&self, List { cursor }: &List, cx: &Cx) -> Decided {
        let rest = self.tools.iter().filter(|(id, _)| Some(*id) > cursor.as_ref());
        let crewbus_replica::Page { items: tools, cursor } = paginate(rest.filter_map(|(id, entry)| {
            let own = granted(id, cx).next().and_then(|tool| self.resolve(tool, cx).ok());
            let (entry, version) = own.or_else(|| sees_all(cx).then(|| (entry, entry.latest())))?;
            Some((id, Self::listed(entry, version, cx)))
        }));
        Reply::success(&Tools { tools, cursor }).into()
    }

    pub(crate) fn stats(&self, Stats { from, to, agent_id, by }: &Stats, cx: &Cx) -> Decided {
        agent_id.iter().try_for_each(|name| cx.crew.require_known(name))?;
        let query = RollupQuery {
            from: *from,
            to: *to,
            filters: &[(Dimension::Agent, agent_id.as_ref().map(Name::as_str))],
            group_by: by,
        };
        let sums = self.calls.sum(&CALLS, &query, &cx.archive, |_, calls| calls.clone())?;
        let rows = sums.into_iter().map(|(group, CallTotals { calls, errors, latencies })| {
            let [p50_ms, p95_ms] = [50, 95].map(|percent| latencies.percentile(percent));
            ToolStatsRow { group, calls, errors, error_rate: errors as f64 / calls as f64, p50_ms, p95_ms }
        });
        Reply::success(&ToolStats { rows: rows.collect() }).into()
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<String>) {
        match event {
            Event::ToolPublished { tool, supersedes_at } => {
                let versions = &mut self.tools.entry(tool.tool_id.to_string()).or_default().versions;
                versions.last_mut().into_iter().for_each(|last| last.retires_at = Some(*supersedes_at));
                versions.push(Version { tool: (**tool).clone(), published_at: at, retires_at: None });
            }
            Event::ToolDeprecated { tool_id, replaced_by, retires_at } => {
                self.tools.get_mut(tool_id.as_str()).expect("it was published").deprecated =
                    Some((replaced_by.clone(), *retires_at));
            }
            Event::ToolCallBegan { call, ends_by } => {
                let entry = self.tools.get_mut(call.tool_id.as_str()).expect("it was published");
                let limits = entry.versions.iter().filter_map(|version| version.tool.rate_limit);
                let kept = limits.map(|limit| limit.calls).max().unwrap_or(0);
                entry.recent.push_back(at);
                entry.recent.drain(..entry.recent.len().saturating_sub(kept));
                self.open.insert(call.call_id.clone(), ((**call).clone(), *ends_by));
                fx.start_timer(call.call_id.clone(), Deadline::At(*ends_by));
            }
            Event::ToolCalled { call } => {
                let Call { call_id, tool_id, version, agent_id, runtime, began_at, error, latency_ms, .. } = &**call;
                let labels =
                    [agent_id.as_str(), tool_id.as_str(), version.as_str(), runtime.as_ref().map_or("", Label::as_str)];
                let calls = CallTotals {
                    calls: 1,
                    errors: error.is_some().into(),
                    latencies: LatencyHistogram::from_latency(*latency_ms),
                };
                self.calls.add(&CALLS, began_at.date_naive(), &labels, &calls, fx);
                self.open.remove(call_id);
                fx.cancel_timer(call_id.clone());
                fx.archive(call_key(call_id), call);
            }
            Event::ToolRefused { .. } => {}
        }
    }
}
