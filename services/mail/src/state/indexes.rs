//! Indexes of the unread messages. They are not saved, since the rest of the state can rebuild them.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Name, mail::EngSystemMessage};
use crewbus_replica::Counter;
use uuid::Uuid;

use super::{DeliveryNumber, UnreadMessage};
use crate::payload::conflict_resources;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Indexes {
    /// An id seldom has two numbers. It does if a sender has guessed the id of a message that a service writes later.
    numbers_by_id: BTreeSet<(Uuid, DeliveryNumber)>,
    /// Each reader's unread messages. No inbox in here is empty.
    pub inboxes: BTreeMap<Name, BTreeSet<DeliveryNumber>>,
    pub conflict_alerts: BTreeSet<DeliveryNumber>,
    pub count_by_sender: Counter<Name>,
}

impl Indexes {
    pub fn numbers_with_id(&self, id: Uuid) -> impl Iterator<Item = DeliveryNumber> {
        self.numbers_by_id.range((id, 0)..=(id, DeliveryNumber::MAX)).map(|(_, number)| *number)
    }

    pub fn add_message(&mut self, number: DeliveryNumber, unread: &UnreadMessage) {
        let message = &unread.message;
        self.count_by_sender.increment(&message.from_agent);
        self.numbers_by_id.insert((message.message_id, number));
        for reader in &unread.unread_by {
            self.inboxes.entry(reader.clone()).or_default().insert(number);
        }
        if conflict_resources(message).is_some() {
            self.conflict_alerts.insert(number);
        }
    }

    pub fn remove_from_inbox(&mut self, reader: &Name, number: DeliveryNumber) {
        let Some(inbox) = self.inboxes.get_mut(reader) else { return };
        inbox.remove(&number);
        if inbox.is_empty() {
            self.inboxes.remove(reader);
        }
    }

    /// Removes a message that is in no inbox any longer.
    pub fn remove_message(&mut self, number: DeliveryNumber, message: &EngSystemMessage) {
        self.count_by_sender.decrement(&message.from_agent);
        self.numbers_by_id.remove(&(message.message_id, number));
        self.conflict_alerts.remove(&number);
    }
}
