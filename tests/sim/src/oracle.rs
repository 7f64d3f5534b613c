//! The promises. It sees each record as it is stored and each answer as it is heard, and shares no rule with the services.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Name, ServiceName, Timestamp, sha256};
use crewbus_replica::{
    Stored,
    record::{Entry, Fact},
};
use serde_json::Value;

use crate::{Counts, agents::Call, backroom::CLERK, node::Time};

/// The first holds the second, and the third stands alone.
pub const PATHS: [&str; 3] = ["file:r/src", "file:r/src/a.rs", "port:80"];
pub const HEARTBEAT_SECONDS: u64 = 1;

/// A lease or a claim.
#[derive(Default)]
struct Right {
    /// The latest time until which its holder has been told that it may rely on it.
    promised_until: Time,
    ended: Option<Time>,
    expired: bool,
}

#[derive(Default)]
struct Task {
    after: Vec<String>,
    has_files: bool,
    holder: Option<u64>,
    authors: BTreeSet<String>,
    questions: BTreeSet<String>,
    held_by: BTreeSet<String>,
    state: Option<&'static str>,
}

#[derive(Default)]
pub struct Oracle {
    hashes: BTreeMap<ServiceName, String>,
    /// The stored answer to each request.
    answers: BTreeMap<String, String>,
    /// Things that may happen only once.
    happened: BTreeSet<String>,
    rights: BTreeMap<(ServiceName, u64), Right>,
    leases: BTreeMap<u64, Value>,
    tasks: BTreeMap<String, Task>,
    /// Until when each agent has been told that it counts as alive.
    alive_until: BTreeMap<String, Time>,
    /// Waits, pending requests and open questions, which must all end.
    loose_ends: BTreeSet<String>,
    /// The versions of the prompt whose evals have passed.
    passed: BTreeSet<String>,
    pub kinds: Counts,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn conflict(a: &Value, b: &Value) -> bool {
    let paths = |lease: &Value| lease["resources"].as_array().unwrap().iter().map(text).collect::<Vec<_>>();
    let overlap = paths(a).iter().any(|a| paths(b).iter().any(|b| a.starts_with(b) || b.starts_with(a)));
    overlap && !(a["shared"] == true && b["shared"] == true)
}

impl Oracle {
    pub fn tasks(&self) -> usize {
        self.tasks.len()
    }

    pub fn has_open_tasks(&self) -> bool {
        self.tasks.values().any(|task| task.state.is_none())
            || self.loose_ends.iter().any(|end| end.starts_with("question"))
    }

    pub fn unfinished(&self) -> Option<String> {
        let task =
            self.tasks.iter().find(|(_, task)| task.state.is_none()).map(|(id, _)| format!("{id} is unfinished"));
        task.or(self.leases.values().next().map(|lease| format!("{lease} is held")))
            .or(self.loose_ends.first().cloned())
    }

    fn once(&mut self, what: String) {
        assert!(self.happened.insert(what.clone()), "a retry took effect twice: {what}");
    }

    pub fn stored(&mut self, stored: &Stored, time: Time) {
        let (service, record) = (stored.service, stored.decode::<Value>().unwrap());
        let before = self.hashes.insert(service, sha256(&stored.text)).unwrap_or_default();
        assert_eq!(record.prev, before, "the history of {service} has forked");
        for entry in record.entries {
            match entry {
                Entry::Fact(fact) => self.fact(service, &fact, time),
                Entry::Answered { ticket, reply, .. } => {
                    let earlier = self.answers.insert(ticket.clone(), reply.get().to_owned());
                    assert!(earlier.is_none(), "a retry took effect twice: {ticket} has two answers");
                }
                Entry::Pending { ticket, .. } => _ = self.loose_ends.insert(format!("{service} owes {ticket}")),
                Entry::Settled { ticket } => _ = self.loose_ends.remove(&format!("{service} owes {ticket}")),
                Entry::Heard { from, n } => self.once(format!("{service} heard tell {n} of {from}")),
                _ => {}
            }
        }
    }

    fn grant(&mut self, service: ServiceName, fence: u64) {
        assert!(self.rights.insert((service, fence), Right::default()).is_none(), "{service} gave fence {fence} twice");
    }

    fn end(&mut self, service: ServiceName, fence: u64, expired: bool, time: Time) {
        let right = self.rights.get_mut(&(service, fence)).unwrap();
        assert!(
            !expired || time >= right.promised_until,
            "{service} expired {fence} early: it was promised until {}",
            right.promised_until
        );
        (right.ended, right.expired) = (Some(time), expired);
    }

