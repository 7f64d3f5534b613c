//! Finds prompt drift: agents that have the same business function, but whose prompts are built on no common base.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Name, Refusal,
    prompts::{List, ShowHistory, Version},
    registry::DefinitionReply,
};
use serde::Serialize;

/// The agents of one business function that have drifted apart.
#[derive(Serialize)]
pub struct Drift {
    pub business_function: Label,
    /// For each agent, the root base of each of its live prompts, as `id@version`.
    pub bases: BTreeMap<Name, BTreeSet<String>>,
}

/// Lists the business functions in which these agents have drifted apart.
pub async fn find_drift(agents: &[DefinitionReply], client: &Client) -> Result<Vec<Drift>, Refusal> {
    let root_bases = root_bases_of_live_prompts(client).await?;
    let mut bases_by_function = BTreeMap::<Label, BTreeMap<Name, BTreeSet<String>>>::new();
    for agent in agents {
        let definition = &agent.revision.definition;
        if let Some(function) = &definition.business_function {
            let bases = definition.prompt_set.iter().filter_map(|id| root_bases.get(id).cloned()).collect();
            bases_by_function.entry(function.clone()).or_default().insert(definition.agent_id.clone(), bases);
        }
    }

    let mut drift = Vec::new();
    for (business_function, bases) in bases_by_function {
        if bases.len() > 1 && !have_common_base(&bases) {
            drift.push(Drift { business_function, bases });
        }
    }
    Ok(drift)
}

fn have_common_base(bases_by_agent: &BTreeMap<Name, BTreeSet<String>>) -> bool {
    let is_common = |base: &String| bases_by_agent.values().all(|bases| bases.contains(base));
    bases_by_agent.values().flatten().any(is_common)
}

/// For each prompt that has a live version, that version's root base, as `id@version`.
async fn root_bases_of_live_prompts(client: &Client) -> Result<BTreeMap<Label, String>, Refusal> {
    let mut root_bases = BTreeMap::new();
    for prompt in client.list_all(|cursor| List { cursor }).await? {
        if let Some(live) = prompt.live {
            let root = root_base(live, client).await?;
            root_bases.insert(prompt.prompt_id, root.reference().to_string());
        }
    }
    Ok(root_bases)
}

/// Follows a version's chain of bases to its end. A version that has no base is its own root.
async fn root_base(mut version: Version, client: &Client) -> Result<Version, Refusal> {
    while let Some(base) = version.base.clone() {
        let history = client.call(&ShowHistory { prompt_id: base.prompt_id.clone() }).await?;
        let found = history.versions.into_iter().find(|listed| listed.version == base.version);
        version = found.ok_or_else(|| Code::NotFound.because(format!("{base} is too old to show")))?;
    }
    Ok(version)
}
