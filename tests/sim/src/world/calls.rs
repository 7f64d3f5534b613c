//! Sends the agents' requests, repeats them until they are answered, and hands the replies back.

use crewbus_protocol::{Code, ServiceName, service_message::Caller};
use serde_json::Value;

use super::{Event, World};
use crate::{
    scenario::{CLERK, Millis, Phase},
    services::Delivery,
};

/// An agent repeats a request that has had no final answer for this long.
const RESEND_INTERVAL_MS: Millis = 700;

/// Says which call a reply is for. As a reply subject, it is the two numbers with a space between them.
struct ReplyAddress {
    agent: usize,
    call_number: u64,
}

impl ReplyAddress {
    fn to_subject(&self) -> String {
        format!("{} {}", self.agent, self.call_number)
    }

    fn from_subject(subject: &str) -> Self {
        let (agent, call_number) = subject.split_once(' ').unwrap();
        Self { agent: agent.parse().unwrap(), call_number: call_number.parse().unwrap() }
    }
}

fn is_transient_refusal(reply: &Value) -> bool {
    reply["error"]["code"].as_str().is_some_and(|code| code.parse::<Code>().unwrap().is_transient())
}

impl World {
    /// This replaces any wake-up that the agent has scheduled.
    fn wake_agent_after(&mut self, agent: usize, delay: Millis) {
        self.agents[agent].wake_at = self.time + delay;
        self.schedule(delay, Event::WakeAgent(agent));
    }

    /// Has an agent repeat its current call, or start its next one.
    pub(super) fn run_agent(&mut self, id: usize) {
        let phase = self.phase();
        let agent = &mut self.agents[id];
        if agent.asleep_until > self.time {
            let delay = agent.asleep_until - self.time;
            self.wake_agent_after(id, delay);
            return;
        }

        // During recovery, an agent makes up new requests only to help finish tasks, which the clerk cannot do.
        let has_nothing_to_do = phase == Phase::Recovery
            && agent.is_idle()
            && (agent.name.as_str() == CLERK || !self.oracle.has_open_tasks_or_escalations());
        if !has_nothing_to_do {
            if agent.call.is_none() {
                agent.start_next_call(&mut self.rng, phase, self.time, self.oracle.task_count());
            }
            self.send_current_call(id);
        }
        self.wake_agent_after(id, RESEND_INTERVAL_MS);
    }

    fn send_current_call(&mut self, id: usize) {
        let agent = &mut self.agents[id];
        let call = agent.call.as_mut().unwrap();
        call.last_sent = self.time;

        let service = call.service;
        let verb = call.verb;
        let body = call.body.to_string();
        let reply_to = ReplyAddress { agent: id, call_number: call.number }.to_subject();
        let mut caller = Caller::new(agent.name.clone());
        // In the real system, these requests come by way of the runner.
        if service == ServiceName::Conversation {
            caller.acted_by = Some(ServiceName::Runner.sender_name());
        }

        self.log(|| format!("{} sends {service} {verb} {body}", caller.name));
        for node in self.listeners_reached_by(id, service) {
            self.send_to_node(node, || Delivery::Request {
                caller: caller.clone(),
                verb,
                body: body.clone(),
                reply_to: reply_to.clone(),
            });
        }
    }

    /// The agent ignores a transient refusal, and a reply to any call but its current one.
    pub(super) fn deliver_reply(&mut self, subject: &str, body: &str) {
        let address = ReplyAddress::from_subject(subject);
        self.log(|| format!("{} receives {body}", self.agents[address.agent].name));
        let reply: Value = serde_json::from_str(body).unwrap();
        if is_transient_refusal(&reply) {
            return;
        }

        let phase = self.phase();
        let agent = &mut self.agents[address.agent];
        let Some(call) = agent.call.take_if(|call| call.number == address.call_number) else { return };
        self.oracle.check_reply(&agent.name, &call, body, &reply);
        agent.handle_reply(&call, &reply, &mut self.rng, phase);
        let pause = agent.draw_pause(&mut self.rng);

        let was_repeated = call.last_sent > call.first_sent;
        self.count(if was_repeated { "answers after a repeat" } else { "answers at the first try" });
        self.wake_agent_after(address.agent, pause);
    }
}
