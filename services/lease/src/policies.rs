//! Enforcing a class's policy on writes, proposals and leases.
//!
//! Whatever the policy, nobody writes an entity that is leased to someone else. Files are always `exclusive_lock`.

use std::slice;

use crewbus_protocol::{
    Code, Name, Refusal, Resource, Role,
    entity::{EntityReply, Policy, PolicyKind, Proposal, Propose, Resolve, Write},
    lease::Event,
    limits,
    mail::{MessageType, Payload},
};
use crewbus_replica::Reply;
use serde_json::{Value, json};

use crate::{Cx, Decided, Leases, entities::MAX_CLASSES, table::Obstacle};

const MAX_ENTITIES: usize = 100_000;
const MAX_PROPOSALS: usize = 1_000;
const MAX_RIVALS: usize = 20;
/// How many leases, and how many waiters, an entity shows.
const LISTED: usize = 10;

fn names(names: &[Name]) -> String {
    names.iter().map(Name::as_str).collect::<Vec<_>>().join(", ")
}

/// The entity as the decision leaves it.
pub(crate) fn entity_reply(entity: &Resource) -> Decided {
    let entity = entity.clone();
    Reply::from_state(move |table: &Leases, _| {
        let (wanted, entities) = (slice::from_ref(&entity), &table.entities);
        let proposals: Vec<_> = entities.proposals_for(&entity).cloned().collect();
        Ok(EntityReply {
            policy: entities.policies.get(entity.class()).cloned(),
            state: entities.all.get(&entity).cloned().unwrap_or_default(),
            leases: table.overlapping(wanted).iter().take(LISTED).map(|fence| table.held[fence].clone()).collect(),
            waiters: table
                .places_overlapping(wanted)
                .iter()
                .take(LISTED)
                .map(|at| table.queue[at].waiter.clone())
                .collect(),
            competing: proposals.len() > 1,
            proposals,
            entity: entity.clone(),
        })
    })
    .into()
}

fn is_arbiter(policy: Option<&Policy>, cx: &Cx) -> bool {
    cx.caller_has_role(Role::Chief) || policy.is_some_and(|policy| policy.arbiters.contains(cx.caller_name()))
}

