//! The stored entities with their policies and proposals, and how each event changes them.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Name, Resource, Timestamp,
    entity::{Entity, EntityAction, EntityHistoryEntry, Policy, Proposal},
    lease::Event,
};
use serde::{Deserialize, Serialize};

/// At this limit an entity forgets its oldest entry. The ledger still has it.
const MAX_HISTORY_ENTRIES: usize = 20;
/// The users of further classes are not tracked.
const MAX_TRACKED_CLASSES: usize = 1_000;
/// Further users of a class are not tracked.
const MAX_TRACKED_USERS_PER_CLASS: usize = 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entities {
    /// By class.
    pub policies: BTreeMap<String, Policy>,
    #[serde(rename = "all")]
    pub by_resource: BTreeMap<Resource, Entity>,
    /// The open proposals, by id.
    pub proposals: BTreeMap<u64, Proposal>,
    #[serde(rename = "last_proposal")]
    pub last_proposal_id: u64,
    #[serde(rename = "users")]
    pub users_by_class: BTreeMap<String, ClassUsers>,
}

/// The agents that use one class. They are tracked to show the Chief which classes need a policy.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClassUsers {
    /// Those that have written an entity of the class, or leased one exclusively.
    pub all: BTreeSet<Name>,
    /// Those that have written one.
    pub writers: BTreeSet<Name>,
}

impl Entities {
    /// The policy of the entity's class.
    pub fn policy_for(&self, entity: &Resource) -> Option<&Policy> {
        self.policies.get(entity.class())
    }

    /// The entity's open proposals, oldest first.
    pub fn proposals_for<'a>(&'a self, entity: &'a Resource) -> impl Iterator<Item = &'a Proposal> {
        self.proposals.values().filter(move |proposal| proposal.entity == *entity)
    }

    /// The entity's latest revision, which is 0 if it has never been written.
    pub fn revision(&self, entity: &Resource) -> u64 {
        self.by_resource.get(entity).map_or(0, |stored| stored.revision)
    }

    pub(super) fn apply(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::LeaseGranted { lease } if !lease.shared => {
                for resource in &lease.resources {
                    if let Some(users) = self.tracked_users(resource) {
                        track_user(&mut users.all, &lease.holder);
                    }
                }
            }
            Event::PolicySet { policy } => {
                self.policies.insert(policy.entity_class.clone(), policy.clone());
            }
            Event::EntityWritten { entity, by, revision, value } => {
                let stored = self.by_resource.entry(entity.clone()).or_default();
                stored.revision = *revision;
                stored.value = value.clone();

                if let Some(users) = self.tracked_users(entity) {
                    track_user(&mut users.all, by);
                    track_user(&mut users.writers, by);
                }
                self.add_to_history(entity, by, EntityAction::Wrote, at);
            }
            Event::EntityConflict { entity, by, .. } => self.add_to_history(entity, by, EntityAction::WasRefused, at),
            Event::EntityProposed { proposal } => {
                self.last_proposal_id = proposal.id;
                self.proposals.insert(proposal.id, proposal.clone());
                self.add_to_history(&proposal.entity, &proposal.by, EntityAction::Proposed, at);
            }
            Event::EntityResolved { entity, proposal, by, accepted } => {
                self.proposals.remove(proposal);
                let action = if *accepted { EntityAction::Accepted } else { EntityAction::Rejected };
                self.add_to_history(entity, by, action, at);
            }
            _ => {}
        }
    }

    fn add_to_history(&mut self, entity: &Resource, agent: &Name, action: EntityAction, at: Timestamp) {
        let stored = self.by_resource.entry(entity.clone()).or_default();
        while stored.history.len() >= MAX_HISTORY_ENTRIES {
            stored.history.remove(0);
        }
        stored.history.push(EntityHistoryEntry { agent: agent.clone(), action, revision: stored.revision, at });
    }

    /// The users of the resource's class, unless it is a file or there is no room to track another class.
    fn tracked_users(&mut self, resource: &Resource) -> Option<&mut ClassUsers> {
        if resource.is_file() {
            return None;
        }
        let class = resource.class();
        if self.users_by_class.len() >= MAX_TRACKED_CLASSES && !self.users_by_class.contains_key(class) {
            return None;
        }
        Some(self.users_by_class.entry(class.to_owned()).or_default())
    }
}

fn track_user(users: &mut BTreeSet<Name>, name: &Name) {
    if users.len() < MAX_TRACKED_USERS_PER_CLASS {
        users.insert(name.clone());
    }
}
