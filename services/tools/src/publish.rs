//! Publishes new versions of tools, and deprecates whole tools.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal, ServiceName,
    service_message::ServiceMessage,
    tools::{Deprecate, Event, Publish, Published, Tool, ToolListing, ToolReply, ToolStatus},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{query::listing, state::Catalog, tool_set::agents_held_back};

/// How long a replaced version stays callable. It is also the default for a deprecated tool.
const RETIREMENT_WINDOW: TimeDelta = TimeDelta::days(30);
const MAX_TOOLS: usize = 1_000;
const MAX_VERSIONS_PER_TOOL: usize = 200;

impl Catalog {
    /// Publishes all the versions or, if one is refused, none of them.
    pub(crate) fn publish(&self, request: &Publish, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let tool_ids = request.tools.iter().map(|tool| tool.tool_id.as_str());
        let new_tool_ids: BTreeSet<_> = tool_ids.filter(|tool_id| !self.tools.contains_key(*tool_id)).collect();
        let has_too_many_tools = self.tools.len() + new_tool_ids.len() > MAX_TOOLS;

        let mut seen = BTreeSet::new();
        let mut result = Published { published: Vec::new(), unchanged: Vec::new(), staged_for: Vec::new() };
        let mut published_ids = BTreeSet::new();
        let mut updated_ids = BTreeSet::new();
        for tool in &request.tools {
            let reference = tool.reference();
            tool.check().map_err(|refusal| name_the_tool(refusal, tool))?;
            if !seen.insert(reference.clone()) {
                return Err(name_the_tool(Refusal::invalid("version", "it is given twice; keep one"), tool));
            }
            if self.is_already_published(tool)? {
                result.unchanged.push(reference);
                continue;
            }

            let version_count = self.tools.get(tool.tool_id.as_str()).map_or(0, |entry| entry.versions.len());
            if has_too_many_tools || version_count >= MAX_VERSIONS_PER_TOOL {
                let message = format!("a workspace has at most {MAX_TOOLS} tools of {MAX_VERSIONS_PER_TOOL} versions");
                return Err(Code::TooLarge.because(message));
            }
            let supersedes_at = cx.now.wall + RETIREMENT_WINDOW;
            cx.record(Event::ToolPublished { tool: Box::new(tool.clone()), supersedes_at });

            let is_first_in_request = published_ids.insert(tool.tool_id.as_str());
            if version_count > 0 || !is_first_in_request {
                updated_ids.insert(tool.tool_id.as_str());
                let tool = reference.parse().expect("an id and a version are identifiers");
                cx.send_message(ServiceName::Registry, ServiceMessage::ToolUpdated { tool, published_at: cx.now.wall });
            }
            result.published.push(reference);
        }
        result.staged_for = agents_held_back(&updated_ids, cx.crew);
        Reply::success(&result).into()
    }

    /// Refuses a version that has been published with different contents.
    fn is_already_published(&self, tool: &Tool) -> Result<bool, Refusal> {
        let Some(entry) = self.tools.get(tool.tool_id.as_str()) else { return Ok(false) };
        let Some(published) = entry.version(tool.version.as_str()) else { return Ok(false) };
        if published.tool != *tool {
            let refusal = Refusal::invalid("version", "it is published, and never changes; give this a new one");
            return Err(name_the_tool(refusal, tool));
        }
        Ok(true)
    }

    pub(crate) fn deprecate(&self, request: &Deprecate, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let Deprecate { tool_id, replaced_by, window_ms } = request;
        let entry = self.entry(tool_id.as_str())?;
        let replacement = self.entry(replaced_by.as_str())?;
        if tool_id == replaced_by || replacement.deprecation.is_some() {
            return Err(Refusal::invalid("replaced_by", "name another tool, and one that is active"));
        }
        if entry.status(entry.latest(), cx.now.wall) == ToolStatus::Retired {
            return Err(Refusal::invalid("tool_id", format!("{tool_id} is retired already")));
        }

        let window = window_ms.map_or(RETIREMENT_WINDOW, |ms| TimeDelta::milliseconds(ms as i64));
        let min_days = cx.crew.thresholds().calibration_window_days;
        if window < TimeDelta::days(min_days.into()) {
            let problem =
                format!("agents need one calibration window to move to the replacement; give at least {min_days}d");
            return Err(Refusal::invalid("window_ms", problem));
        }

        let retires_at = cx.now.wall + window;
        cx.record(Event::ToolDeprecated { tool_id: tool_id.clone(), replaced_by: replaced_by.clone(), retires_at });

        // The event has not been applied yet, so the listing does not include it.
        let listing = ToolListing {
            status: ToolStatus::Deprecated,
            replaced_by: Some(replaced_by.to_string()),
            retires_at: Some(retires_at),
            ..listing(entry, entry.latest(), cx)
        };
        Reply::success(&ToolReply { listing }).into()
    }
}

/// Makes a refusal say which of the request's tools it is about.
fn name_the_tool(refusal: Refusal, tool: &Tool) -> Refusal {
    let reference = tool.reference();
    let message = format!("{reference}: {refusal}");
    Refusal { message, ..refusal }.with_detail("tool", reference)
}
