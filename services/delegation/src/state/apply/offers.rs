//! Applies the events about a stack's offer.

use std::collections::BTreeMap;

use crewbus_protocol::{
    StackId, TaskId,
    delegation::{Offer, ReturnedTask},
};

use crate::state::{CurrentOffer, Tasks};

impl Tasks {
    pub(super) fn on_offer_made(&mut self, id: &StackId, offer: &Offer) {
        self.last_offer = self.last_offer.max(offer.number);
        let current = CurrentOffer { offer: offer.clone(), is_approved: false, replays: 0, lapse_reason: None };
        self.stack_mut(id).offer = Some(current);
    }

    pub(super) fn on_offer_approved(&mut self, id: &StackId) {
        let stack = self.stack_mut(id);
        for stacked in &mut stack.tasks {
            stacked.stayed_because = None;
        }
        let current = stack.offer.as_mut().expect("only an offer is approved");
        current.is_approved = true;
        current.replays = 0;
    }

    pub(super) fn on_offer_narrowed(&mut self, id: &StackId, staying: &[ReturnedTask]) {
        let reasons: BTreeMap<&TaskId, &String> = staying.iter().map(|task| (&task.id, &task.reason)).collect();
        let stack = self.stack_mut(id);
        for stacked in &mut stack.tasks {
            if let Some(reason) = reasons.get(&stacked.task.id) {
                stacked.stayed_because = Some((*reason).clone());
            }
        }

        let offer = &mut stack.offer.as_mut().expect("only an offer is narrowed").offer;
        offer.tasks.retain(|task_id| !reasons.contains_key(task_id));
        offer.left_out.extend(reasons.into_keys().cloned());
    }
}
