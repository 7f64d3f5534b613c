//! Simulated callers. Each has one request out at a time, and repeats it under one id until it has an answer.

use std::collections::VecDeque;

use crewbus_protocol::{
    Code, Name, ServiceName,
    ServiceName::{Access, Delegation, Escalation, Lease, Mail, Memory, Registry, Status},
    between::Caller,
    sha256,
};
use fastrand::Rng;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    backroom::{self, CLERK},
    node::{Delivery, Time},
    oracle::{HEARTBEAT_SECONDS, PATHS},
    world::{Event, World},
};

const RESEND: Time = 700;
pub const WORKERS: [&str; 3] = ["ana", "bo", "cy"];
const ASSUMPTIONS: [&str; 2] = ["api", "tool"];
/// The answers that let work go on, which are all that the Chief gives once the faults are over.
const WAYS_ON: [&str; 4] = ["retry", "proceed", "accept", "workaround"];
const TS: &str = "2027-01-01T00:00:00Z";

pub struct Call {
    pub service: ServiceName,
    pub verb: &'static str,
    pub body: Value,
    /// Its request id, if its verb remembers one.
    pub id: Option<String>,
    pub first_sent: Time,
    pub last_sent: Time,
    number: u64,
}

pub type Plan = (ServiceName, &'static str, Value);

pub struct Agent {
    pub name: Name,
    pub asleep_until: Time,
    /// It does a long job under what it holds, and so only renews. Then a deposed leader has nothing to write.
    pub is_steady: bool,
    call: Option<Call>,
    calls: u64,
    alarm: Time,
    planned: VecDeque<Plan>,
    /// What it believes that it holds.
    leases: Vec<Value>,
    task: Option<Value>,
    is_registered: bool,
    last_heartbeat: Time,
}

impl Agent {
    pub fn crew(rng: &mut Rng) -> Vec<Self> {
        let mut crew: Vec<_> =
            ["chief", "judy"].iter().chain(&WORKERS).chain(&[CLERK]).map(|name| Self::new(name)).collect();
        for (name, role) in WORKERS.map(|name| (name, "agent")).into_iter().chain([("judy", "judge"), (CLERK, "chief")])
        {
            let token = json!({ "name": name, "token_hash": sha256(name), "roles": [role] });
            crew[0].planned.extend([(Registry, "add", json!({ "name": name })), (Access, "issue", token)]);
        }
        crew[2].is_steady = rng.bool();
        crew
    }

    fn new(name: &str) -> Self {
        let (asleep_until, call, calls, planned, leases, task, is_registered, last_heartbeat) = Default::default();
        Self {
            name: name.parse().unwrap(),
            asleep_until,
            is_steady: false,
            call,
            calls,
            alarm: 50,
            planned,
            leases,
            task,
            is_registered,
            last_heartbeat,
        }
    }

    pub fn holds_something(&self) -> bool {
        !self.leases.is_empty() || self.task.is_some()
    }

    pub fn is_at_rest(&self) -> bool {
        self.call.is_none() && self.planned.is_empty()
    }

    fn uuid(&self) -> String {
        Uuid::new_v5(&Uuid::from_u128(self.calls.into()), self.name.as_str().as_bytes()).to_string()
    }

    fn message(&self, to: &str, message_type: &str, payload: Value) -> Plan {
        let message = json!({ "message_id": self.uuid(), "timestamp": TS, "from_agent": self.name, "to_agent": to, "message_type": message_type, "payload": payload });
        (Mail, "send", message)
    }

    fn report(&self, event_type: &str) -> Plan {
        let event = json!({
            "aspVersion": "0.1", "type": event_type, "agentId": self.name, "eventId": self.uuid(), "seq": self.calls, "ts": TS,
            "heartbeatIntervalSec": HEARTBEAT_SECONDS,
        });
        (Status, "report", event)
    }

    fn plan_as_chief(&mut self, rng: &mut Rng, calm: bool, tasks: usize) -> Plan {
        let (some_task, worker) = (format!("t-{}", rng.usize(1..=tasks.max(1))), WORKERS[rng.usize(..3)]);
        match rng.u8(if calm { 0..4 } else { 0..12 }) {
            0 | 1 => (Escalation, "list", json!({})),
            2 => (Delegation, "board", json!({})),
            3 => (Registry, "resume", json!({ "name": worker })),
            4 if rng.bool() => (Delegation, "cancel", json!({ "id": some_task })),
            4 => (Registry, "pause", json!({ "name": worker })),
            _ if tasks >= 8 => (Mail, "inbox", json!({})),
            _ => {
                let (files, after) = (
                    rng.bool().then(|| PATHS[rng.usize(..PATHS.len())]),
                    (tasks > 0 && rng.bool()).then_some(some_task),
                );
                let ttl_ms = (rng.u8(..8) == 0).then_some(4_000);
                let assumes = Vec::from_iter(ASSUMPTIONS.get(rng.usize(..4)));
                (
                    Delegation,
                    "add",
                    json!({ "title": self.uuid(), "files": Vec::from_iter(files), "after": Vec::from_iter(after), "ttl_ms": ttl_ms, "assumes": assumes }),
                )
            }
        }
    }

    fn plan_as_worker(&mut self, rng: &mut Rng, calm: bool, time: Time) -> Plan {
        if !self.is_registered || time > self.last_heartbeat + 1_000 {
            self.last_heartbeat = time;
            return self.report(if self.is_registered { "heartbeat" } else { "register" });
        }
        let (ttl_ms, wait_ms) = (rng.u64(400..2_500), if rng.u8(..3) == 0 { rng.u64(1..600) } else { 0 });
        let held = self.leases.last().map(|lease| json!({ "resources": lease["resources"], "fence": lease["fence"] }));
        let attempt = self.task.as_ref().map(|task| json!({ "id": task["id"], "fence": task["fence"] }));
        match (if calm { 16 } else { rng.u8(..24) }, held, attempt) {
            (_, Some(held), _) if self.is_steady && !calm => (Lease, "renew", held),
            (_, _, Some(attempt)) if self.is_steady && !calm => (Delegation, "renew", attempt),
            (0..7, Some(held), _) => (Lease, "renew", held),
            (7, Some(held), _) => (Lease, "check", held),
            (8 | 9, Some(held), _) => (Lease, "release", held),
            (0..11, ..) => {
                let resources: Vec<_> = (0..rng.usize(1..3)).map(|_| PATHS[rng.usize(..PATHS.len())]).collect();
                (
                    Lease,
                    "acquire",
                    json!({ "resources": resources, "ttl_ms": ttl_ms, "shared": rng.u8(..4) == 0, "wait_ms": wait_ms }),
                )
            }
            (11..20, _, None) => (Delegation, "claim", json!({ "ttl_ms": ttl_ms, "wait_ms": wait_ms })),
            (11..16, _, Some(attempt)) => (Delegation, "renew", attempt),
            (16, _, Some(attempt)) => (Delegation, "submit", attempt),
            (17, _, Some(attempt)) => self.message(
                "chief",
                "task_complete",
                json!({ "commit": null, "task_id": attempt["id"], "fence": attempt["fence"] }),
            ),
            (18, _, Some(attempt)) => {
                self.message("chief", "task_failed", json!({ "task_id": attempt["id"], "fence": attempt["fence"] }))
            }
            (19, _, Some(attempt)) if rng.bool() => {
                let report = json!({ "task_id": attempt["id"], "assumption_id": rng.choice(ASSUMPTIONS) });
                self.message("chief", "assumption_failed", report)
            }
            // Every worker asks the same thing, so questions that are open together are pooled.
            (19, _, Some(attempt)) => {
                let options = json!([{ "label": "proceed" }, { "label": "other" }]);
                let question = json!({ "task_id": attempt["id"], "escalation_type": "scope_change", "summary": "Which?", "details": "", "options": options });
                self.message("chief", "escalation", question)
            }
            (22, ..) if rng.bool() => {
                (Memory, "confirm", json!({ "id": rng.choice(ASSUMPTIONS), "basis": "run", "evidence": "ran" }))
            }
            (20, ..) => self.message(WORKERS[rng.usize(..3)], "status_update", json!({ "to_run": rng.bool() })),
            (21 | 22, ..) => (Mail, "inbox", json!({})),
            // It dies, with or without saying so, and starts again after a while.
            _ => {
                (self.leases, self.task, self.is_registered, self.asleep_until) =
                    (Vec::new(), None, false, time + rng.u64(0..4_000));
                self.report(if rng.bool() { "deregister" } else { "heartbeat" })
            }
        }
    }

    /// Takes note of an answer, and plans what follows from it.
    fn learn(&mut self, call: &Call, reply: &Value, rng: &mut Rng, calm: bool) {
        let list = |field: &str| reply[field].as_array().cloned().unwrap_or_default();
        backroom::follow_up(call, reply, rng, &mut self.planned);
        match (call.service, call.verb, reply["ok"] == true) {
            (Lease, "acquire", true) => self.leases.push(reply["lease"].clone()),
            (Lease, "release", _) | (Lease, "renew" | "check", false) => _ = self.leases.pop(),
            (Delegation, "claim", true) => self.task = Some(reply["task"].clone()),
            (Delegation, "submit", _) | (Delegation, "renew", false) => self.task = None,
            (Status, _, ok) if call.body["type"] == "register" || !ok => self.is_registered = ok,
            (Mail, "inbox", true) if !list("messages").is_empty() => {
                let ids: Vec<_> = list("messages").iter().map(|message| message["message_id"].clone()).collect();
                self.planned.push_back((Mail, "ack", json!({ "message_ids": ids })));
            }
            (Escalation, "list", true) => {
                for open in list("escalations") {
                    let labels = open["options"].as_array().unwrap().iter().map(|option| option["label"].as_str().unwrap());
                    let labels: Vec<_> = labels.filter(|label| !calm || WAYS_ON.contains(label)).collect();
                    let choice = json!({ "id": open["escalation_id"], "label": rng.choice(labels).unwrap_or("leave") });
                    self.planned.push_back((Escalation, "decide", choice));
                }
            }
            (Delegation, "board", true) if self.name.is_chief() => {
                self.planned.extend(list("stuck").iter().map(|card| (Delegation, "reopen", json!({ "id": card["id"] }))));
            }
            (Delegation, "board", true) => self.planned.extend(list("to_review").iter().map(|card| {
                (Delegation, "verify", json!({ "id": card["id"], "fence": card["fence"], "passed": calm || rng.u8(..4) > 0, "evidence": "seen" }))
            })),
            _ => {}
        }
    }
}

impl World {
    fn wake_agent(&mut self, id: usize, delay: Time) {
        self.agents[id].alarm = self.time + delay;
        self.after(delay, Event::AgentAlarm(id));
    }

    pub fn agent_acts(&mut self, id: usize) {
        let (time, calm, agent) = (self.time, self.is_calm(), &mut self.agents[id]);
        if agent.alarm != time {
            return;
        }
        if agent.asleep_until > time {
            let delay = agent.asleep_until - time;
            return self.wake_agent(id, delay);
        }
        if agent.call.is_none() {
            if calm && agent.planned.is_empty() && (!self.oracle.has_open_tasks() || agent.name.as_str() == CLERK) {
                return self.wake_agent(id, RESEND);
            }
            agent.calls += 1;
            let (service, verb, mut body) = agent.planned.pop_front().unwrap_or_else(|| match agent.name.as_str() {
                "chief" => agent.plan_as_chief(&mut self.rng, calm, self.oracle.tasks()),
                "judy" => (Delegation, "board", json!({})),
                CLERK => backroom::plan(&mut self.rng, &agent.uuid(), agent.calls, self.oracle.tasks() < 6),
                _ => agent.plan_as_worker(&mut self.rng, calm, time),
            });
            let id = match (service, verb) {
                (Mail, "send") => body["message_id"].as_str().map(str::to_owned),
                (Status, "report") | (_, "renew" | "check" | "inbox" | "list" | "board" | "serve") => None,
                _ => Some(agent.calls.to_string()).inspect(|id| body["request_id"] = json!(id)),
            };
            agent.call = Some(Call { service, verb, body, id, first_sent: time, last_sent: time, number: agent.calls });
        }
        let call = agent.call.as_mut().unwrap();
        call.last_sent = time;
        let (service, verb) = (call.service, call.verb);
        let acted_by = (service == ServiceName::Conversation).then(|| ServiceName::Runner.speaker());
        let caller = Caller { acted_by, ..Caller::new(agent.name.clone()) };
        let (body, reply_to) = (call.body.to_string(), format!("{id} {}", call.number));
        self.say(|| format!("{} sends {service} {verb} {body}", caller.name));
        for node in self.reached_by(id, service) {
            self.send(node, || Delivery::Request {
                caller: caller.clone(),
                verb,
                body: body.clone(),
                reply_to: reply_to.clone(),
            });
        }
        self.wake_agent(id, RESEND);
    }

    pub fn agent_hears(&mut self, to: &str, body: &str) {
        let (id, number) = to
            .split_once(' ')
            .map(|(id, number)| (id.parse::<usize>().unwrap(), number.parse::<u64>().unwrap()))
            .unwrap();
        self.say(|| format!("{} hears {body}", self.agents[id].name));
        let (calm, agent, reply) = (self.is_calm(), &mut self.agents[id], serde_json::from_str::<Value>(body).unwrap());
        let is_final =
            !reply["error"]["code"].as_str().is_some_and(|code| code.parse::<Code>().unwrap().is_transient());
        let Some(call) = agent.call.take_if(|call| call.number == number && is_final) else { return };
        self.oracle.answered(&agent.name, &call, body, &reply);
        agent.learn(&call, &reply, &mut self.rng, calm);
        let pause = match agent.name.as_str() {
            _ if !agent.planned.is_empty() => 1,
            "chief" | "judy" | CLERK => self.rng.u64(100..900),
            _ => self.rng.u64(1..500),
        };
        self.count(if call.last_sent > call.first_sent {
            "answers after a repeat"
        } else {
            "answers at the first try"
        });
        self.wake_agent(id, pause);
    }
}
