//! Keeps each stack's offer in step with the stack. It offers the work of a branch that has no tasks left, withdraws an
//! offer that has lapsed, and asks again when that offer had been approved.

use chrono::TimeDelta;
use crewbus_protocol::{
    Name, StackId,
    delegation::{Event, Offer},
};

use super::Scan;
use crate::state::{CurrentOffer, Stack};

/// How long to wait before an offer that nobody asked for, since the Chief may be about to add another task.
const OFFER_DELAY: TimeDelta = TimeDelta::seconds(5);

impl Scan<'_, '_> {
    pub(super) fn find_work_to_ship(&mut self) {
        let tasks = self.tasks;
        for repository in tasks.old_heads.keys() {
            if let Some(topic) = tasks.old_offer_topic(repository) {
                self.note_problem(topic);
            }
        }

        for (id, stack) in tasks.all_stacks() {
            match &stack.offer {
                Some(current @ CurrentOffer { lapse_reason: Some(reason), .. }) => {
                    self.end_lapsed_offer(&id, stack, current, reason);
                }
                Some(current) if stack.tasks_of(&current.offer).is_empty() => {
                    // All its tasks have reached the branch in some other way.
                    self.cx.record(Event::OfferEnded { stack: id, number: current.offer.number, problem: None });
                }
                Some(current) if current.is_approved => {}
                _ => self.keep_or_make_offer(&id, stack),
            }
        }
    }

    fn end_lapsed_offer(&mut self, id: &StackId, stack: &Stack, lapsed: &CurrentOffer, reason: &str) {
        let number = lapsed.offer.number;
        if !lapsed.is_approved {
            self.cx.record(Event::OfferEnded { stack: id.clone(), number, problem: None });
            return;
        }
        // What is left to offer is known only after the replay.
        if stack.is_stale {
            return;
        }

        let problem = Some(reason.to_owned());
        self.cx.record(Event::OfferEnded { stack: id.clone(), number, problem: problem.clone() });
        match self.tasks.offer_of(stack, &lapsed.offer.left_out, self.cx) {
            Some(offer) => self.make_offer(id, stack, Offer { is_requested: true, problem, ..offer }),
            None => {
                let target = self.tasks.target_of_stack(id);
                self.cx.send_notice(&Name::chief(), &format!("Nothing was shipped to {target}, because {reason}."));
            }
        }
    }

    fn keep_or_make_offer(&mut self, id: &StackId, stack: &Stack) {
        let is_idle = !self.tasks.has_work_ahead(id) && stack.problem.is_none();
        let current = stack.offer.as_ref().map(|current| &current.offer);
        if let Some(offer) = current
            && (offer.is_requested || is_idle)
        {
            let is_due = self.note_lasting_problem(&offer.topic, OFFER_DELAY);
            if is_due && stack.is_all_offered() {
                self.tasks.ask_to_ship(id, stack, offer, &self.cx.caller_name().clone(), self.cx);
            }
        }

        if is_idle
            && !stack.is_stale
            && !stack.is_all_offered()
            && let Some(offer) = self.tasks.offer_of(stack, &[], self.cx)
        {
            let last_task = offer.tasks.last().expect("an offer has tasks");
            if self.note_lasting_problem(&format!("unoffered {last_task}"), OFFER_DELAY) {
                let problem = current.and_then(|offer| offer.problem.clone());
                self.make_offer(id, stack, Offer { problem, ..offer });
            }
        }
    }

    fn make_offer(&mut self, id: &StackId, stack: &Stack, offer: Offer) {
        self.cx.record(Event::OfferMade { stack: id.clone(), offer: offer.clone() });
        self.tasks.ask_to_ship(id, stack, &offer, &self.cx.caller_name().clone(), self.cx);
    }
}
