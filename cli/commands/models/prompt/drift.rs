//! Finds *drift*: agents that have the same business function, but whose prompts no longer share a foundation.
//!
//! A prompt may be built on a base, which may have a base of its own. The first version in that chain is its *root*.
//! Agents have drifted apart if no root, at one version, is common to them all.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Name, Refusal,
    prompts::{List, ShowHistory, Version},
    registry::DefinitionReply,
};
use serde::Serialize;

/// The roots of each agent's live prompts, as `id@version`.
type RootsByAgent = BTreeMap<Name, BTreeSet<String>>;

/// The agents of one business function, which have drifted apart.
#[derive(Serialize)]
pub struct Drift {
    pub business_function: Label,
    pub bases: RootsByAgent,
}

/// Returns each business function of these agents that has drift.
pub async fn drift(agents: &[DefinitionReply], client: &Client) -> Result<Vec<Drift>, Refusal> {
    let root_of_prompt = roots_of_live_prompts(client).await?;

    let mut by_function: BTreeMap<Label, RootsByAgent> = BTreeMap::new();
    for agent in agents {
        let definition = &agent.revision.definition;
        let Some(function) = &definition.business_function else { continue };
        let roots = definition.prompt_set.iter().filter_map(|id| root_of_prompt.get(id).cloned()).collect();
        by_function.entry(function.clone()).or_default().insert(definition.agent_id.clone(), roots);
    }

    by_function.retain(|_, agents| agents.len() > 1 && !share_a_root(agents));
    Ok(by_function.into_iter().map(|(business_function, bases)| Drift { business_function, bases }).collect())
}

fn share_a_root(agents: &RootsByAgent) -> bool {
    let is_shared = |root: &String| agents.values().all(|roots| roots.contains(root));
    agents.values().flatten().any(is_shared)
}

async fn roots_of_live_prompts(client: &Client) -> Result<BTreeMap<Label, String>, Refusal> {
    let mut roots = BTreeMap::new();
    for prompt in client.list_all(|cursor| List { cursor }).await? {
        if let Some(live) = prompt.live {
            let root = root_of(live, client).await?;
            roots.insert(prompt.prompt_id, root.reference().to_string());
        }
    }
    Ok(roots)
}

async fn root_of(mut version: Version, client: &Client) -> Result<Version, Refusal> {
    while let Some(base) = version.base.clone() {
        let history = client.call(&ShowHistory { prompt_id: base.prompt_id.clone() }).await?;
        let found = history.versions.into_iter().find(|candidate| candidate.version == base.version);
        version = found.ok_or_else(|| Code::NotFound.because(format!("{base} is too old to show")))?;
    }
    Ok(version)
}
