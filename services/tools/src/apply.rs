//! How each ledger event changes the service's state.

use crewbus_protocol::{
    Label, Timestamp,
    tools::{Call, CallTotals, Event, Identifier, Tool},
    usage::LatencyHistogram,
};
use crewbus_replica::{Deadline, Effects};

use crate::state::{CALL_SERIES, CallTimeout, Catalog, Deprecation, OpenCall, ToolEntry, Version, call_key};

impl Catalog {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<CallTimeout>) {
        match event {
            Event::ToolPublished { tool, supersedes_at } => self.add_version(tool, at, *supersedes_at),
            Event::ToolDeprecated { tool_id, replaced_by, retires_at } => {
                let deprecation = Deprecation { replaced_by: replaced_by.clone(), retires_at: *retires_at };
                self.entry_mut(tool_id).deprecation = Some(deprecation);
            }
            Event::ToolCallBegan { call, ends_by } => {
                remember_call_time(self.entry_mut(&call.tool_id), at);
                self.open_calls.insert(call.call_id.clone(), OpenCall { call: Call::clone(call), ends_by: *ends_by });
                effects.start_timer(CallTimeout::of(call), Deadline::At(*ends_by));
            }
            Event::ToolCalled { call } => {
                self.add_to_totals(call, effects);
                self.open_calls.remove(&call.call_id);
                effects.cancel_timer(CallTimeout::of(call));
                effects.archive(call_key(&call.call_id), call);
            }
            Event::ToolRefused { .. } => {}
        }
    }

    fn entry_mut(&mut self, tool_id: &Identifier) -> &mut ToolEntry {
        self.tools.get_mut(tool_id.as_str()).expect("events name only published tools")
    }

    fn add_version(&mut self, tool: &Tool, published_at: Timestamp, previous_retires_at: Timestamp) {
        let versions = &mut self.tools.entry(tool.tool_id.to_string()).or_default().versions;
        if let Some(previous) = versions.last_mut() {
            previous.retires_at = Some(previous_retires_at);
        }
        versions.push(Version { tool: tool.clone(), published_at, retires_at: None });
    }

    fn add_to_totals(&mut self, call: &Call, effects: &mut Effects<CallTimeout>) {
        let runtime = call.runtime.as_ref().map_or("", Label::as_str);
        let labels = [call.agent_id.as_str(), call.tool_id.as_str(), call.version.as_str(), runtime];
        let totals = CallTotals {
            calls: 1,
            errors: call.error.is_some().into(),
            latencies: LatencyHistogram::from_latency(call.latency_ms),
        };
        self.call_totals.add(&CALL_SERIES, call.began_at.date_naive(), &labels, &totals, effects);
    }
}

fn remember_call_time(entry: &mut ToolEntry, at: Timestamp) {
    let rate_limits = entry.versions.iter().filter_map(|version| version.tool.rate_limit);
    let times_needed = rate_limits.map(|limit| limit.calls).max().unwrap_or(0);

    let times = &mut entry.recent_call_times;
    times.push_back(at);
    times.drain(..times.len().saturating_sub(times_needed));
}
