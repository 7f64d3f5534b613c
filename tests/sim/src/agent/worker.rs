//! What a simulated worker does: it takes leases, works on tasks, sends mail, and now and then dies.

use crewbus_protocol::ServiceName::{Delegation, Lease, Mail, Memory, Status};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{ASSUMPTIONS, Agent};
use crate::{
    call::Plan,
    model_commit::Content,
    scenario::{CHIEF, HEARTBEAT_SECONDS, Millis, Phase, RESOURCES, WORKERS, one_in, pick},
};

/// The time that every message and status event claims to be from.
const TIMESTAMP: &str = "2027-01-01T00:00:00Z";
/// The roll that claims a task, or that submits the one that is claimed. During recovery, it is the only roll.
const CLAIM_OR_SUBMIT: u8 = 16;

impl Agent {
    pub(super) fn plan_as_worker(&mut self, rng: &mut Rng, phase: Phase, time: Millis) -> Plan {
        if !self.is_registered || time > self.last_heartbeat + 1_000 * HEARTBEAT_SECONDS {
            self.last_heartbeat = time;
            return self.status_event(if self.is_registered { "heartbeat" } else { "register" });
        }

        let ttl_ms = rng.u64(400..2_500);
        let wait_ms = if one_in(rng, 3) { rng.u64(1..600) } else { 0 };
        let roll = match phase {
            Phase::Faults => rng.u8(..24),
            Phase::Recovery => CLAIM_OR_SUBMIT,
        };
        if self.only_renews
            && phase == Phase::Faults
            && let Some(renewal) = self.plan_renewal()
        {
            return renewal;
        }

        match roll {
            0..11 => match self.newest_lease() {
                Some(lease) if roll < 7 => Plan::new(Lease, "renew", lease),
                Some(lease) if roll == 7 => Plan::new(Lease, "check", lease),
                Some(lease) if roll < 10 => Plan::new(Lease, "release", lease),
                _ => plan_acquire(rng, ttl_ms, wait_ms),
            },
            11..20 => match self.attempt() {
                // Tasks must often be done while the faults last, or little would happen to the stack.
                Some(attempt) if one_in(rng, 3) => self.plan_attempt_step(rng, CLAIM_OR_SUBMIT, attempt),
                Some(attempt) => self.plan_attempt_step(rng, roll, attempt),
                None => Plan::new(Delegation, "claim", json!({ "ttl_ms": ttl_ms, "wait_ms": wait_ms })),
            },
            20 => {
                let recipient = pick(rng, &WORKERS);
                self.mail(recipient, "status_update", json!({ "to_run": rng.bool() }))
            }
            22 if rng.bool() => {
                let confirmation = json!({ "id": pick(rng, &ASSUMPTIONS), "basis": "run", "evidence": "ran" });
                Plan::new(Memory, "confirm", confirmation)
            }
            21 | 22 => Plan::new(Mail, "inbox", json!({})),
            _ => self.die(rng, time),
        }
    }

    /// The body of a request about the lease that it acquired last.
    fn newest_lease(&self) -> Option<Value> {
        let lease = self.leases.last()?;
        Some(json!({ "resources": lease["resources"], "fence": lease["fence"] }))
    }

    /// The body of a request about the task that it has claimed.
    fn attempt(&self) -> Option<Value> {
        let task = self.task.as_ref()?;
        Some(json!({ "id": task["id"], "fence": task["fence"] }))
    }

    fn plan_renewal(&self) -> Option<Plan> {
        if let Some(lease) = self.newest_lease() {
            return Some(Plan::new(Lease, "renew", lease));
        }
        Some(Plan::new(Delegation, "renew", self.attempt()?))
    }

    /// Renews the claim, or ends or blocks the attempt in one of several ways. `roll` is from 11 to 19.
    fn plan_attempt_step(&self, rng: &mut Rng, roll: u8, attempt: Value) -> Plan {
        let task_id = &attempt["id"];
        let fence = &attempt["fence"];
        match roll {
            ..CLAIM_OR_SUBMIT => Plan::new(Delegation, "renew", attempt),
            CLAIM_OR_SUBMIT => {
                let is_for_stack = self.task.as_ref().is_some_and(|task| task["base"].is_string());
                let commit = is_for_stack.then(|| Content::default().with_task(task_id.as_str().unwrap()).commit());
                Plan::new(Delegation, "submit", json!({ "id": task_id, "fence": fence, "commit": commit }))
            }
            17 => self.mail(CHIEF, "task_complete", json!({ "commit": null, "task_id": task_id, "fence": fence })),
            18 => self.mail(CHIEF, "task_failed", json!({ "task_id": task_id, "fence": fence })),
            _ if rng.bool() => {
                let report = json!({ "task_id": task_id, "assumption_id": pick(rng, &ASSUMPTIONS) });
                self.mail(CHIEF, "assumption_failed", report)
            }
            // Every worker asks the same thing, so escalations that are open at the same time are merged.
            _ => {
                let escalation = json!({
                    "task_id": task_id,
                    "escalation_type": "scope_change",
                    "summary": "Which?",
                    "details": "",
                    "options": [{ "label": "proceed" }, { "label": "other" }],
                });
                self.mail(CHIEF, "escalation", escalation)
            }
        }
    }

    /// It forgets what it holds, and starts again after a while. Half the time it deregisters first.
    fn die(&mut self, rng: &mut Rng, time: Millis) -> Plan {
        self.leases.clear();
        self.task = None;
        self.is_registered = false;
        self.asleep_until = time + rng.u64(0..4_000);
        self.status_event(if rng.bool() { "deregister" } else { "heartbeat" })
    }

    fn mail(&self, to: &str, message_type: &str, payload: Value) -> Plan {
        let message = json!({
            "message_id": self.call_uuid(),
            "timestamp": TIMESTAMP,
            "from_agent": self.name,
            "to_agent": to,
            "message_type": message_type,
            "payload": payload,
        });
        Plan::new(Mail, "send", message)
    }

    fn status_event(&self, event_type: &str) -> Plan {
        let event = json!({
            "aspVersion": "0.1",
            "type": event_type,
            "agentId": self.name,
            "eventId": self.call_uuid(),
            "seq": self.call_count,
            "ts": TIMESTAMP,
            "heartbeatIntervalSec": HEARTBEAT_SECONDS,
        });
        Plan::new(Status, "report", event)
    }
}

fn plan_acquire(rng: &mut Rng, ttl_ms: u64, wait_ms: u64) -> Plan {
    let mut resources = Vec::new();
    for _ in 0..rng.usize(1..3) {
        resources.push(pick(rng, &RESOURCES));
    }
    let shared = one_in(rng, 4);
    let request = json!({ "resources": resources, "ttl_ms": ttl_ms, "shared": shared, "wait_ms": wait_ms });
    Plan::new(Lease, "acquire", request)
}
