//! The `prompts` audit: every prompt that an agent names is live and has been marked, and there is no drift.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::pluralize;
use serde_json::json;

use super::{Audit, Fixes};
use crate::audit::evidence::Evidence;

const LEVEL: u8 = 2;

pub fn audit(evidence: &Evidence) -> Audit {
    let named: BTreeSet<_> =
        evidence.agents.iter().flat_map(|defined| &defined.revision.definition.prompt_set).collect();
    let mut live_versions = BTreeMap::new();
    for prompt in &evidence.prompts {
        if let Some(live) = &prompt.live {
            live_versions.insert(&prompt.prompt_id, live);
        }
    }

    let mut not_live = Vec::new();
    let mut unmarked = Vec::new();
    for &prompt_id in &named {
        match live_versions.get(prompt_id) {
            None => not_live.push(prompt_id),
            Some(version) if version.results.marks() == 0 => unmarked.push(prompt_id),
            Some(_) => {}
        }
    }
    let drifted_functions = evidence.drift.iter().map(|drift| &drift.business_function);

    let mut fixes = Fixes::default();
    if named.is_empty() {
        fixes.add("name a prompt in an agent's prompt_set");
    }
    fixes.add_for(not_live, |prompts| format!("get {prompts} live, with `crewbus prompt deploy`"));
    fixes.add_for(unmarked, |prompts| format!("mark a decision that was made with the live version of {prompts}"));
    fixes.add_for(drifted_functions, |functions| {
        format!("build the prompts of {functions} on one base; see `crewbus prompt drift`")
    });

    let summary = format!("{} named, {} live", pluralize(named.len(), "prompt"), live_versions.len());
    let deployed: Vec<_> = live_versions.values().collect();
    let details = json!({ "prompts": named, "deployed": deployed, "drift": evidence.drift });
    Audit::new("prompts", LEVEL, summary, fixes, details)
}
