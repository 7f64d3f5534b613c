//! Requests that have no answer yet. They live in the leader's memory; callers repeat them to a new leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::Name;

use super::requests::Job;
use crate::{Service, Tally};

/// Beyond this many, a request is answered as if it would not wait.
const MAX_WAITING: usize = 100_000;

pub(super) struct Parked<S: Service> {
    pub job: Job<S>,
    /// The key that it waits on, or `None` while it is pending.
    pub key: Option<String>,
    pub deadline: Duration,
}

pub(super) struct Waiting<S: Service> {
    parked: BTreeMap<String, Parked<S>>,
    /// By key and then by order of arrival.
    by_key: BTreeMap<(String, u64), String>,
    deadlines: BTreeSet<(Duration, String)>,
    counts: Tally<Name>,
    arrivals: u64,
}

impl<S: Service> Waiting<S> {
    pub fn new() -> Self {
        Self {
            parked: BTreeMap::new(),
            by_key: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            counts: Tally::default(),
            arrivals: 0,
        }
    }

    pub fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.parked.len() >= MAX_WAITING
    }

    pub fn count(&self, credential: &Name) -> usize {
        self.counts.of(credential)
    }

    pub fn get(&self, ticket: &str) -> Option<&Parked<S>> {
        self.parked.get(ticket)
    }

    pub fn park(&mut self, parked: Parked<S>) {
        self.counts.add(parked.job.caller.credential());
        let ticket = &parked.job.ticket;
        self.by_key.extend(parked.key.clone().map(|key| ((key, parked.job.arrival), ticket.clone())));
        self.deadlines.insert((parked.deadline, ticket.clone()));
        self.parked.insert(ticket.clone(), parked);
    }

    pub fn take(&mut self, ticket: &str) -> Option<Parked<S>> {
        let (ticket, parked) = self.parked.remove_entry(ticket)?;
        self.counts.remove(parked.job.caller.credential());
        self.deadlines.remove(&(parked.deadline, ticket));
        if let Some(key) = &parked.key {
            self.by_key.remove(&(key.clone(), parked.job.arrival));
        }
        Some(parked)
    }

    /// The tickets that wait on `key`, oldest first.
    pub fn on(&self, key: &str) -> Vec<String> {
        self.by_key.range((key.to_owned(), 0)..(key.to_owned(), u64::MAX)).map(|(_, ticket)| ticket.clone()).collect()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn take_overdue(&mut self, now: Duration) -> Option<Parked<S>> {
        let (_, ticket) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        self.take(&ticket)
    }
}
