//! New versions, and the end of a tool's life.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Refusal,
    tools::{Deprecate, Event, Publish, Published, ToolStatus},
};
use crewbus_replica::Reply;

use crate::{Catalog, Cx, Decided};

const WINDOW_DAYS: u32 = 30;
const MAX_TOOLS: usize = 1_000;
const MAX_VERSIONS: usize = 200;

impl Catalog {
    pub(crate) fn publish(&self, Publish { tools }: &Publish, cx: Cx) -> Decided {
        let (mut seen, mut result) = (BTreeSet::new(), Published { published: Vec::new(), unchanged: Vec::new() });
        let new: BTreeSet<_> =
            tools.iter().map(|tool| tool.tool_id.as_str()).filter(|id| !self.tools.contains_key(*id)).collect();
        for tool in tools {
            let (name, entry) = (tool.reference(), self.tools.get(tool.tool_id.as_str()));
            let about = |refusal: Refusal| {
                Refusal { message: format!("{name}: {refusal}"), ..refusal }.with_detail("tool", &name)
            };
            tool.check().map_err(about)?;
            if !seen.insert(name.clone()) {
                return Err(about(Refusal::invalid("version", "it is given twice; keep one")));
            }
            match entry.and_then(|entry| entry.version(tool.version.as_str())) {
                Some(old) if old.tool == *tool => result.unchanged.push(name),
                Some(_) => {
                    return Err(about(Refusal::invalid(
                        "version",
                        "it is published, and never changes; give this a new one",
                    )));
                }
                None if self.tools.len() + new.len() > MAX_TOOLS
                    || entry.is_some_and(|entry| entry.versions.len() >= MAX_VERSIONS) =>
                {
                    return Err(Code::TooLarge
                        .because(format!("a workspace has at most {MAX_TOOLS} tools of {MAX_VERSIONS} versions")));
                }
                None => {
                    let supersedes_at = cx.now.wall + TimeDelta::days(WINDOW_DAYS.into());
                    cx.record(Event::ToolPublished { tool: Box::new(tool.clone()), supersedes_at });
                    result.published.push(name);
                }
            }
        }
        Reply::success(&result).into()
    }

    pub(crate) fn deprecate(&self, Deprecate { tool_id, replaced_by, window_ms }: &Deprecate, cx: Cx) -> Decided {
        let (entry, replacement) = (self.entry(tool_id.as_str())?, self.entry(replaced_by.as_str())?);
        if tool_id == replaced_by || replacement.deprecated.is_some() {
            return Err(Refusal::invalid("replaced_by", "name another tool, and one that is active"));
        }
        if entry.status(entry.latest(), cx.now.wall).0 == ToolStatus::Retired {
            return Err(Refusal::invalid("tool_id", format!("{tool_id} is retired already")));
        }
        let window = window_ms.map_or(TimeDelta::days(WINDOW_DAYS.into()), |ms| TimeDelta::milliseconds(ms as i64));
        let least = cx.crew.thresholds().calibration_window_days;
        if window < TimeDelta::days(least.into()) {
            return Err(Refusal::invalid(
                "window_ms",
                format!("agents need a calibration window to move; give at least {least}d"),
            ));
        }
        let retires_at = cx.now.wall + window;
        cx.record(Event::ToolDeprecated { tool_id: tool_id.clone(), replaced_by: replaced_by.clone(), retires_at });
        self.show_deprecated(entry, (replaced_by.clone(), retires_at), &cx)
    }
}
