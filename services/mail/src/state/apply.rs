//! How each event changes the state.

use crewbus_protocol::{Name, Timestamp, mail::Event};
use crewbus_replica::{Deadline, Effects};
use uuid::Uuid;

use super::{DeliveryNumber, Mail, UnreadMessage};

impl Mail {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<DeliveryNumber>) {
        match event {
            Event::MessagePending { request_key, message } => {
                self.pending.insert(request_key.clone(), message.clone());
            }
            Event::MessageSettled { request_key, .. } => {
                self.pending.remove(request_key);
            }
            Event::MessageDelivered { to, message, .. } if to.is_empty() => {
                effects.archive(message.message_id, message)
            }
            Event::MessageDelivered { to, message, binding, read_by } => {
                self.exchanges.count_message(message, at);
                let unread = UnreadMessage {
                    message: message.clone(),
                    binding: binding.clone(),
                    unread_by: to.iter().cloned().collect(),
                    read_deadline: *read_by,
                };
                self.add_unread(unread, effects);
                for reader in to {
                    effects.wake_waiters(reader.as_str().to_owned());
                }
            }
            Event::MessageOverdue { message_id, .. } => self.clear_read_deadline(*message_id),
            Event::ExchangeCapped { between } => self.exchanges.cap(between),
            Event::ExchangeRenewed { between } => self.exchanges.reset(between),
            Event::MessagesRead { reader, message_ids } | Event::MessagesLapsed { reader, message_ids } => {
                let numbers: Vec<_> = message_ids.iter().flat_map(|id| self.indexes.numbers_with_id(*id)).collect();
                for number in numbers {
                    self.mark_read(reader, number, effects);
                }
            }
        }
    }

    /// Fills the indexes, which a snapshot leaves empty.
    pub(crate) fn index_all(&mut self) {
        for (number, unread) in &self.unread {
            self.indexes.add_message(*number, unread);
        }
    }

    fn add_unread(&mut self, unread: UnreadMessage, effects: &mut Effects<DeliveryNumber>) {
        self.last_delivery_number += 1;
        let number = self.last_delivery_number;
        if let Some(deadline) = unread.read_deadline {
            effects.start_timer(number, Deadline::At(deadline));
        }
        self.indexes.add_message(number, &unread);
        self.unread.insert(number, unread);
    }

    fn clear_read_deadline(&mut self, message_id: Uuid) {
        for number in self.indexes.numbers_with_id(message_id) {
            let unread = self.unread.get_mut(&number).expect("only unread messages are indexed");
            unread.read_deadline = None;
        }
    }

    /// Archives the message if this was its last reader.
    fn mark_read(&mut self, reader: &Name, number: DeliveryNumber, effects: &mut Effects<DeliveryNumber>) {
        self.indexes.remove_from_inbox(reader, number);
        let unread = self.unread.get_mut(&number).expect("only unread messages are indexed");
        unread.unread_by.remove(reader);
        if !unread.unread_by.is_empty() {
            return;
        }

        effects.archive(unread.message.message_id, &unread.message);
        if unread.read_deadline.is_some() {
            effects.cancel_timer(number);
        }
        self.indexes.remove_message(number, &unread.message);
        self.unread.remove(&number);
    }
}
