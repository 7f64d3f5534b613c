//! A client that competes with others for the locks, and records what it sees.
//!
//! A fault may only delay a request. Any refusal that a healthy bus would not give fails the test.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use crewbus_nats::Client;
use crewbus_protocol::{Code, Fence, Refusal, delegation};
use fastrand::Rng;
use tokio::time::sleep;

use crate::{
    history::{GrantId, History, Outcome},
    lock::{Lock, TTL},
};

const MAX_RENEWALS: usize = 5;
/// One grant in this many is never released, and has to expire.
const GRANTS_PER_ABANDONED_GRANT: u8 = 30;
const MAX_PAUSE_WHILE_HOLDING_MS: u64 = 80;
const MAX_PAUSE_BETWEEN_LOCKS_MS: u64 = 150;

/// The history of each lock, on a clock that all contenders share.
pub struct Recorder {
    started_at: Instant,
    next_grant_id: AtomicU64,
    histories: Mutex<BTreeMap<Lock, History>>,
}

impl Recorder {
    pub fn start() -> Self {
        Self { started_at: Instant::now(), next_grant_id: AtomicU64::new(0), histories: Mutex::default() }
    }

    pub fn operation_count(&self) -> usize {
        self.histories.lock().unwrap().values().map(History::operation_count).sum()
    }

    pub fn assert_linearizable(&self) {
        for (lock, history) in self.histories.lock().unwrap().iter() {
            assert!(history.is_linearizable(), "the history of {lock:?} is not linearizable");
        }
    }

    fn now(&self) -> Duration {
        self.started_at.elapsed()
    }

    fn new_grant_id(&self) -> GrantId {
        self.next_grant_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Records a request whose reply has just come.
    fn record(&self, lock: &Lock, outcome: Outcome, sent_at: Duration) {
        let answered_at = self.now();
        let mut histories = self.histories.lock().unwrap();
        histories.entry(lock.clone()).or_default().record(outcome, sent_at, answered_at);
    }

    fn record_expiry(&self, lock: &Lock, grant: GrantId, earliest: Duration) {
        let mut histories = self.histories.lock().unwrap();
        histories.entry(lock.clone()).or_default().record_expiry(grant, earliest);
    }
}

/// A lock that a contender has acquired.
struct Grant {
    id: GrantId,
    /// Unknown if the grant had ended by the time the contender heard of it.
    fence: Option<Fence>,
    /// The bus may not expire the grant before this time: one TTL after the last request that secured it was sent.
    earliest_expiry: Duration,
}

pub struct Contender {
    pub client: Client,
    /// Reopens a task that has become blocked.
    pub chief: Client,
    pub recorder: Arc<Recorder>,
    pub rng: Rng,
}

impl Contender {
    /// Tries for one random lock after another, until `should_stop` is set.
    pub async fn run(mut self, locks: Vec<Lock>, should_stop: Arc<AtomicBool>) {
        while !should_stop.load(Ordering::Relaxed) {
            let lock = &locks[self.rng.usize(..locks.len())];
            if let Some(grant) = self.acquire(lock).await {
                self.hold(lock, grant).await;
            }
            self.pause(MAX_PAUSE_BETWEEN_LOCKS_MS).await;
        }
    }

    async fn acquire(&self, lock: &Lock) -> Option<Grant> {
        let sent_at = self.recorder.now();
        let id = self.recorder.new_grant_id();
        let fence = match lock.acquire(&self.client).await {
            Ok(fence) => Some(fence),
            // It was granted, but had ended before the reply came.
            Err(refusal) if refusal.code == Code::StaleFence => None,
            Err(refusal) => {
                self.handle_refused_acquire(lock, &refusal, sent_at).await;
                return None;
            }
        };

        self.recorder.record(lock, Outcome::Granted { grant: id, fence: fence.map(|fence| fence.0) }, sent_at);
        Some(Grant { id, fence, earliest_expiry: sent_at + TTL })
    }

    async fn handle_refused_acquire(&self, lock: &Lock, refusal: &Refusal, sent_at: Duration) {
        match (&refusal.code, lock) {
            (Code::TaskBlocked, Lock::Task { id, .. }) => {
                let reopen = delegation::Reopen { id: id.clone(), answer: None, restart: false, fence: None };
                self.chief.call(&reopen).await.unwrap();
            }
            (Code::LeaseHeld | Code::TaskClaimed, _) => {
                if lock.refusal_proves_a_holder() {
                    self.recorder.record(lock, Outcome::Refused, sent_at);
                }
            }
            _ => panic!("a client saw more than a delay: {refusal}"),
        }
    }

    /// Renews a grant a few times, and then usually releases it. It goes on even if it hears that the grant has ended.
    async fn hold(&mut self, lock: &Lock, mut grant: Grant) {
        let renewals = self.rng.usize(..=MAX_RENEWALS);
        let will_release = self.rng.u8(..GRANTS_PER_ABANDONED_GRANT) != 0;

        if let Some(fence) = grant.fence {
            for _ in 0..renewals {
                self.pause(MAX_PAUSE_WHILE_HOLDING_MS).await;
                let sent_at = self.recorder.now();
                match lock.renew(&self.client, fence).await {
                    Ok(()) => {
                        self.recorder.record(lock, Outcome::Renewed(grant.id), sent_at);
                        grant.earliest_expiry = sent_at + TTL;
                    }
                    Err(refusal) => self.record_stale(lock, &grant, &refusal, sent_at),
                }
            }

            if will_release {
                self.pause(MAX_PAUSE_WHILE_HOLDING_MS).await;
                let sent_at = self.recorder.now();
                match lock.release(&self.client, fence).await {
                    Ok(()) => {
                        self.recorder.record(lock, Outcome::Ended(grant.id), sent_at);
                        return;
                    }
                    Err(refusal) => self.record_stale(lock, &grant, &refusal, sent_at),
                }
            }
        }

        self.recorder.record_expiry(lock, grant.id, grant.earliest_expiry);
    }

    /// Records a refused renewal or release. The only good reason for one is that the grant has ended.
    fn record_stale(&self, lock: &Lock, grant: &Grant, refusal: &Refusal, sent_at: Duration) {
        assert!(refusal.code == Code::StaleFence, "a client saw more than a delay: {refusal}");
        self.recorder.record(lock, Outcome::Stale(grant.id), sent_at);
    }

    async fn pause(&mut self, max_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(..max_ms))).await;
    }
}
