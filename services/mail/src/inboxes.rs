//! Unread mail. A message is kept once however many readers it has, and leaves memory with the last of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use crewbus_protocol::{
    Name, Refusal, Timestamp,
    mail::{Conflict, EngSystemMessage, Event, RecipientBinding, Unread},
};
use crewbus_replica::{ArchiveIndex, Counter, Deadline, Effects};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{actions::conflict, exchanges::Exchanges};

/// How many inboxes, and how many conflicts, a summary lists.
const INBOXES_LISTED: usize = 5_000;
const CONFLICTS_LISTED: usize = 20;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mail {
    /// Messages whose action is under way, by ticket.
    pub(crate) pending: BTreeMap<String, EngSystemMessage>,
    /// By order of delivery.
    pub(crate) letters: BTreeMap<u64, Letter>,
    delivered: u64,
    pub(crate) exchanges: Exchanges,
    #[serde(skip)]
    index: Indexes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Letter {
    pub message: EngSystemMessage,
    pub tie: Option<RecipientBinding>,
    pub unread_by: BTreeSet<Name>,
    pub read_by: Option<Timestamp>,
}

#[derive(Debug, Default, PartialEq)]
struct Indexes {
    /// An id leads to two letters only if a sender guessed the id of one that the bus wrote later.
    by_id: BTreeSet<(Uuid, u64)>,
    inboxes: BTreeMap<Name, BTreeSet<u64>>,
    conflicts: BTreeSet<u64>,
    by_sender: Counter<Name>,
}

impl Indexes {
    fn add(&mut self, n: u64, letter: &Letter) {
        self.by_sender.increment(&letter.message.from_agent);
        self.by_id.insert((letter.message.message_id, n));
        letter.unread_by.iter().for_each(|reader| _ = self.inboxes.entry(reader.clone()).or_default().insert(n));
        self.conflicts.extend(conflict(&letter.message).map(|_| n));
    }
}

impl Mail {
    fn numbers(&self, id: Uuid) -> impl Iterator<Item = u64> {
        self.index.by_id.range((id, 0)..=(id, u64::MAX)).map(|(_, n)| *n)
    }

    pub(crate) fn find(&self, id: Uuid, finished: &ArchiveIndex) -> Result<Option<EngSystemMessage>, Refusal> {
        match self.numbers(id).next() {
            Some(n) => Ok(Some(self.letters[&n].message.clone())),
            None => finished.get(&id.to_string()),
        }
    }

    pub(crate) fn is_unread(&self, reader: &Name, id: Uuid) -> bool {
        self.numbers(id).any(|n| self.letters[&n].unread_by.contains(reader))
    }

    pub(crate) fn unread(&self, reader: &Name, after: u64) -> impl Iterator<Item = (u64, &Letter)> {
        let inbox = self.index.inboxes.get(reader).into_iter();
        inbox
            .flat_map(move |inbox| inbox.range((Bound::Excluded(after), Bound::Unbounded)))
            .map(|n| (*n, &self.letters[n]))
    }

    pub(crate) fn unread_from(&self, sender: &Name) -> usize {
        self.index.by_sender.count(sender)
    }

    pub(crate) fn summary(&self, now: Timestamp) -> Unread {
        let unread = self.index.inboxes.iter().take(INBOXES_LISTED).map(|(name, inbox)| (name.clone(), inbox.len()));
        let messages = self.index.conflicts.iter().take(CONFLICTS_LISTED).map(|n| &self.letters[n].message);
        let conflicts = messages.map(|message| Conflict {
            between: [message.from_agent.clone(), message.to_agent.clone()],
            resources: conflict(message).unwrap_or_default(),
        });
        Unread { unread: unread.collect(), conflicts: conflicts.collect(), loops: self.exchanges.loops(now) }
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<u64>) {
        match event {
            Event::MessagePending { request_key: ticket, message } => {
                _ = self.pending.insert(ticket.clone(), message.clone())
            }
            Event::MessageSettled { request_key: ticket, .. } => _ = self.pending.remove(ticket),
            Event::MessageDelivered { to, message, .. } if to.is_empty() => {
                effects.archive(message.message_id, message)
            }
            Event::MessageDelivered { to, message, binding: tie, read_by } => {
                let letter = Letter {
                    message: message.clone(),
                    tie: tie.clone(),
                    unread_by: to.iter().cloned().collect(),
                    read_by: *read_by,
                };
                self.exchanges.count(message, at);
                self.delivered += 1;
                self.index.add(self.delivered, &letter);
                self.letters.insert(self.delivered, letter);
                to.iter().for_each(|reader| effects.wake_waiters(reader.as_str().to_owned()));
                read_by.iter().for_each(|at| effects.start_timer(self.delivered, Deadline::At(*at)));
            }
            Event::MessageOverdue { message_id, .. } => {
                for n in self.numbers(*message_id).collect::<Vec<_>>() {
                    self.letters.get_mut(&n).expect("the index names only letters").read_by = None;
                }
            }
            Event::ExchangeCapped { between } => self.exchanges.cap(between),
            Event::ExchangeRenewed { between } => self.exchanges.renew(between),
            Event::MessagesRead { reader, message_ids } | Event::MessagesLapsed { reader, message_ids } => {
                let numbers: Vec<_> = message_ids.iter().flat_map(|id| self.numbers(*id)).collect();
                numbers.into_iter().for_each(|n| self.mark_read(reader, n, effects));
            }
        }
    }

    fn mark_read(&mut self, reader: &Name, n: u64, effects: &mut Effects<u64>) {
        if self.index.inboxes.get_mut(reader).is_some_and(|inbox| inbox.remove(&n) && inbox.is_empty()) {
            self.index.inboxes.remove(reader);
        }
        let letter = self.letters.get_mut(&n).expect("the index names only letters");
        letter.unread_by.remove(reader);
        if letter.unread_by.is_empty() {
            effects.archive(letter.message.message_id, &letter.message);
            self.index.by_id.remove(&(letter.message.message_id, n));
            letter.read_by.iter().for_each(|_| effects.cancel_timer(n));
            self.index.conflicts.remove(&n);
            self.index.by_sender.decrement(&letter.message.from_agent);
            self.letters.remove(&n);
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.letters.iter().for_each(|(n, letter)| self.index.add(*n, letter));
    }
}
