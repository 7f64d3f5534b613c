//! The simulated callers: the Chief, two judges, three workers and a clerk.
//!
//! Each has one request out at a time, and repeats it under the same id until it has a final answer. It then sends what
//! it has planned, or else makes up a random request that fits its role.

mod chief;
mod clerk;
mod merger;
mod worker;

use std::collections::VecDeque;

use crewbus_protocol::{
    Name,
    ServiceName::{Access, Delegation, Escalation, Lease, Mail, Registry, Status},
    sha256,
};
use fastrand::Rng;
use serde_json::{Value, json};
use uuid::Uuid;

use self::merger::Merger;
use crate::{
    call::{Call, Plan},
    scenario::{CHIEF, CLERK, JUDGE, MERGER, Millis, Phase, WORKERS, one_in},
};

const FIRST_CALL_AT_MS: Millis = 50;
/// The assumptions that a task can rest on.
const ASSUMPTIONS: [&str; 2] = ["api", "tool"];

pub struct Agent {
    pub name: Name,
    pub asleep_until: Millis,
    /// When it acts next. A wake-up that was scheduled for any other time is out of date.
    pub wake_at: Millis,
    /// It does one long job under what it holds, and so only renews. That tests a deposed leader that has nothing to
    /// record, and that would therefore never see a conflict without barriers.
    pub only_renews: bool,
    pub call: Option<Call>,
    call_count: u64,
    planned: VecDeque<Plan>,
    /// The leases that it believes it holds.
    leases: Vec<Value>,
    /// The task that it believes it has claimed.
    task: Option<Value>,
    /// Whether the `status` service knows its current run.
    is_registered: bool,
    last_heartbeat: Millis,
    /// The judge that runs the merge queue has one.
    merger: Option<Merger>,
}

/// The items of an array in a reply, or none if the reply lacks it.
fn items<'a>(reply: &'a Value, field: &str) -> &'a [Value] {
    reply[field].as_array().map_or(&[], Vec::as_slice)
}

impl Agent {
    /// All the agents. The Chief's first plans register the others and issue their tokens.
    pub fn crew(rng: &mut Rng) -> Vec<Self> {
        let mut chief = Self::new(CHIEF);
        for worker in WORKERS {
            chief.plan_enrolment(worker, "agent");
        }
        chief.plan_enrolment(JUDGE, "judge");
        chief.plan_enrolment(MERGER, "judge");
        chief.plan_enrolment(CLERK, "chief");

        let mut workers = WORKERS.map(Self::new);
        workers[0].only_renews = rng.bool();

        let mut crew = vec![chief, Self::new(JUDGE), Self::new(MERGER)];
        crew.extend(workers);
        crew.push(Self::new(CLERK));
        crew
    }

    fn new(name: &str) -> Self {
        Self {
            name: name.parse().unwrap(),
            asleep_until: 0,
            wake_at: FIRST_CALL_AT_MS,
            only_renews: false,
            call: None,
            call_count: 0,
            planned: VecDeque::new(),
            leases: Vec::new(),
            task: None,
            is_registered: false,
            last_heartbeat: 0,
            merger: (name == MERGER).then(Merger::default),
        }
    }

    fn plan_enrolment(&mut self, name: &str, role: &str) {
        self.planned.push_back(Plan::new(Registry, "add", json!({ "name": name })));
        let token = json!({ "name": name, "token_hash": sha256(name), "roles": [role] });
        self.planned.push_back(Plan::new(Access, "issue", token));
    }

    pub fn holds_something(&self) -> bool {
        !self.leases.is_empty() || self.task.is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.call.is_none() && self.planned.is_empty()
    }

    /// A UUID that no other call of any agent has.
    fn call_uuid(&self) -> String {
        Uuid::new_v5(&Uuid::from_u128(self.call_count.into()), self.name.as_str().as_bytes()).to_string()
    }

