//! The promises about the stack: its head has exactly the done and unshipped tasks, a verdict counts only on the head
//! that it was checked on, and a task ships once and only with the Chief's approval.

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
    approved: BTreeSet<String>,
    shipped: BTreeSet<String>,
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
            "task_sent_back" | "task_taken_out" => stack.tasks.retain(|id| event["task_id"] != *id),
            "stack_replayed" => {
                let mut expected = Content::of(&string(&event["base_commit"]));
                assert!(expected.tasks.iter().all(|id| stack.shipped.contains(id)), "the branch has an unshipped task");
                expected.tasks.extend(stack.tasks.iter().cloned());
                let top = event["tasks"].as_array().unwrap().last();
                let head = Content::of(&string(top.map_or(&event["base_commit"], |task| &task["commit"])));
                assert_eq!(head, expected, "a replay has lost a task, or brought one back");
                stack.head = Some(head);
            }
            "offer_made" => {
                stack.offered = strings(&event["offer"]["tasks"]);
                assert_eq!(stack.offered, stack.tasks, "an offer does not have exactly the unshipped tasks");
                self.unfinished.remove(OFFER);
            }
            "offer_approved" => {
                stack.approved.extend(stack.offered.iter().cloned());
                self.begin(OFFER.to_owned());
            }
            "offer_ended" => {
                self.unfinished.remove(OFFER);
            }
            "task_shipped" => {
                let id = string(&event["task_id"]);
                assert!(stack.approved.contains(&id), "{id} has shipped without an approval");
                stack.tasks.retain(|other| *other != id);
                assert!(stack.shipped.insert(id.clone()), "{id} has shipped twice");
            }
            _ => {}
        }
    }
}
