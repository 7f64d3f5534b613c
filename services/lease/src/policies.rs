//! Policies, which say who may write the entities of a class. Files have none: they are always `exclusive_lock`.

use crewbus_protocol::{
    Code, Name, Refusal, Resource, Role,
    entity::{Policies, Policy, PolicyKind, UnprotectedClass},
    lease::Event,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::state::Leases;

/// The most classes that may have a policy in one workspace.
const MAX_POLICIES: usize = 100;
const MAX_LISTED_UNPROTECTED_CLASSES: usize = 100;
const MAX_LISTED_PROPOSALS: usize = 20;

impl Leases {
    pub(crate) fn set_policy(&self, request: &Policy, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let policy = Policy { entity_class: request.entity_class.to_ascii_lowercase(), ..request.clone() };
        if policy.entity_class == "file" {
            return Err(Refusal::invalid("entity_class", "files are always exclusive_lock"));
        }
        if policy.policy == PolicyKind::SingleWriter && policy.writers.len() != 1 {
            return Err(Refusal::invalid("writers", "single_writer takes exactly one"));
        }
        let policies = &self.entities.policies;
        if policies.len() >= MAX_POLICIES && !policies.contains_key(&policy.entity_class) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_POLICIES} policies")));
        }
        for name in policy.writers.iter().chain(&policy.arbiters) {
            cx.crew.require_known(name)?;
        }

        cx.record(Event::PolicySet { policy });
        Reply::from_state(|leases: &Self, _| Ok(leases.list_policies())).into()
    }

    pub(crate) fn list_policies(&self) -> Policies {
        Policies {
            policies: self.entities.policies.values().cloned().collect(),
            unprotected: self.unprotected_classes().take(MAX_LISTED_UNPROTECTED_CLASSES).collect(),
            proposals: self.entities.proposals.values().take(MAX_LISTED_PROPOSALS).cloned().collect(),
        }
    }

    /// The classes that several agents use, and that have no policy.
    fn unprotected_classes(&self) -> impl Iterator<Item = UnprotectedClass> {
        let used_by_several = self.entities.users_by_class.iter().filter(|(_, users)| users.all.len() > 1);
        let unprotected = used_by_several.filter(|(class, _)| !self.entities.policies.contains_key(*class));
        unprotected.map(|(class, users)| UnprotectedClass {
            entity_class: class.clone(),
            users: users.all.iter().cloned().collect(),
            has_several_writers: users.writers.len() > 1,
        })
    }

    /// Refuses a caller that the policy of the entity's class does not allow to write it directly.
    pub(crate) fn require_may_write(&self, entity: &Resource, cx: &Context<Self>) -> Result<(), Refusal> {
        let Some(policy) = self.entities.policy_for(entity) else { return Ok(()) };
        let caller = cx.caller_name();
        let is_allowed = match policy.policy {
            PolicyKind::ProposalOnly => policy.arbiters.contains(caller),
            _ => is_among_writers(policy, caller),
        };
        if is_allowed || cx.caller_has_role(Role::Chief) {
            return Ok(());
        }

        let class = &policy.entity_class;
        let writers = policy.writers.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
        let message = match policy.policy {
            PolicyKind::ProposalOnly => {
                format!("{class} takes only proposals; use `crewbus entity propose {entity} VALUE`")
            }
            PolicyKind::SingleWriter => {
                format!("only {writers} writes {class}; delegate it with `crewbus task add TITLE --to {writers}`")
            }
            PolicyKind::ExclusiveLock | PolicyKind::Optimistic => {
                format!("only {writers} may write {class}, and you are {caller}")
            }
        };
        Err(Code::Forbidden.because(message).with_detail("policy", policy.policy))
    }
}

/// A policy that names no writers counts everyone as one.
pub(crate) fn is_among_writers(policy: &Policy, name: &Name) -> bool {
    policy.writers.is_empty() || policy.writers.contains(name)
}
