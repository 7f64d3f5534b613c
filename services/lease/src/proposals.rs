//! Proposals: values that are written to an entity only once the Chief or an arbiter of its class accepts them.

use crewbus_protocol::{
    Code, Refusal, Resource, Role,
    entity::{PolicyKind, Proposal, Propose, Resolve},
    lease::Event,
    mail::{MessageType, Payload},
};
use crewbus_replica::{Context, Outcome};
use serde_json::json;

use crate::{entities::entity_reply, policies::is_among_writers, state::Leases};

/// At either of these limits, a further proposal is refused.
const MAX_OPEN_PROPOSALS: usize = 1_000;
const MAX_OPEN_PROPOSALS_PER_ENTITY: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Resolution {
    Accepted,
    Rejected,
}

impl Leases {
    pub(crate) fn propose(&self, request: &Propose, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let Propose { entity, value, reason } = request;
        self.require_value_allowed(entity, value, cx)?;

        let caller = cx.caller_name();
        if let Some(policy) = self.entities.policy_for(entity)
            && policy.policy == PolicyKind::ProposalOnly
            && !is_among_writers(policy, caller)
        {
            return Err(Code::Forbidden.because(format!("{caller} is not among the writers of {}", entity.class())));
        }
        if self.entities.proposals.len() >= MAX_OPEN_PROPOSALS
            || self.entities.proposals_for(entity).count() >= MAX_OPEN_PROPOSALS_PER_ENTITY
        {
            let message = format!(
                "{MAX_OPEN_PROPOSALS_PER_ENTITY} proposals may be open for an entity, and {MAX_OPEN_PROPOSALS} in all; \
                 wait for an answer"
            );
            return Err(Code::TooLarge.because(message));
        }

        let proposal = Proposal {
            id: self.entities.last_proposal_id + 1,
            entity: entity.clone(),
            value: value.clone(),
            reason: reason.clone(),
            by: caller.clone(),
            at: cx.now.wall,
        };
        cx.record(Event::EntityProposed { proposal });
        entity_reply(entity).into()
    }

    pub(crate) fn resolve(&self, request: &Resolve, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let id = request.proposal;
        let Some(proposal) = self.entities.proposals.get(&id) else {
            let message = format!("there is no open proposal {id}; `crewbus policy list` shows them");
            return Err(Code::NotFound.because(message));
        };
        if request.accept {
            self.accept_proposal(proposal, cx)?;
        } else {
            self.reject_proposal(proposal, cx)?;
        }
        entity_reply(&proposal.entity).into()
    }

    /// Writes the proposal's value, and rejects the entity's other proposals.
    fn accept_proposal(&self, proposal: &Proposal, cx: &mut Context<Self>) -> Result<(), Refusal> {
        self.require_arbiter(proposal, cx)?;
        if proposal.by == *cx.caller_name() && !cx.caller_has_role(Role::Chief) {
            return Err(Code::SelfVerification.because("that proposal is your own, so someone else must accept it"));
        }
        self.require_not_leased_to_other(&proposal.entity, cx)?;

        self.record_next_revision(&proposal.entity, &proposal.by, &proposal.value, cx);
        for open in self.entities.proposals_for(&proposal.entity) {
            let resolution = if open.id == proposal.id { Resolution::Accepted } else { Resolution::Rejected };
            close_proposal(open, resolution, &proposal.entity, cx);
        }
        Ok(())
    }

    /// An agent may reject its own proposal without being an arbiter.
    fn reject_proposal(&self, proposal: &Proposal, cx: &mut Context<Self>) -> Result<(), Refusal> {
        if proposal.by != *cx.caller_name() {
            self.require_arbiter(proposal, cx)?;
        }
        close_proposal(proposal, Resolution::Rejected, &proposal.entity, cx);
        Ok(())
    }

    fn require_arbiter(&self, proposal: &Proposal, cx: &Context<Self>) -> Result<(), Refusal> {
        let policy = self.entities.policy_for(&proposal.entity);
        if cx.caller_has_role(Role::Chief) || policy.is_some_and(|policy| policy.arbiters.contains(cx.caller_name())) {
            return Ok(());
        }
        let class = proposal.entity.class();
        Err(Code::Forbidden.because(format!("only the Chief or an arbiter of {class} may accept or reject a proposal")))
    }
}

/// Records the resolution, and mails it to the proposal's author unless that is the caller.
/// `entity` is the proposal's entity, spelled as in the proposal that the request named.
fn close_proposal(proposal: &Proposal, resolution: Resolution, entity: &Resource, cx: &mut Context<Leases>) {
    let caller = cx.caller_name().clone();
    let id = proposal.id;
    let accepted = resolution == Resolution::Accepted;
    cx.record(Event::EntityResolved { entity: entity.clone(), proposal: id, by: caller.clone(), accepted });
    if proposal.by == caller {
        return;
    }

    let verb = if accepted { "accepted" } else { "turned down" };
    let summary = format!("{caller} {verb} your proposal for {entity}.");
    let payload = Payload::with_summary(summary, json!({ "proposal": id, "accepted": accepted }));
    cx.send_mail(&proposal.by, &format!("proposal {id}"), MessageType::StatusUpdate, payload);
}