    fn fact(&mut self, service: ServiceName, Fact { event, agent_id, .. }: &Fact<Value>, time: Time) {
        let kind = event["kind"].as_str().unwrap();
        *self.kinds.entry(kind.to_owned()).or_default() += 1;
        match kind {
            "lease_granted" => {
                let (lease, fence) = (&event["lease"], event["lease"]["fence"].as_u64().unwrap());
                assert!(
                    !self.leases.values().any(|held| conflict(held, lease)),
                    "a double grant: {lease} beside {:?}",
                    self.leases
                );
                assert!(
                    self.rights.range((service, fence)..=(service, u64::MAX)).next().is_none(),
                    "fence {fence} does not rise"
                );
                self.grant(service, fence);
                self.leases.insert(fence, lease.clone());
            }
            "lease_released" | "lease_expired" => {
                let fence = event["fence"].as_u64().unwrap();
                assert_eq!(self.leases.remove(&fence).unwrap()["resources"], event["resources"]);
                self.end(service, fence, kind == "lease_expired", time);
            }
            "lease_wait_began" => _ = self.loose_ends.insert(format!("waiter {}", event["place"])),
            "lease_wait_ended" => _ = self.loose_ends.remove(&format!("waiter {}", event["place"])),
            "message_delivered" => self.once(format!("message {}", event["message"]["message_id"])),
            "escalation_raised" => {
                self.once(format!("question {}", event["escalation"]["escalation_id"]));
                self.loose_ends.insert(format!("question {}", event["escalation"]["escalation_id"]));
            }
            "escalation_decided" | "escalation_withdrawn" => {
                assert!(self.loose_ends.remove(&format!("question {}", event["escalation_id"])))
            }
            "status_changed" if event["event"]["to"] == "unreachable" => {
                assert!(self.alive_until.get(agent_id) <= Some(&time), "{agent_id} was found unreachable early");
            }
            "escalation_joined" => self.once(format!("question {}", event["asker"]["escalation_id"])),
            "usage_counted" if event["agent"] == CLERK => self.once(format!("usage {}", event["charges"])),
            "tool_published" => self.once(format!("tool {}", event["tool"]["tool_id"])),
            "prompt_deploy" => self.once(format!("prompt {}", event["text"])),
            "eval_started" => {
                self.once(format!("suite {}", event["start"]["suite"]));
                self.loose_ends.insert(format!("run {}", event["run_id"]));
            }
            "eval_reported" => event["results"]
                .as_array()
                .unwrap()
                .iter()
                .for_each(|_| self.once(format!("result {}", event["run_id"]))),
            "eval_run" => {
                assert!(self.loose_ends.remove(&format!("run {}", event["run_id"])), "a run ended twice");
                self.passed.extend((event["gate_passed"] == true).then(|| text(&event["prompt_version"])));
            }
            "model_call_began" => _ = self.loose_ends.insert(format!("call {}", event["call"]["call_id"])),
            "model_called" => {
                // A call that was given up may still get its answer, once.
                let (call, at) = (&event["call"], |field| text(&event["call"][field]).parse::<Timestamp>().unwrap());
                let is_lost = call["error"]["error_code"] == "lost";
                assert!(!is_lost || at("ended_at") >= at("ends_by"), "a call was given up early");
                self.once(format!("{} of call {}", if is_lost { "loss" } else { "end" }, call["call_id"]));
                let was_open = self.loose_ends.remove(&format!("call {}", call["call_id"]));
                assert!(
                    was_open || self.happened.contains(&format!("loss of call {}", call["call_id"])) && !is_lost,
                    "a call ended twice"
                )
            }
            "floor_opened" => _ = self.loose_ends.insert(format!("floor {}", event["conversation"]["id"])),
            "floor_closed" => {
                assert!(self.loose_ends.remove(&format!("floor {}", event["id"])), "a floor closed twice")
            }
            _ if service == ServiceName::Delegation && event["task_id"].is_string() => {
                self.task_fact(kind, event, time)
            }
            _ => {}
        }
    }

