//! Issuing and revoking tokens. Roles belong to a name, so all of its tokens carry the same ones.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Code, Name, Refusal, Role,
    access::{Enrol, Event, Issue},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Outcome};

use crate::{members::member_reply, state::Access};

/// At either of these limits, a further token is refused.
const MAX_TOKENS_PER_NAME: usize = 100;
const MAX_AGENT_IDS_PER_NAME: usize = 100;

impl Access {
    pub(crate) fn issue(&self, request: &Issue, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        require_registered(name, cx)?;
        let before = self.member(name);
        let roles = new_roles(request, &before.roles)?;

        let agent_ids: BTreeSet<_> = before.agent_ids.iter().chain(&request.agent_ids).cloned().collect();
        if before.tokens >= MAX_TOKENS_PER_NAME || agent_ids.len() > MAX_AGENT_IDS_PER_NAME {
            return Err(Code::TooLarge.because(format!(
                "a name has at most {MAX_TOKENS_PER_NAME} tokens and {MAX_AGENT_IDS_PER_NAME} agent ids; `crewbus \
                 token revoke {name}` clears them"
            )));
        }
        let agent_ids = Vec::from_iter(agent_ids);

        // The broker fixes a connection's permissions when it admits it. A new generation makes the name connect again.
        let mut generation = before.generation;
        if loses_subscriptions(&before.roles, &roles) {
            generation += 1;
        }

        cx.announce(name, AgentChange::AccessGranted { roles: roles.clone(), agent_ids: agent_ids.clone() });
        let token_hash = request.token_hash.clone();
        let event = Event::TokenIssued { name: name.clone(), token_hash, roles, agent_ids, generation };
        cx.record_private(name, Vec::new(), event);
        member_reply(name, cx).into()
    }

    /// Gives a session name its first token. A name that has ever had one is taken, even if that token was revoked.
    pub(crate) fn enrol(&self, request: &Enrol, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = &request.name;
        if !name.is_session_name() || self.holders.contains_key(name) {
            return Err(Code::Forbidden.because(format!("{name} is not free; enrol a new name such as claude-2")));
        }
        let issue = Issue {
            name: name.clone(),
            token_hash: request.token_hash.clone(),
            roles: vec![Role::Agent],
            agent_ids: Vec::new(),
        };
        self.issue(&issue, cx)
    }

    pub(crate) fn revoke(&self, name: &Name, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        require_registered(name, cx)?;
        let generation = self.member(name).generation + 1;
        cx.record_private(name, Vec::new(), Event::TokenRevoked { name: name.clone(), generation });
        cx.announce(name, AgentChange::TokensRevoked);
        member_reply(name, cx).into()
    }
}

/// The enroller has tokens, though it is not in the registry.
fn require_registered(name: &Name, cx: &Context<Access>) -> Result<(), Refusal> {
    if name.is_enroller() { Ok(()) } else { cx.crew.require_known(name) }
}

/// The name's roles after this request, sorted. Those of the Chief and the enroller cannot be chosen.
fn new_roles(request: &Issue, current_roles: &[Role]) -> Result<Vec<Role>, Refusal> {
    let mut roles = if request.name.is_chief() {
        vec![Role::Chief]
    } else if request.name.is_enroller() {
        Vec::new()
    } else if !request.roles.is_empty() {
        request.roles.clone()
    } else if !current_roles.is_empty() {
        current_roles.to_vec()
    } else {
        vec![Role::Agent]
    };
    roles.sort();
    roles.dedup();

    if roles.len() > 1 && roles.contains(&Role::Guest) {
        return Err(Refusal::invalid("roles", "a guest has no other role; use another name for those"));
    }
    Ok(roles)
}

/// Whether this change of roles takes away subjects to which the name could subscribe.
fn loses_subscriptions(before: &[Role], after: &[Role]) -> bool {
    let loses_chief = before.contains(&Role::Chief) && !after.contains(&Role::Chief);
    let becomes_guest = after == [Role::Guest] && before != after;
    loses_chief || becomes_guest
}
