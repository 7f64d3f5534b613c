//! Requests that have no answer yet. They live only in the leader's memory, and callers repeat them to a new leader.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use crewbus_protocol::Name;

use super::job::Job;
use crate::counter::Counter;

/// Beyond this many waiters, a request is decided as if its caller could not wait.
const MAX_WAITERS: usize = 100_000;

pub(super) struct Waiter {
    pub job: Job,
    pub waits_for: WaitsFor,
    pub deadline: Duration,
}

pub(super) enum WaitsFor {
    /// A wake-up on this key. See [`crate::Outcome::Wait`].
    Key(String),
    /// See [`crate::Outcome::Pending`].
    OtherService,
}

#[derive(Default)]
pub(super) struct WaitList {
    /// By request key.
    waiters: BTreeMap<String, Waiter>,
    /// Request keys, by the key that they wait on and then by arrival number.
    by_wait_key: BTreeMap<(String, u64), String>,
    /// Deadlines, each with its request key.
    deadlines: BTreeSet<(Duration, String)>,
    count_by_credential: Counter<Name>,
    last_arrival_number: u64,
}

impl WaitList {
    pub fn next_arrival_number(&mut self) -> u64 {
        self.last_arrival_number += 1;
        self.last_arrival_number
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.waiters.len() >= MAX_WAITERS
    }

    pub fn count_for(&self, credential: &Name) -> usize {
        self.count_by_credential.count(credential)
    }

    pub fn get(&self, request_key: &str) -> Option<&Waiter> {
        self.waiters.get(request_key)
    }

    pub fn add(&mut self, waiter: Waiter) {
        let job = &waiter.job;
        self.count_by_credential.increment(job.caller.credential());
        if let WaitsFor::Key(key) = &waiter.waits_for {
            self.by_wait_key.insert((key.clone(), job.arrival_number), job.request_key.clone());
        }
        self.deadlines.insert((waiter.deadline, job.request_key.clone()));
        self.waiters.insert(job.request_key.clone(), waiter);
    }

    pub fn take(&mut self, request_key: &str) -> Option<Waiter> {
        let (request_key, waiter) = self.waiters.remove_entry(request_key)?;
        self.count_by_credential.decrement(waiter.job.caller.credential());
        self.deadlines.remove(&(waiter.deadline, request_key));
        if let WaitsFor::Key(key) = &waiter.waits_for {
            self.by_wait_key.remove(&(key.clone(), waiter.job.arrival_number));
        }
        Some(waiter)
    }

    /// The keys of the requests that wait on `key`, oldest first.
    pub fn waiting_on(&self, key: &str) -> Vec<String> {
        let all_arrivals = (key.to_owned(), 0)..(key.to_owned(), u64::MAX);
        self.by_wait_key.range(all_arrivals).map(|(_, request_key)| request_key.clone()).collect()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub fn take_overdue(&mut self, now: Duration) -> Option<Waiter> {
        let (deadline, request_key) = self.deadlines.first()?;
        if *deadline > now {
            return None;
        }
        self.take(&request_key.clone())
    }
}
