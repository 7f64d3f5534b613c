//! Agents' names, capabilities, roles and pauses.
//!
//! Invariant: no two names differ only in case, and no agent has a reserved name.

use std::{collections::BTreeMap, convert::Infallible, ops::Bound};

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Timestamp,
    between::Change,
    registry::{Add, Agent, AgentReply, Agents, Assign, Enrol, Event, Liveness, Request},
    role::AgentTask,
};
use crewbus_replica::{Context, Effects, Outcome, Reply, Service, page};
use serde::{Deserialize, Serialize};

const MAX_AGENTS: usize = 100_000;
const MAX_CAPABILITIES: usize = 100;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    /// By folded name.
    agents: BTreeMap<String, Agent>,
}

impl Registry {
    fn find(&self, name: &Name, cx: &Context<Self>) -> Result<&Agent, Refusal> {
        cx.crew.require(name)?;
        self.agents.get(&name.folded()).ok_or_else(|| reserved(name))
    }

    fn add(&self, Add { name, capabilities }: &Add, cx: &mut Context<Self>) -> Result<(), Refusal> {
        if name.is_reserved() {
            return Err(reserved(name));
        }
        let known = self.agents.get(&name.folded());
        let mut all: Vec<_> = known.iter().flat_map(|agent| &agent.capabilities).chain(capabilities).cloned().collect();
        all.sort();
        all.dedup();
        match known {
            Some(Agent { agent_id, .. }) if agent_id != name => {
                return Err(Refusal::invalid(
                    "name",
                    format!("{agent_id} exists, and names must differ by more than case"),
                ));
            }
            _ if all.len() > MAX_CAPABILITIES => {
                return Err(Code::TooLarge.because(format!("an agent has at most {MAX_CAPABILITIES} capabilities")));
            }
            Some(agent) if agent.capabilities == all => {}
            Some(agent) => {
                describe(name, &all, agent.agent_task.as_ref(), cx);
                cx.record_for(name, Event::AgentUpdated { name: name.clone(), capabilities: all });
            }
            None if self.agents.len() >= MAX_AGENTS => {
                return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_AGENTS} agents; use another")));
            }
            None => {
                cx.announce(name, Change::Added);
                if !all.is_empty() {
                    describe(name, &all, None, cx);
                }
                cx.record_for(name, Event::AgentAdded { name: name.clone(), capabilities: all });
            }
        }
        Ok(())
    }
}

fn describe(name: &Name, own: &[String], role: Option<&AgentTask>, cx: &mut Context<Registry>) {
    let all = own.iter().chain(role.iter().flat_map(|role| &role.capabilities));
    let (capabilities, terms) =
        (all.filter_map(|text| text.parse().ok()).collect(), role.map(|role| role.constraints.terms));
    cx.announce(name, Change::Described { capabilities, terms });
}

fn reserved(name: &Name) -> Refusal {
    Refusal::invalid("name", format!("{name} is reserved: no agent is called chief, crew or bus-anything"))
}

