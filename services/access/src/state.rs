//! The service's saved state, and how each event changes it.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Name, Role,
    access::{Event, Member},
};
use serde::{Deserialize, Serialize};

/// The state of the `access` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// Every name that has ever been given a token, or has been revoked.
    pub(crate) holders: BTreeMap<Name, TokenHolder>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TokenHolder {
    roles: Vec<Role>,
    /// The patterns of the further ASP ids for which it may report as `self`.
    agent_ids: Vec<String>,
    pub token_hashes: BTreeSet<String>,
    /// It rises whenever the name's connections must be closed.
    generation: u64,
}

impl Access {
    /// What this service knows of a name. One that it does not know has no roles and no tokens.
    pub(crate) fn member(&self, name: &Name) -> Member {
        let holder = self.holders.get(name).cloned().unwrap_or_default();
        Member {
            name: name.clone(),
            isolated: holder.roles == [Role::Guest],
            roles: holder.roles,
            agent_ids: holder.agent_ids,
            tokens: holder.token_hashes.len(),
            generation: holder.generation,
        }
    }

    pub(crate) fn apply_event(&mut self, event: &Event) {
        match event {
            Event::TokenIssued { name, token_hash, roles, agent_ids, generation } => {
                let holder = self.holders.entry(name.clone()).or_default();
                holder.token_hashes.insert(token_hash.clone());
                holder.roles = roles.clone();
                holder.agent_ids = agent_ids.clone();
                holder.generation = *generation;
            }
            // The roles go too, so that a name's next token never carries more than was asked for.
            Event::TokenRevoked { name, generation } => {
                self.holders.insert(name.clone(), TokenHolder { generation: *generation, ..TokenHolder::default() });
            }
        }
    }
}
