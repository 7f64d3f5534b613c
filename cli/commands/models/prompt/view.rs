//! Formats prompts and their versions for a person to read.

use crewbus_protocol::prompts::{History, Prompts, Version};
use crewbus_views::drift::Drift;
use crewbus_views::text::{ago, joined};

use crate::{
    commands::models::display::accepted_share,
    output::{optional, table},
};

pub fn list(Prompts { prompts, .. }: &Prompts) -> String {
    if prompts.is_empty() {
        return "No prompts. `crewbus prompt deploy FILE` deploys one.".to_owned();
    }
    let rows = prompts.iter().map(|prompt| {
        [
            prompt.prompt_id.to_string(),
            optional(prompt.live.as_ref().map(|live| live.version)),
            optional(prompt.live.as_ref().map(describe_marks)),
            optional(prompt.candidate),
            format!("{} ({})", prompt.latest, prompt.latest_stage),
        ]
    });
    table(["PROMPT", "LIVE", "ACCEPTED", "CANDIDATE", "LATEST"], rows)
}

pub fn history(History { versions }: &History) -> String {
    let rows = versions.iter().map(|version| {
        let gate_summary = version.gate.as_ref().map(|gate| &gate.summary);
        [
            version.version.to_string(),
            version.stage.to_string(),
            optional(version.base.as_ref()),
            version.results.decisions.to_string(),
            describe_marks(version),
            ago(version.staged_at),
            optional(version.reason.as_ref().or(gate_summary)),
            optional(version.changelog.as_ref()),
        ]
    });
    table(["VERSION", "STAGE", "BASE", "CALLS", "ACCEPTED", "STAGED", "WHY", "CHANGE"], rows)
}

fn describe_marks(version: &Version) -> String {
    accepted_share(version.results.accuracy(), version.results.marks() as usize)
}

pub fn drift_table(drifted: &[Drift]) -> String {
    if drifted.is_empty() {
        return "No drift: the agents of each function share a base.".to_owned();
    }
    let mut rows = Vec::new();
    for Drift { business_function, bases } in drifted {
        for (agent, roots) in bases {
            rows.push([business_function.to_string(), agent.to_string(), joined(roots)]);
        }
    }
    table(["FUNCTION", "AGENT", "BUILT ON"], rows)
}
