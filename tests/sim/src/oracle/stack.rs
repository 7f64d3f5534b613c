//! The promises about the stack: its head has exactly the done and unshipped tasks, a verdict counts only on the head
//! that it was checked on, and a task ships once and only with the Chief's approval. A replay changes the order only
//! to put an approved offer at the bottom, and keeps no task that the Chief has sent back.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{OFFER, Oracle, string, strings};
use crate::model_commit::Content;

#[derive(Default)]
pub(super) struct Stack {
    head: Option<Content>,
    /// The done tasks that have not shipped and have not been taken out, in order.
    tasks: Vec<String>,
    /// The tasks of the latest offer.
    offered: Vec<String>,
    is_offer_approved: bool,
    /// Those of `tasks` that the Chief has sent back.
    awaiting_rework: BTreeSet<String>,
    approved: BTreeSet<String>,
    shipped: BTreeSet<String>,
}

impl Stack {
    fn remove(&mut self, id: &str) {
        self.tasks.retain(|other| other != id);
        self.awaiting_rework.remove(id);
    }
}

impl Oracle {
    pub(super) fn check_stack_event(&mut self, kind: &str, event: &Value) {
        let stack = &mut self.stack;
        match kind {
            "task_done" if event["merge"].is_object() => {
                let id = string(&event["task_id"]);
                let base = Content::of(&string(&event["merge"]["base"]));
                assert_eq!(stack.head.as_ref(), Some(&base), "{id} was checked on an old head");
                assert!(!base.tasks.contains(&id), "{id} is merged twice");
                stack.head = Some(Content::of(&string(&event["merge"]["commit"])));
                stack.tasks.push(id);
            }
            "task_rework_requested" if event["stack"].is_object() => {
                let id = string(&event["task_id"]);
                assert!(stack.tasks.contains(&id), "{id} is sent back from a stack that does not have it");
                assert!(stack.awaiting_rework.insert(id.clone()), "{id} is sent back twice");
            }
            "task_sent_back" | "task_taken_out" => stack.remove(&string(&event["task_id"])),
            "stack_replayed" => {
                assert!(stack.awaiting_rework.is_empty(), "a replay has kept a task that was sent back");
                let replayed = event["tasks"].as_array().unwrap();
                let is_reordered = replayed.iter().zip(&stack.tasks).any(|(task, id)| task["id"] != *id);
                if is_reordered && stack.is_offer_approved {
                    stack.tasks.sort_by_key(|id| !stack.offered.contains(id));
                }

                let mut expected = Content::of(&string(&event["base_commit"]));
                assert!(expected.tasks.iter().all(|id| stack.shipped.contains(id)), "the branch has an unshipped task");
                expected.tasks.extend(stack.tasks.iter().cloned());
                let top = replayed.last();
                let head = Content::of(&string(top.map_or(&event["base_commit"], |task| &task["commit"])));
                assert_eq!(head, expected, "a replay has lost a task, or brought one back");
                stack.head = Some(head);
            }
            "offer_made" => {
                stack.offered = strings(&event["offer"]["tasks"]);
                stack.is_offer_approved = false;
                let left_out = event["offer"].get("left_out").map(strings).unwrap_or_default();
                let mut expected = stack.tasks.clone();
                expected.retain(|id| !left_out.contains(id) && !stack.awaiting_rework.contains(id));
                assert_eq!(stack.offered, expected, "an offer does not have exactly the chosen unshipped tasks");
                for id in &stack.offered {
                    assert!(!self.tasks[id].comes_after_any(&left_out), "{id} is offered without a task that it needs");
                }
                self.unfinished.remove(OFFER);
            }
            "offer_approved" => {
                stack.is_offer_approved = true;
                stack.approved.extend(stack.offered.iter().cloned());
                self.begin(OFFER.to_owned());
            }
            "offer_ended" => {
                stack.is_offer_approved = false;
                self.unfinished.remove(OFFER);
            }
            "task_shipped" => {
                let id = string(&event["task_id"]);
                assert!(stack.approved.contains(&id), "{id} has shipped without an approval");
                stack.remove(&id);
                assert!(stack.shipped.insert(id.clone()), "{id} has shipped twice");
            }
            _ => {}
        }
    }
}
