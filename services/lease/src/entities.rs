//! Writing and showing entities. Whatever the policy, nobody writes an entity that is leased to someone else.

use std::slice;

use crewbus_protocol::{
    Code, Fence, Name, Refusal, Resource,
    entity::{EntityReply, PolicyKind, Write},
    lease::Event,
    limits::MAX_ENTITY_VALUE_BYTES,
};
use crewbus_replica::{Context, Outcome, Reply};
use serde_json::Value;

use crate::{
    refusals::lease_held,
    state::{Leases, Mode, Obstacle},
};

/// The most entities in one workspace. Past it, a write or a proposal for a new entity is refused.
const MAX_ENTITIES: usize = 100_000;
const MAX_LISTED_LEASES: usize = 10;
const MAX_LISTED_WAITERS: usize = 10;

/// A reply that shows the entity as it is after this decision's events.
pub(crate) fn entity_reply(entity: &Resource) -> Reply<Leases> {
    let entity = entity.clone();
    Reply::from_state(move |leases: &Leases, _| Ok(leases.describe_entity(entity)))
}

impl Leases {
    pub(crate) fn write(&self, request: &Write, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let Write { entity, value, revision: read_revision, fence } = request;
        self.require_value_allowed(entity, value, cx)?;
        self.require_may_write(entity, cx)?;

        let policy_kind = self.entities.policy_for(entity).map(|policy| policy.policy);
        if policy_kind == Some(PolicyKind::Optimistic) && read_revision.is_none() {
            let message = format!("{} is optimistic, so say which revision you read", entity.class());
            return Err(Refusal::invalid("revision", message));
        }

        let writer = cx.caller_name().clone();
        let latest = self.entities.revision(entity);
        if let Some(read) = *read_revision
            && read != latest
        {
            // The conflict goes into the entity's history, so this is a reply and not an `Err`.
            cx.record(Event::EntityConflict { entity: entity.clone(), by: writer, read });
            let message =
                format!("{entity} is at revision {latest}, and you read {read}; read it again, and redo your change");
            return Reply::refusal(Code::StaleRevision.because(message).with_detail("revision", latest)).into();
        }

        self.require_not_leased_to_other(entity, cx)?;
        let needs_lease = policy_kind == Some(PolicyKind::ExclusiveLock) || fence.is_some();
        if needs_lease && !fence.is_some_and(|fence| self.is_locked_by(entity, fence)) {
            let message = format!("you do not hold {entity}; run `crewbus lease acquire {entity}` first");
            return Err(Code::StaleFence.because(message));
        }

        self.record_next_revision(entity, &writer, value, cx);
        entity_reply(entity).into()
    }

    /// The checks that every write and every proposal must pass, whatever the policy.
    pub(crate) fn require_value_allowed(
        &self,
        entity: &Resource,
        value: &Value,
        cx: &Context<Self>,
    ) -> Result<(), Refusal> {
        cx.require_may_start()?;
        if entity.is_file() {
            return Err(Refusal::invalid("entity", "a file is written under a lease, and not through the bus"));
        }
        if value.to_string().len() > MAX_ENTITY_VALUE_BYTES {
            let message = format!("a value is at most {MAX_ENTITY_VALUE_BYTES} bytes; store a path to it");
            return Err(Code::TooLarge.because(message));
        }
        let stored = &self.entities.by_resource;
        if stored.len() >= MAX_ENTITIES && !stored.contains_key(entity) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_ENTITIES} entities")));
        }
        Ok(())
    }

    pub(crate) fn require_not_leased_to_other(&self, entity: &Resource, cx: &Context<Self>) -> Result<(), Refusal> {
        for overlap in self.overlapping_leases(slice::from_ref(entity)) {
            if overlap.lease.holder != *cx.caller_name() {
                return Err(lease_held(Obstacle::Lease(overlap), cx));
            }
        }
        Ok(())
    }

    pub(crate) fn record_next_revision(&self, entity: &Resource, author: &Name, value: &Value, cx: &mut Context<Self>) {
        let revision = self.entities.revision(entity) + 1;
        let event = Event::EntityWritten { entity: entity.clone(), by: author.clone(), revision, value: value.clone() };
        cx.record_for(author, event);
    }

    /// Whether the lease with this fence holds the entity exclusively, and has not been revoked.
    fn is_locked_by(&self, entity: &Resource, fence: Fence) -> bool {
        // Only exclusive leases conflict with a shared request.
        let mut exclusive_leases = self.conflicting_leases(slice::from_ref(entity), Mode::Shared);
        exclusive_leases.any(|overlap| overlap.lease.fence == fence && !overlap.lease.revoked)
    }

    fn describe_entity(&self, entity: Resource) -> EntityReply {
        let fences = self.overlapping_fences(slice::from_ref(&entity));
        let leases = fences.iter().map(|fence| self.held[fence].clone());
        let positions = self.overlapping_positions(slice::from_ref(&entity));
        let waiters = positions.iter().map(|position| self.queue[position].waiter.clone());
        let proposals: Vec<_> = self.entities.proposals_for(&entity).cloned().collect();
        EntityReply {
            policy: self.entities.policy_for(&entity).cloned(),
            state: self.entities.by_resource.get(&entity).cloned().unwrap_or_default(),
            leases: leases.take(MAX_LISTED_LEASES).collect(),
            waiters: waiters.take(MAX_LISTED_WAITERS).collect(),
            competing: proposals.len() > 1,
            proposals,
            entity,
        }
    }
}
