//! Learning the crew's standing from other services' records.
//!
//! A round reads each followed service to its end. Work is held for a round when a beacon shows unread news, and when
//! it would be refused for a reason that unread news could change. So a refusal is never false.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Code, Name, ServiceName, between::Tell};
use serde::de::IgnoredAny;

use super::{Turn, requests::Job};
use crate::{Beacon, Cause, Fault, Service, Stored, record::Entry, state::State};

/// Beyond this much held work, more is turned away.
const MAX_HELD: usize = 100_000;
/// Even with no news, a cursor is recorded once it has passed this many of the stream's messages, whoever wrote them.
/// That bounds what the broker reads again for a new leader.
const MAX_UNRECORDED: u64 = 1_000;

#[allow(clippy::large_enum_variant, reason = "nearly all held work is of the large kind")]
pub(super) enum Held<S: Service> {
    Request(Job<S>),
    Tells { from: ServiceName, first: u64, tells: Vec<Tell> },
}

impl<S: Service> Held<S> {
    fn sender(&self) -> Name {
        match self {
            Self::Request(job) => job.caller.name.clone(),
            Self::Tells { from, .. } => from.speaker(),
        }
    }
}

#[derive(Default)]
struct Source {
    read_to: u64,
    announced: u64,
    reading: Option<u64>,
}

pub(super) struct Following<S: Service> {
    sources: BTreeMap<ServiceName, Source>,
    has_read: bool,
    /// The last round failed, so the next waits for a tick.
    failed: bool,
    /// What the current round will release, or `None` between rounds.
    round: Option<Vec<Held<S>>>,
    next_round: Vec<Held<S>>,
    /// Whose work is held. What they send later queues behind it.
    senders: BTreeSet<Name>,
}

impl<S: Service> Following<S> {
    pub fn new(state: &State<S>) -> Self {
        let source = |name| Source { read_to: state.cursors.get(name).copied().unwrap_or(0), ..Source::default() };
        let sources = S::FOLLOWS.iter().map(|name| (*name, source(name))).collect();
        Self { sources, has_read: false, failed: false, round: None, next_round: Vec::new(), senders: BTreeSet::new() }
    }

    pub fn hear(&mut self, beacon: Beacon) {
        if let Some(source) = self.sources.get_mut(&beacon.service) {
            source.announced = source.announced.max(beacon.news);
        }
    }

    fn is_behind(&self) -> bool {
        !self.has_read || self.sources.values().any(|source| source.announced > source.read_to)
    }

    pub fn must_hold(&self, sender: &Name) -> bool {
        self.is_behind() || self.senders.contains(sender)
    }
}

impl<S: Service> Turn<'_, S> {
    pub(super) fn hold(&mut self, work: Held<S>) {
        let following = &mut self.leader.following;
        if following.next_round.len() >= MAX_HELD {
            return self.give_up(work, "too many requests are waiting");
        }
        following.senders.insert(work.sender());
        following.next_round.push(work);
    }

    /// Tells are dropped, since their sender repeats them.
    fn give_up(&mut self, work: Held<S>, why: &str) {
        if let Held::Request(job) = work {
            let message = format!("the {} service cannot check the crew's standing ({why}); try again", S::NAME);
            self.turn_away(job, &Code::Unavailable.because(message));
        }
    }

    /// Starts a round if one is needed.
    pub(super) fn follow(&mut self, tick: bool) {
        let following = &mut self.leader.following;
        let needed = following.is_behind() || !following.next_round.is_empty();
        if !needed || following.round.is_some() || (following.failed && !tick) {
            return;
        }
        following.round = Some(std::mem::take(&mut following.next_round));
        for (name, source) in &mut following.sources {
            source.reading = Some(self.core.read(*name, source.read_to));
        }
    }

    pub(super) fn followed(&mut self, read: u64, result: Result<Vec<Stored>, String>) -> Result<(), Fault> {
        let sources = &mut self.leader.following.sources;
        let Some((&from, _)) = sources.iter().find(|(_, source)| source.reading == Some(read)) else { return Ok(()) };
        let records = match result {
            Ok(records) => records,
            Err(why) => {
                sources.values_mut().for_each(|source| source.reading = None);
                self.end_round(true).into_iter().for_each(|work| self.give_up(work, &why));
                return Ok(());
            }
        };
        for stored in &records {
            self.learn(from, stored)?;
        }
        let next = records.last().map(|last| self.core.read(from, last.seq));
        self.source(from).reading = next;
        if self.leader.following.sources.values().all(|source| source.reading.is_none()) {
            self.leader.following.has_read = true;
            for work in self.end_round(false) {
                match work {
                    Held::Request(job) if job.is_stale(self.now) => {
                        self.give_up(Held::Request(job), "it took too long")
                    }
                    Held::Request(mut job) => {
                        job.synced = true;
                        self.start(job);
                    }
                    Held::Tells { from, first, tells } => self.apply_tells(from, first, tells, true),
                }
            }
        }
        Ok(())
    }

    fn source(&mut self, name: ServiceName) -> &mut Source {
        self.leader.following.sources.get_mut(&name).expect("only followed services are read")
    }

    fn end_round(&mut self, failed: bool) -> Vec<Held<S>> {
        let following = &mut self.leader.following;
        following.failed = failed;
        following.senders = following.next_round.iter().map(Held::sender).collect();
        following.round.take().unwrap_or_default()
    }

    /// One record's news is applied in one step, together with the cursor that passes it.
    fn learn(&mut self, from: ServiceName, stored: &Stored) -> Result<(), Fault> {
        let entries = stored.decode::<IgnoredAny>()?.entries.into_iter();
        let news: Vec<_> =
            entries.filter_map(|entry| if let Entry::Announced(news) = entry { Some(news) } else { None }).collect();
        self.source(from).read_to = stored.seq;
        let recorded = self.core.state.cursors.get(&from).copied().unwrap_or(0);
        if news.is_empty() && stored.seq < recorded + MAX_UNRECORDED {
            return Ok(());
        }
        self.enter(Entry::Followed { from, seq: stored.seq, news: news.clone() });
        news.into_iter().for_each(|news| self.react(Cause::News(news)));
        self.finish_step();
        Ok(())
    }
}
