//! Who holds which tokens and roles.
//!
//! The ledger has only hashes. The caller makes each token, so that no reply, and no record of one, holds a secret.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    ops::Bound,
};

use crewbus_protocol::{
    Code, Name, Refusal, Role, ServiceName, Timestamp,
    access::{Enrol, Event, Issue, Member, MemberReply, Members, Request},
    service_message::AgentChange,
};
use crewbus_replica::{Context, Effects, Outcome, Reply, Service, paginate};
use serde::{Deserialize, Serialize};

const MAX_TOKENS: usize = 100;
const MAX_AGENT_IDS: usize = 100;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Access {
    holders: BTreeMap<Name, Holder>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Holder {
    roles: Vec<Role>,
    agent_ids: Vec<String>,
    token_hashes: BTreeSet<String>,
    generation: u64,
}

impl Access {
    fn member(&self, name: &Name) -> Member {
        let Holder { roles, agent_ids, token_hashes, generation } = self.holders.get(name).cloned().unwrap_or_default();
        let isolated = roles == [Role::Guest];
        Member { name: name.clone(), roles, agent_ids, tokens: token_hashes.len(), generation, isolated }
    }

    fn issue(&self, issue: &Issue, cx: &mut Context<Self>) -> Result<(), Refusal> {
        let name = &issue.name;
        require(name, cx)?;
        let before = self.member(name);
        let mut roles = match (&issue.roles[..], &before.roles[..]) {
            _ if name.is_chief() => vec![Role::Chief],
            _ if name.is_enroller() => Vec::new(),
            ([], []) => vec![Role::Agent],
            ([], roles) | (roles, _) => roles.to_vec(),
        };
        roles.sort();
        roles.dedup();
        if roles.len() > 1 && roles.contains(&Role::Guest) {
            return Err(Refusal::invalid("roles", "a guest has no other role; use another name for those"));
        }
        let agent_ids: BTreeSet<_> = before.agent_ids.iter().chain(&issue.agent_ids).cloned().collect();
        if before.tokens >= MAX_TOKENS || agent_ids.len() > MAX_AGENT_IDS {
            return Err(Code::TooLarge.because(format!(
                "a name has at most {MAX_TOKENS} tokens and {MAX_AGENT_IDS} agent ids; `crewbus token revoke {name}` \
                 clears them"
            )));
        }
        // The broker fixes what a connection may hear when it admits it, so a former Chief or a new guest has to connect again.
        let demoted = before.roles.contains(&Role::Chief) && !roles.contains(&Role::Chief)
            || roles == [Role::Guest] && before.roles != roles;
        let (agent_ids, generation) = (Vec::from_iter(agent_ids), before.generation + u64::from(demoted));
        cx.announce(name, AgentChange::AccessGranted { roles: roles.clone(), agent_ids: agent_ids.clone() });
        let token_hash = issue.token_hash.clone();
        cx.record_private(
            name,
            Vec::new(),
            Event::TokenIssued { name: name.clone(), token_hash, roles, agent_ids, generation },
        );
        Ok(())
    }

    /// A name that has ever had a token is someone's, even if that was revoked.
    fn enrol(&self, Enrol { name, token_hash }: &Enrol, cx: &mut Context<Self>) -> Result<(), Refusal> {
        if !name.is_session_name() || self.holders.contains_key(name) {
            return Err(Code::Forbidden.because(format!("{name} is not free; enrol a new name such as claude-2")));
        }
        let (name, token_hash) = (name.clone(), token_hash.clone());
        self.issue(&Issue { name, token_hash, roles: vec![Role::Agent], agent_ids: Vec::new() }, cx)
    }
}

fn require(name: &Name, cx: &Context<Access>) -> Result<(), Refusal> {
    if name.is_enroller() { Ok(()) } else { cx.crew.require_known(name) }
}

impl Service for Access {
    const NAME: ServiceName = ServiceName::Access;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Registry];

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = match request {
            Request::Issue(issue) => self.issue(issue, cx).map(|()| issue.name.clone())?,
            Request::Enrol(enrol) => self.enrol(enrol, cx).map(|()| enrol.name.clone())?,
            Request::Revoke(revoke) => {
                let name = revoke.name.clone();
                require(&name, cx)?;
                let generation = self.member(&name).generation + 1;
                cx.record_private(&name, Vec::new(), Event::TokenRevoked { name: name.clone(), generation });
                cx.announce(&name, AgentChange::TokensRevoked);
                name
            }
            Request::Authenticate(token) => match self.holders.get(&token.name) {
                Some(holder) if holder.token_hashes.contains(&token.token_hash) => token.name.clone(),
                _ => return Err(Code::NotFound.because("that token was never issued, or has been revoked")),
            },
            Request::Whoami(_) => cx.caller_name().clone(),
            Request::List(list) => {
                let after = list.cursor.as_deref().map(str::parse::<Name>).transpose();
                let after = after.map_err(|why| Refusal::invalid("cursor", why))?;
                let names = self.holders.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
                let crewbus_replica::Page { items: members, cursor } =
                    paginate(names.map(|(name, _)| (name, self.member(name))));
                return Reply::success(&Members { members, cursor }).into();
            }
        };
        let isolated = cx.crew.is_isolated(&name) || name.is_enroller();
        Reply::from_state(move |this: &Self, _| {
            let member = this.member(&name);
            Ok(MemberReply { member: Member { isolated: isolated || member.isolated, ..member } })
        })
        .into()
    }

    fn apply(&mut self, event: &Event, _: Timestamp, _: &mut Effects<Infallible>) {
        match event {
            Event::TokenIssued { name, token_hash, roles, agent_ids, generation } => {
                let holder = self.holders.entry(name.clone()).or_default();
                holder.token_hashes.insert(token_hash.clone());
                (holder.roles, holder.agent_ids, holder.generation) = (roles.clone(), agent_ids.clone(), *generation);
            }
            // The roles go too, so that a name's next token never carries more than it was asked for.
            Event::TokenRevoked { name, generation } => {
                self.holders.insert(name.clone(), Holder { generation: *generation, ..Holder::default() });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crewbus_protocol::sha256;
    use crewbus_replica::test_service::TestService;
    use serde_json::{Value, json};

    use super::*;

    fn token(name: &str, secret: &str) -> Value {
        json!({ "name": name, "token_hash": sha256(secret) })
    }

    fn bus() -> TestService<Access> {
        let mut bus = TestService::new(&[]);
        bus.announce("ana", AgentChange::Added);
        bus
    }

    #[test]
    fn revoking_ends_every_token_of_a_name_and_a_new_one_does_not_revive_them() {
        let mut bus = bus();
        for (caller, verb, body, expected) in [
            ("chief", "issue", token("ana", "1"), "ok"),
            ("chief", "issue", token("ana", "2"), "ok"),
            ("chief", "issue", token("bo", "3"), "unknown_agent"),
            ("ana", "issue", token("ana", "3"), "forbidden"),
            ("bus-access", "authenticate", token("ana", "1"), "ok"),
            ("bus-access", "authenticate", token("chief", "1"), "not_found"),
            ("chief", "revoke", json!({ "name": "ana" }), "ok"),
            ("ana", "whoami", json!({}), "unauthenticated"),
            ("chief", "issue", token("ana", "4"), "ok"),
            ("bus-access", "authenticate", token("ana", "2"), "not_found"),
            ("bus-access", "authenticate", token("ana", "4"), "ok"),
        ] {
            assert_eq!(bus.call_outcome(caller, verb, body.clone()), expected, "{caller} {verb} {body}");
        }
        assert!(bus.take_published().is_empty(), "token events are private");
    }

    #[test]
    fn the_enroller_gives_a_first_token_to_a_numbered_name_and_can_do_nothing_else() {
        let mut bus = bus();
        ["claude-1", "claude-2"].into_iter().for_each(|name| bus.announce(name, AgentChange::Added));
        for (caller, verb, body, expected) in [
            ("chief", "issue", token("bus-enroller", "0"), "ok"),
            ("chief", "issue", token("claude-2", "1"), "ok"),
            ("bus-enroller", "enrol", token("claude-1", "2"), "ok"),
            ("bus-enroller", "enrol", token("claude-1", "3"), "forbidden"),
            ("bus-enroller", "enrol", token("claude-2", "3"), "forbidden"),
            ("bus-enroller", "enrol", token("ana", "3"), "forbidden"),
            ("bus-enroller", "enrol", token("chief", "3"), "forbidden"),
            ("bus-enroller", "issue", token("ana", "3"), "forbidden"),
            ("bus-enroller", "whoami", json!({}), "forbidden"),
            ("claude-1", "enrol", token("claude-3", "3"), "forbidden"),
            ("chief", "revoke", json!({ "name": "claude-1" }), "ok"),
            ("bus-enroller", "enrol", token("claude-1", "4"), "forbidden"),
            ("chief", "revoke", json!({ "name": "bus-enroller" }), "ok"),
            ("bus-enroller", "enrol", token("claude-3", "5"), "unauthenticated"),
        ] {
            assert_eq!(bus.call_outcome(caller, verb, body.clone()), expected, "{caller} {verb} {body}");
        }
    }

    #[test]
    fn roles_belong_to_the_name() {
        let mut bus = bus();
        let mut issue = |roles: Value| {
            let reply = bus.call(
                "chief",
                "issue",
                json!({ "name": "ana", "token_hash": sha256(roles.to_string()), "roles": roles }),
            );
            json!([reply["member"]["roles"], reply["member"]["generation"]])
        };
        assert_eq!(issue(json!([])), json!([["agent"], 0]));
        assert_eq!(issue(json!(["chief", "judge"])), json!([["judge", "chief"], 0]));
        assert_eq!(issue(json!([])), json!([["judge", "chief"], 0]));
        assert_eq!(issue(json!(["observer"])), json!([["observer"], 1]));
    }
}