    /// `task_count` is how many tasks have been added so far.
    pub fn start_next_call(&mut self, rng: &mut Rng, phase: Phase, time: Millis, task_count: usize) {
        self.call_count += 1;
        let plan = match self.planned.pop_front() {
            Some(plan) => plan,
            None => match self.name.as_str() {
                CHIEF => self.plan_as_chief(rng, phase, task_count),
                JUDGE => Plan::new(Delegation, "board", json!({})),
                MERGER => self.merger.as_mut().unwrap().plan(rng, phase, time),
                CLERK => self.plan_as_clerk(rng, task_count),
                _ => self.plan_as_worker(rng, phase, time),
            },
        };

        let Plan { service, verb, mut body } = plan;
        let request_id = match (service, verb) {
            (Mail, "send") => body["message_id"].as_str().map(str::to_owned),
            // No service remembers the answers to these.
            (Status, "report")
            | (_, "renew" | "check" | "inbox" | "list" | "board" | "serve")
            | (Delegation, "show" | "stack") => None,
            _ => {
                let request_id = self.call_count.to_string();
                body["request_id"] = json!(request_id);
                Some(request_id)
            }
        };
        let number = self.call_count;
        self.call = Some(Call { service, verb, body, request_id, number, first_sent: time, last_sent: time });
    }

    /// Takes note of a final answer, and plans what follows from it.
    pub fn handle_reply(&mut self, call: &Call, reply: &Value, rng: &mut Rng, phase: Phase) {
        if let Some(merger) = &mut self.merger {
            return merger.handle_reply(call, reply, rng, phase);
        }
        let is_ok = reply["ok"] == true;
        match (call.service, call.verb) {
            (Lease, "acquire") if is_ok => self.leases.push(reply["lease"].clone()),
            (Lease, "renew" | "check") if is_ok => {}
            (Lease, "renew" | "check" | "release") => {
                self.leases.pop();
            }
            (Delegation, "claim") if is_ok => self.task = Some(reply["task"].clone()),
            (Delegation, "renew") if is_ok => {}
            (Delegation, "renew" | "submit") => self.task = None,
            (Status, _) if !is_ok => self.is_registered = false,
            (Status, _) if call.body["type"] == "register" => self.is_registered = true,
            _ if !is_ok => {}
            (Mail, "inbox") => self.plan_acks(items(reply, "messages")),
            (Escalation, "list") => self.plan_decisions(items(reply, "escalations"), rng, phase),
            (Delegation, "board") if self.name.is_chief() => self.plan_after_board(reply),
            (Delegation, "offer") if reply["stack"]["offer"].is_object() => self.plan_after_offer(rng),
            (Delegation, "stack") => self.plan_review(items(reply, "tasks"), rng),
            (Delegation, "stop") => self.plan_after_stop(&reply["task"]),
            (Delegation, "board") => self.plan_verdicts(items(reply, "to_review"), rng, phase),
            _ => self.plan_clerks_follow_up(call, reply, rng),
        }
    }

    fn plan_acks(&mut self, messages: &[Value]) {
        if !messages.is_empty() {
            let ids: Vec<_> = messages.iter().map(|message| &message["message_id"]).collect();
            self.planned.push_back(Plan::new(Mail, "ack", json!({ "message_ids": ids })));
        }
    }

    /// The judge fails a quarter of the submissions, and none during recovery.
    fn plan_verdicts(&mut self, submissions: &[Value], rng: &mut Rng, phase: Phase) {
        for task in submissions {
            let passed = phase == Phase::Recovery || !one_in(rng, 4);
            let verdict = json!({ "id": task["id"], "fence": task["fence"], "passed": passed, "evidence": "seen" });
            self.planned.push_back(Plan::new(Delegation, "verify", verdict));
        }
    }

    /// How long it waits between an answer and its next call.
    pub fn draw_pause(&self, rng: &mut Rng) -> Millis {
        if !self.planned.is_empty() || self.merger.as_ref().is_some_and(Merger::is_busy) {
            1
        } else if WORKERS.contains(&self.name.as_str()) {
            rng.u64(1..500)
        } else {
            rng.u64(100..900)
        }
    }
}