    fn task_fact(&mut self, kind: &str, event: &Value, time: Time) {
        let id = text(&event["task_id"]);
        if kind == "task_added" {
            self.once(format!("task {}", event["task"]["title"]));
            let after = event["task"]["after"].as_array().unwrap().iter().map(text).collect();
            let held_by = event["task"]["held_by"].as_array().into_iter().flatten().map(text).collect();
            self.tasks.insert(
                id.clone(),
                Task { after, held_by, has_files: event["task"]["files"][0].is_string(), ..Task::default() },
            );
        }
        let is_free = self.tasks[&id].after.iter().all(|blocker| self.tasks[blocker].state == Some("done"));
        let task = self.tasks.get_mut(&id).unwrap();
        assert_eq!(task.state, None, "{id} is finished, and yet: {event}");
        match kind {
            "task_claimed" => {
                let fence = event["fence"].as_u64().unwrap();
                assert!(task.holder.replace(fence).is_none(), "a double grant: {id} is claimed twice");
                assert!(
                    is_free && task.questions.is_empty() && task.held_by.is_empty(),
                    "{id} was claimed while it had to wait"
                );
                assert!(
                    !task.has_files || self.leases.values().any(|lease| lease["task_id"] == id),
                    "{id} was claimed without its files"
                );
                task.authors.insert(text(&event["holder"]));
                self.grant(ServiceName::Delegation, fence);
            }
            "task_attempt_ended" => {
                let (attempt, fence) = (&event["attempt"], task.holder.take().unwrap());
                assert!(
                    attempt["outcome"] != "passed" || !task.authors.contains(&text(&attempt["verified_by"])),
                    "{id} was verified by its author"
                );
                self.end(
                    ServiceName::Delegation,
                    fence,
                    attempt["output"] == "the claim was not renewed in time",
                    time,
                );
            }
            "task_blocked" => _ = task.questions.insert(text(&event["escalation_id"])),
            "task_answered" => assert!(task.questions.remove(&text(&event["escalation_id"])), "{id} was resumed twice"),
            "task_held" => assert!(task.held_by.insert(text(&event["assumption_id"])), "{id} was held twice"),
            "task_resumed" => assert!(task.held_by.remove(&text(&event["assumption_id"])), "{id} was resumed twice"),
            "task_reopened" => {
                task.held_by.clear();
                task.after
                    .retain(|blocker| !event["dropped"].as_array().unwrap().iter().any(|dropped| dropped == blocker));
            }
            "task_done" => task.state = Some("done"),
            "task_canceled" => task.state = Some("canceled"),
            _ => {}
        }
    }

    pub fn answered(&mut self, name: &Name, call: &Call, body: &str, reply: &Value) {
        if let Some(id) = &call.id {
            let relay = if call.service == ServiceName::Conversation { "bus-runner>" } else { "" };
            let stored = self
                .answers
                .get(&format!("{relay}{name}/{id}"))
                .unwrap_or_else(|| panic!("an acknowledged write is not in the ledger: {body}"));
            let has_lapsed = matches!(call.verb, "acquire" | "claim") && reply["error"]["code"] == "stale_fence";
            assert!(
                stored == body || has_lapsed,
                "an acknowledged write is not in the ledger: {name} heard {body}, and it has {stored}"
            );
        }
        let granted = match (call.service, call.verb) {
            _ if reply["ok"] != true => return,
            (ServiceName::Status, _) if reply["applied"] == true && call.body["type"] == "register" => {
                self.alive_until.insert(name.to_string(), call.first_sent + 2_500 * HEARTBEAT_SECONDS);
                return;
            }
            (ServiceName::Prompts, "serve") => {
                return assert!(
                    self.passed.contains(&text(&reply["prompt_version"])),
                    "it serves with no evidence: {body}"
                );
            }
            (ServiceName::Lease, "acquire" | "renew" | "check") => &reply["lease"],
            (ServiceName::Delegation, "claim") => &reply["task"],
            (ServiceName::Delegation, "renew") => reply,
            _ => return,
        };
        let (fence, until) =
            (granted["fence"].as_u64().unwrap(), call.first_sent + granted["ttl_ms"].as_u64().unwrap());
        let right = self.rights.get_mut(&(call.service, fence)).expect("an acknowledged grant is in the ledger");
        assert!(
            right.ended.is_none_or(|ended| ended >= call.first_sent),
            "a right that had ended was confirmed: {body}"
        );
        if call.verb != "check" {
            assert!(!right.expired || right.ended >= Some(until), "a right was promised beyond its expiry: {body}");
            right.promised_until = right.promised_until.max(until);
        }
    }
}
