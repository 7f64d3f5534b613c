//! Applies the events about a stack's offer.

use crewbus_protocol::{StackId, delegation::Offer};

use crate::state::{CurrentOffer, Tasks};

impl Tasks {
    pub(super) fn on_offer_made(&mut self, id: &StackId, offer: &Offer) {
        self.last_offer = self.last_offer.max(offer.number);
        let current = CurrentOffer { offer: offer.clone(), is_approved: false, replays: 0, lapse_reason: None };
        self.stack_mut(id).offer = Some(current);
    }

    pub(super) fn on_offer_approved(&mut self, id: &StackId) {
        let current = self.stack_mut(id).offer.as_mut().expect("only an offer is approved");
        current.is_approved = true;
        current.replays = 0;
    }
}