impl Leases {
    pub(crate) fn set_policy(&self, policy: &Policy, cx: Cx) -> Decided {
        let policy = Policy { entity_class: policy.entity_class.to_ascii_lowercase(), ..policy.clone() };
        if policy.entity_class == "file" {
            return Err(Refusal::invalid("entity_class", "files are always exclusive_lock"));
        }
        if policy.policy == PolicyKind::SingleWriter && policy.writers.len() != 1 {
            return Err(Refusal::invalid("writers", "single_writer takes exactly one"));
        }
        let policies = &self.entities.policies;
        if policies.len() >= MAX_CLASSES / 10 && !policies.contains_key(&policy.entity_class) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {} policies", MAX_CLASSES / 10)));
        }
        policy.writers.iter().chain(&policy.arbiters).try_for_each(|name| cx.crew.require_known(name))?;
        cx.record(Event::PolicySet { policy });
        Reply::from_state(|table: &Leases, _| Ok(table.entities.report())).into()
    }

    /// Refuses a caller whom the class's policy does not let write. Such a one may not lock the others out either.
    pub(crate) fn admit_writer(&self, entity: &Resource, cx: &Cx) -> Result<Option<&Policy>, Refusal> {
        let Some(policy) = self.entities.policies.get(entity.class()) else { return Ok(None) };
        let (class, writers, me) = (&policy.entity_class, names(&policy.writers), cx.caller_name());
        let message = match policy.policy {
            _ if cx.caller_has_role(Role::Chief) => return Ok(Some(policy)),
            PolicyKind::ProposalOnly if policy.arbiters.contains(me) => return Ok(Some(policy)),
            PolicyKind::ProposalOnly => {
                format!("{class} takes only proposals; use `crewbus entity propose {entity} VALUE`")
            }
            _ if policy.writers.is_empty() || policy.writers.contains(me) => return Ok(Some(policy)),
            PolicyKind::SingleWriter => {
                format!("only {writers} writes {class}; delegate it with `crewbus task add TITLE --to {writers}`")
            }
            _ => format!("only {writers} may write {class}, and you are {me}"),
        };
        Err(Code::Forbidden.because(message).with_detail("policy", policy.policy))
    }

    /// Refuses what no policy allows.
    fn admit_value(&self, entity: &Resource, value: &Value, cx: &Cx) -> Result<(), Refusal> {
        cx.require_may_start()?;
        if entity.is_file() {
            return Err(Refusal::invalid("entity", "a file is written under a lease, and not through the bus"));
        }
        if value.to_string().len() > limits::MAX_ENTITY_VALUE_BYTES {
            return Err(Code::TooLarge
                .because(format!("a value is at most {} bytes; store a path to it", limits::MAX_ENTITY_VALUE_BYTES)));
        }
        match self.entities.all.len() < MAX_ENTITIES || self.entities.all.contains_key(entity) {
            true => Ok(()),
            false => Err(Code::TooLarge.because(format!("a workspace has at most {MAX_ENTITIES} entities"))),
        }
    }

    fn revision(&self, entity: &Resource) -> u64 {
        self.entities.all.get(entity).map_or(0, |state| state.revision)
    }

    fn store(&self, entity: &Resource, by: &Name, value: &Value, cx: Cx) -> Result<(), Refusal> {
        let mut leases = self.leases_against(slice::from_ref(entity), false);
        if let Some((lease, resource)) = leases.find(|(lease, _)| lease.holder != *cx.caller_name()) {
            return Err(Obstacle::Lease(lease, resource).refusal(cx));
        }
        let revision = self.revision(entity) + 1;
        cx.record_for(
            by,
            Event::EntityWritten { entity: entity.clone(), by: by.clone(), revision, value: value.clone() },
        );
        Ok(())
    }

    pub(crate) fn write(&self, Write { entity, value, revision, fence }: &Write, cx: Cx) -> Decided {
        self.admit_value(entity, value, &cx)?;
        let (policy, latest) = (self.admit_writer(entity, &cx)?.map(|policy| policy.policy), self.revision(entity));
        let me = cx.caller_name().clone();
        if policy == Some(PolicyKind::Optimistic) && revision.is_none() {
            return Err(Refusal::invalid(
                "revision",
                format!("{} is optimistic, so say which revision you read", entity.class()),
            ));
        }
        if let Some(read) = revision.filter(|read| *read != latest) {
            cx.record(Event::EntityConflict { entity: entity.clone(), by: me, read });
            let message =
                format!("{entity} is at revision {latest}, and you read {read}; read it again, and redo your change");
            return Reply::refusal(Code::StaleRevision.because(message).with_detail("revision", latest)).into();
        }
        self.store(entity, &me, value, cx)?;
        let mut own = self.leases_against(slice::from_ref(entity), true).map(|(lease, _)| lease);
        if (policy == Some(PolicyKind::ExclusiveLock) || fence.is_some())
            && !own.any(|lease| Some(lease.fence) == *fence && !lease.revoked)
        {
            return Err(Code::StaleFence
                .because(format!("you do not hold {entity}; `crewbus lease acquire {entity}` comes first")));
        }
        entity_reply(entity)
    }

    pub(crate) fn propose(&self, Propose { entity, value, reason }: &Propose, cx: Cx) -> Decided {
        self.admit_value(entity, value, &cx)?;
        let Self { entities, .. } = self;
        if entities.policies.get(entity.class()).is_some_and(|policy| {
            policy.policy == PolicyKind::ProposalOnly
                && !policy.writers.is_empty()
                && !policy.writers.contains(cx.caller_name())
        }) {
            return Err(Code::Forbidden.because(format!(
                "{} is not among the writers of {}",
                cx.caller_name(),
                entity.class()
            )));
        }
        if entities.proposals.len() >= MAX_PROPOSALS || entities.proposals_for(entity).count() >= MAX_RIVALS {
            let message = format!(
                "{MAX_RIVALS} proposals may be open for an entity, and {MAX_PROPOSALS} in all; wait for an answer"
            );
            return Err(Code::TooLarge.because(message));
        }
        let (id, by, at) = (entities.last_proposal + 1, cx.caller_name().clone(), cx.now.wall);
        let proposal = Proposal { id, entity: entity.clone(), value: value.clone(), reason: reason.clone(), by, at };
        cx.record(Event::EntityProposed { proposal });
        entity_reply(entity)
    }

    pub(crate) fn resolve(&self, Resolve { proposal: id, accept }: &Resolve, cx: Cx) -> Decided {
        let missing =
            || Code::NotFound.because(format!("there is no open proposal {id}; `crewbus policy list` shows them"));
        let Proposal { entity, value, by, .. } = self.entities.proposals.get(id).ok_or_else(missing)?;
        let (me, is_own) = (cx.caller_name().clone(), by == cx.caller_name());
        if !is_arbiter(self.entities.policies.get(entity.class()), &cx) && (*accept || !is_own) {
            return Err(Code::Forbidden
                .because(format!("only the Chief or an arbiter of {} settles a proposal", entity.class())));
        }
        if *accept && is_own && !cx.caller_has_role(Role::Chief) {
            return Err(Code::SelfVerification.because("that proposal is your own, so someone else must accept it"));
        }
        if *accept {
            self.store(entity, by, value, cx)?;
        }
        for settled in self.entities.proposals_for(entity).filter(|other| *accept || other.id == *id) {
            let (proposal, accepted) = (settled.id, *accept && settled.id == *id);
            cx.record(Event::EntityResolved { entity: entity.clone(), proposal, by: me.clone(), accepted });
            if settled.by != me {
                let summary =
                    format!("{me} {} your proposal for {entity}.", if accepted { "accepted" } else { "turned down" });
                let payload = Payload::with_summary(summary, json!({ "proposal": proposal, "accepted": accepted }));
                cx.send_mail(&settled.by, &format!("proposal {proposal}"), MessageType::StatusUpdate, payload);
            }
        }
        entity_reply(entity)
    }
}
