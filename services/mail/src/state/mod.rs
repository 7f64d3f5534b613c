//! The service's saved state, and the ways to look it up.
//!
//! A message is kept once however many recipients it has, and is archived when the last of them has read it.

mod apply;
mod exchanges;
mod indexes;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use crewbus_protocol::{
    Name, Refusal, Timestamp,
    mail::{EngSystemMessage, RecipientBinding},
};
use crewbus_replica::ArchiveIndex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::exchanges::{MAX_TURNS, participants};
use self::{exchanges::Exchanges, indexes::Indexes};

/// Numbers the messages in the order of their delivery, from 1.
pub(crate) type DeliveryNumber = u64;

/// The state of the `mail` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mail {
    /// The messages that wait for another service's reply before they are delivered, by request key.
    pub(crate) pending: BTreeMap<String, EngSystemMessage>,
    #[serde(rename = "letters")]
    pub(crate) unread: BTreeMap<DeliveryNumber, UnreadMessage>,
    #[serde(rename = "delivered")]
    last_delivery_number: DeliveryNumber,
    pub(crate) exchanges: Exchanges,
    #[serde(skip)]
    indexes: Indexes,
}

/// A delivered message that some recipient has yet to acknowledge.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct UnreadMessage {
    pub message: EngSystemMessage,
    /// Present if it is only for one run or one attempt of its recipient.
    #[serde(rename = "tie")]
    pub binding: Option<RecipientBinding>,
    pub unread_by: BTreeSet<Name>,
    /// When to notify the sender if it is still unread. It is cleared once that has happened.
    #[serde(rename = "read_by")]
    pub read_deadline: Option<Timestamp>,
}

impl Mail {
    /// The delivered message with this id, whether it is unread or archived.
    pub(crate) fn find(&self, id: Uuid, archive: &ArchiveIndex) -> Result<Option<EngSystemMessage>, Refusal> {
        match self.indexes.numbers_with_id(id).next() {
            Some(number) => Ok(Some(self.unread[&number].message.clone())),
            None => archive.get(&id.to_string()),
        }
    }

    pub(crate) fn is_unread_by(&self, reader: &Name, id: Uuid) -> bool {
        self.indexes.numbers_with_id(id).any(|number| self.unread[&number].unread_by.contains(reader))
    }

    /// The reader's unread messages that were delivered after the one with the number `after`, oldest first.
    pub(crate) fn inbox(
        &self,
        reader: &Name,
        after: DeliveryNumber,
    ) -> impl Iterator<Item = (DeliveryNumber, &UnreadMessage)> {
        const EMPTY: &BTreeSet<DeliveryNumber> = &BTreeSet::new();
        let numbers = self.indexes.inboxes.get(reader).unwrap_or(EMPTY);
        numbers.range((Bound::Excluded(after), Bound::Unbounded)).map(|number| (*number, &self.unread[number]))
    }

    /// Each agent that has unread messages, with how many.
    pub(crate) fn inbox_sizes(&self) -> impl Iterator<Item = (Name, usize)> {
        self.indexes.inboxes.iter().map(|(reader, numbers)| (reader.clone(), numbers.len()))
    }

    pub(crate) fn count_unread_from(&self, sender: &Name) -> usize {
        self.indexes.count_by_sender.count(sender)
    }

    /// The unread messages that report a conflict, oldest first.
    pub(crate) fn conflict_alerts(&self) -> impl Iterator<Item = &EngSystemMessage> {
        self.indexes.conflict_alerts.iter().map(|number| &self.unread[number].message)
    }
}
