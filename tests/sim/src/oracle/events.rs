//! Checks each stored event. For most, the promise is that it happens only once, and that what it begins also ends.

use crewbus_protocol::{ServiceName, Timestamp};
use crewbus_replica::record::RecordedEvent;
use serde_json::Value;

use super::{ESCALATION, Oracle, grants::GrantEnd, string};
use crate::scenario::{CLERK, Millis};

impl Oracle {
    pub(super) fn check_event(&mut self, service: ServiceName, recorded: &RecordedEvent<Value>, time: Millis) {
        let event = &recorded.event;
        let kind = event["kind"].as_str().unwrap();
        *self.event_counts.entry(kind.to_owned()).or_default() += 1;
        if service == ServiceName::Delegation {
            self.check_stack_event(kind, event);
        }

        match kind {
            "lease_granted" => self.check_lease_granted(&event["lease"]),
            "lease_released" => self.check_lease_ended(event, GrantEnd::Released, time),
            "lease_expired" => self.check_lease_ended(event, GrantEnd::Expired, time),
            "lease_wait_began" => self.begin(format!("waiter {}", event["place"])),
            "lease_wait_ended" => {
                self.unfinished.remove(&format!("waiter {}", event["place"]));
            }

            "message_delivered" => self.assert_happens_once(format!("message {}", event["message"]["message_id"])),

            "escalation_raised" => {
                let name = format!("{ESCALATION} {}", event["escalation"]["escalation_id"]);
                self.assert_happens_once(name.clone());
                self.begin(name);
            }
            "escalation_joined" => {
                self.assert_happens_once(format!("{ESCALATION} {}", event["asker"]["escalation_id"]));
            }
            "escalation_decided" | "escalation_withdrawn" => {
                self.assert_ends_once(&format!("{ESCALATION} {}", event["escalation_id"]));
            }

            "status_changed" if event["event"]["to"] == "unreachable" => {
                let agent = &recorded.agent_id;
                let is_early = self.reachable_until.get(agent).is_some_and(|until| time < *until);
                assert!(!is_early, "{agent} was found unreachable early");
            }

            "usage_counted" if event["agent"] == CLERK => {
                self.assert_happens_once(format!("usage {}", event["charges"]));
            }
            "tool_published" => self.assert_happens_once(format!("tool {}", event["tool"]["tool_id"])),
            "prompt_deploy" => self.assert_happens_once(format!("prompt {}", event["text"])),

            "eval_started" => {
                self.assert_happens_once(format!("suite {}", event["start"]["suite"]));
                self.begin(format!("eval run {}", event["run_id"]));
            }
            // Each of the clerk's runs has one case, and so one result.
            "eval_reported" => {
                for _result in event["results"].as_array().unwrap() {
                    self.assert_happens_once(format!("result {}", event["run_id"]));
                }
            }
            "eval_run" => {
                self.assert_ends_once(&format!("eval run {}", event["run_id"]));
                if event["gate_passed"] == true {
                    self.passed_prompt_versions.insert(string(&event["prompt_version"]));
                }
            }

            "model_call_began" => self.begin(format!("call {}", event["call"]["call_id"])),
            "model_called" => self.check_model_call_ended(&event["call"]),

            "floor_opened" => self.begin(format!("floor {}", event["conversation"]["id"])),
            "floor_closed" => self.assert_ends_once(&format!("floor {}", event["id"])),

            _ if service == ServiceName::Delegation && event["task_id"].is_string() => {
                self.check_task_event(kind, event, time);
            }
            _ => {}
        }
    }

    /// A call that has been given up as lost may still get its answer afterwards, once.
    fn check_model_call_ended(&mut self, call: &Value) {
        let name = format!("call {}", call["call_id"]);
        let loss = format!("loss of {name}");

        if call["error"]["error_code"] == "lost" {
            let time_in = |field| string(&call[field]).parse::<Timestamp>().unwrap();
            assert!(time_in("ended_at") >= time_in("ends_by"), "a call was given up early");
            self.assert_happens_once(loss);
            self.assert_ends_once(&name);
        } else {
            self.assert_happens_once(format!("end of {name}"));
            if !self.happened.contains(&loss) || self.unfinished.contains(&name) {
                self.assert_ends_once(&name);
            }
        }
    }
}
