//! Offers to ship a repository that has no tasks left, and has merged work that the user's branch lacks.

use chrono::TimeDelta;
use crewbus_protocol::escalation::EscalationToChiefAgentic;

use super::Scan;

/// How long to wait before the offer, since the Chief may be about to add another task.
const SHIP_DELAY: TimeDelta = TimeDelta::seconds(5);

impl Scan<'_, '_> {
    pub(super) fn find_work_to_ship(&mut self) {
        let tasks = self.tasks;
        for (repository, head) in &tasks.heads {
            if tasks.index.count_by_repository.count(repository) > 0 {
                continue;
            }
            let shipping = &tasks.shipping[repository];
            let Some(last_merge) = &shipping.last_unshipped_merge else { continue };

            let topic = format!("ship {repository} {last_merge}");
            let is_due = self.note_lasting_problem(&topic, SHIP_DELAY);
            let is_approved = shipping.approved.as_ref() == Some(head);
            if is_due && !is_approved {
                let escalation = EscalationToChiefAgentic::for_shipping(
                    self.cx.new_id(&topic),
                    self.now(),
                    self.cx.caller_name().clone(),
                    repository.clone(),
                    head.clone(),
                    shipping.describe_unshipped(),
                );
                self.raise_escalation(topic, escalation);
            }
        }
    }
}
