//! A candidate's place in the merge queue, through which it tells the queue how it is getting on.

use std::collections::BTreeSet;

use crewbus_protocol::{TaskId, task::Commit};
use crewbus_queue::{CandidateEvent, CandidateId, Event};
use tokio::sync::{mpsc::UnboundedSender, watch};

pub struct QueuePosition {
    pub id: CandidateId,
    /// The commit that the candidate is built on.
    pub base: Commit,
    /// The tasks ahead of it.
    pub tasks_ahead: BTreeSet<TaskId>,
    events: UnboundedSender<Event>,
    /// Whether everything that it was built on has passed.
    is_at_front: watch::Sender<bool>,
}

impl QueuePosition {
    pub fn new(id: CandidateId, base: Commit, tasks_ahead: BTreeSet<TaskId>, events: UnboundedSender<Event>) -> Self {
        Self { id, base, tasks_ahead, events, is_at_front: watch::Sender::new(false) }
    }

    /// Tells the candidate that everything that it was built on has passed.
    pub fn move_to_front(&self) {
        self.is_at_front.send_replace(true);
    }

    pub async fn wait_until_at_front(&self) {
        // This fails only when the sender is dropped, and we hold the sender.
        _ = self.is_at_front.subscribe().wait_for(|is_at_front| *is_at_front).await;
    }

    pub fn send(&self, event: CandidateEvent) {
        // Nobody listens to a replay that a command of the Chief's runs by itself.
        _ = self.events.send(Event::Candidate(self.id, event));
    }

    /// Has the queue stop the other candidates.
    pub async fn run_alone(&self) {
        self.send(CandidateEvent::MustRunAlone);
        // This lets the queue act before the next run starts.
        tokio::task::yield_now().await;
    }

    pub fn run_with_others(&self) {
        self.send(CandidateEvent::MayRunWithOthers);
    }
}
