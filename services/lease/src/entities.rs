//! Entities, their policies and their proposals, and how each event changes them.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Name, Resource, Timestamp,
    entity::{Entity, EntityAction, EntityHistoryEntry, Policies, Policy, Proposal, UnprotectedClass},
    lease::{Event, Lease},
};
use serde::{Deserialize, Serialize};

/// How many acts an entity shows, and how many writers a class. The ledger has the rest.
const REMEMBERED: usize = 20;
/// Beyond this many classes, the writers of new ones are not noted.
pub(crate) const MAX_CLASSES: usize = 1_000;
const PROPOSALS_LISTED: usize = 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entities {
    pub policies: BTreeMap<String, Policy>,
    pub all: BTreeMap<Resource, Entity>,
    pub proposals: BTreeMap<u64, Proposal>,
    pub last_proposal: u64,
    users: BTreeMap<String, Users>,
}

/// Those who have written, or exclusively leased, an entity of some class.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Users {
    all: BTreeSet<Name>,
    writers: BTreeSet<Name>,
}

impl Entities {
    pub fn proposals_for<'a>(&'a self, entity: &'a Resource) -> impl Iterator<Item = &'a Proposal> {
        self.proposals.values().filter(move |proposal| proposal.entity == *entity)
    }

    pub fn report(&self) -> Policies {
        let shared =
            self.users.iter().filter(|(class, users)| users.all.len() > 1 && !self.policies.contains_key(*class));
        let unprotected = shared.map(|(class, users)| UnprotectedClass {
            entity_class: class.clone(),
            writers: users.all.iter().cloned().collect(),
            written: users.writers.len() > 1,
        });
        Policies {
            policies: self.policies.values().cloned().collect(),
            unprotected: unprotected.take(100).collect(),
            proposals: self.proposals.values().take(PROPOSALS_LISTED).cloned().collect(),
        }
    }

    pub fn record(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::LeaseGranted { lease: Lease { holder, resources, shared: false, .. } } => {
                resources.iter().for_each(|resource| self.note_user(resource, holder, false));
            }
            Event::PolicySet { policy } => _ = self.policies.insert(policy.entity_class.clone(), policy.clone()),
            Event::EntityWritten { entity, by, revision, value } => {
                let state = self.all.entry(entity.clone()).or_default();
                (state.revision, state.value) = (*revision, value.clone());
                self.note_user(entity, by, true);
                self.note_act(entity, by, EntityAction::Wrote, at);
            }
            Event::EntityConflict { entity, by, .. } => self.note_act(entity, by, EntityAction::WasRefused, at),
            Event::EntityProposed { proposal } => {
                self.last_proposal = proposal.id;
                self.proposals.insert(proposal.id, proposal.clone());
                self.note_act(&proposal.entity, &proposal.by, EntityAction::Proposed, at);
            }
            Event::EntityResolved { entity, proposal, by, accepted } => {
                self.proposals.remove(proposal);
                self.note_act(entity, by, if *accepted { EntityAction::Accepted } else { EntityAction::Rejected }, at);
            }
            _ => {}
        }
    }

    fn note_act(&mut self, entity: &Resource, agent: &Name, deed: EntityAction, at: Timestamp) {
        let Entity { history, revision, .. } = self.all.entry(entity.clone()).or_default();
        history.drain(..(history.len() + 1).saturating_sub(REMEMBERED));
        history.push(EntityHistoryEntry { agent: agent.clone(), action: deed, revision: *revision, at });
    }

    fn note_user(&mut self, entity: &Resource, name: &Name, wrote: bool) {
        if entity.is_file() || self.users.len() >= MAX_CLASSES && !self.users.contains_key(entity.class()) {
            return;
        }
        let Users { all, writers } = self.users.entry(entity.class().to_owned()).or_default();
        for names in
            [Some(all), wrote.then_some(writers)].into_iter().flatten().filter(|names| names.len() < REMEMBERED)
        {
            names.insert(name.clone());
        }
    }
}