impl Service for Registry {
    const NAME: ServiceName = ServiceName::Registry;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Status];

    type Request = Request;
    type Event = Event;
    type Timer = Infallible;
    type Memory = ();

    fn decide(&self, request: &Request, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let name = match request {
            Request::Add(add) => self.add(add, cx).map(|()| &add.name)?,
            Request::Enrol(Enrol { name }) if name.is_for_sessions() => {
                self.add(&Add { name: name.clone(), capabilities: Vec::new() }, cx).map(|()| name)?
            }
            Request::Enrol(_) => return Err(Refusal::invalid("name", "end it with a number, as in claude-1")),
            Request::Assign(Assign { name, agent_task }) => {
                let agent = self.find(name, cx)?;
                if agent.agent_task != *agent_task {
                    describe(name, &agent.capabilities, agent_task.as_ref(), cx);
                    cx.record_for(name, Event::AgentAssigned { name: name.clone(), agent_task: agent_task.clone() });
                }
                name
            }
            Request::Pause(pause) => {
                if !self.find(&pause.name, cx)?.paused {
                    cx.record_for(
                        &pause.name,
                        Event::AgentPaused { name: pause.name.clone(), reason: pause.reason.clone() },
                    );
                    cx.announce(&pause.name, Change::Paused);
                }
                &pause.name
            }
            Request::Resume(resume) => {
                if self.find(&resume.name, cx)?.paused {
                    let (name, reason) = (resume.name.clone(), resume.reason.clone());
                    cx.record_for(&resume.name, Event::AgentResumed { name, reason });
                    cx.announce(&resume.name, Change::Resumed);
                }
                &resume.name
            }
            Request::Show(show) => &self.find(&show.name, cx)?.agent_id,
            Request::List(list) => {
                let after = (Bound::Excluded(list.cursor.clone().unwrap_or_default()), Bound::Unbounded);
                let (agents, cursor) = page(self.agents.range(after).map(|(key, agent)| {
                    (key, Agent { governance: cx.crew.governance(&agent.agent_id).to_owned(), ..agent.clone() })
                }));
                return Reply::of(&Agents { agents, cursor }).into();
            }
        };
        let (key, governance) = (name.folded(), cx.crew.governance(name).to_owned());
        Reply::after(move |this: &Self, _| Ok(AgentReply { agent: Agent { governance, ..this.agents[&key].clone() } }))
            .into()
    }

    fn apply(&mut self, event: &Event, at: Timestamp, _: &mut Effects<Infallible>) {
        let (Event::AgentAdded { name, .. }
        | Event::AgentUpdated { name, .. }
        | Event::AgentAssigned { name, .. }
        | Event::AgentPaused { name, .. }
        | Event::AgentResumed { name, .. }) = event;
        let agent = self.agents.entry(name.folded()).or_insert_with(|| Agent {
            agent_id: name.clone(),
            capabilities: Vec::new(),
            agent_task: None,
            liveness: Liveness::Active,
            governance: String::new(), // The status service's to say; replies fill it in.
            paused: false,
            reason: None,
            added_at: at,
        });
        match event {
            Event::AgentAdded { capabilities, .. } | Event::AgentUpdated { capabilities, .. } => {
                agent.capabilities.clone_from(capabilities);
            }
            Event::AgentAssigned { agent_task, .. } => agent.agent_task.clone_from(agent_task),
            Event::AgentPaused { reason, .. } => (agent.paused, agent.reason) = (true, reason.clone()),
            Event::AgentResumed { .. } => (agent.paused, agent.reason) = (false, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use crewbus_protocol::Role;
    use crewbus_replica::story::Story;
    use serde_json::json;

    use super::*;

    #[test]
    fn names_are_unique_regardless_of_case_and_some_are_reserved() {
        let mut bus = Story::<Registry>::new(&[]);
        for (name, expected) in [
            ("ana", "ok"),
            ("ana", "ok"),
            ("Ana", "invalid"),
            ("Chief", "invalid"),
            ("BUS-x", "invalid"),
            ("crew", "invalid"),
            ("a.b", "invalid"),
        ] {
            assert_eq!(bus.outcome("chief", "add", json!({ "name": name })), expected, "{name}");
        }
        bus.call("chief", "add", json!({ "name": "ana", "capabilities": ["rust", "docs"] }));
        let agents = bus.call("chief", "list", json!({}))["agents"].clone();
        assert_eq!(agents.as_array().unwrap().len(), 1);
        assert_eq!(agents[0]["capabilities"], json!(["docs", "rust"]));
        assert_eq!((&agents[0]["liveness"], &agents[0]["governance"]), (&json!("active"), &json!("normal")));
    }

    #[test]
    fn only_those_in_charge_pause_and_resume() {
        let mut bus = Story::<Registry>::new(&[("ana", Role::Agent), ("ops", Role::Operator)]);
        bus.call("chief", "add", json!({ "name": "ana" }));
        let paused = bus.call("ops", "pause", json!({ "name": "ana", "reason": "too eager" }));
        assert_eq!((&paused["agent"]["paused"], &paused["agent"]["reason"]), (&json!(true), &json!("too eager")));
        assert_eq!(bus.outcome("ana", "resume", json!({ "name": "ana" })), "forbidden");
        assert_eq!(bus.call("chief", "resume", json!({ "name": "ana" }))["agent"]["paused"], false);
        assert_eq!(bus.call("chief", "pause", json!({ "name": "anna" }))["error"]["closest"], "ana");
    }
}
