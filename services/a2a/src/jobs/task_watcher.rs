//! Watches the `delegation` service for changes to the tasks that are inbound or outbound.
//!
//! When such a task may have changed, it is *synced*. An inbound task gets the new status. An outbound task is ended if
//! it is no longer the remote agent's to do. One task can be both.

use std::{collections::BTreeSet, time::Duration};

use crewbus_http::{KeyedJobs, outgoing::OutgoingClient};
use crewbus_nats::{Client, retry_while};
use crewbus_protocol::{
    Code, Refusal, TaskId,
    a2a::{InboundStatus, RemoteAgent, Show, UpdateStatus},
    delegation,
    subject::OutboundSubject,
};
use futures_util::{StreamExt, future::try_join_all, stream::select_all};
use serde::Deserialize;
use tokio::{sync::watch, time::interval};

use super::outbound;

/// The events of `delegation` after which a task may have a different status.
const TASK_EVENT_KINDS: [&str; 11] = [
    "task_claimed",
    "task_progress",
    "task_submitted",
    "task_attempt_ended",
    "task_asked",
    "task_replied",
    "task_updated",
    "task_done",
    "task_failed",
    "task_abandoned",
    "task_canceled",
];
/// A subscriber can miss an event, so every task is also synced this often.
const SYNC_ALL_INTERVAL: Duration = Duration::from_secs(20);
/// Further tasks wait for their turn.
const MAX_CONCURRENT_SYNCS: usize = 256;

/// The tasks to watch.
#[derive(Default, PartialEq)]
pub struct WatchedTasks {
    pub inbound: BTreeSet<TaskId>,
    pub outbound: BTreeSet<TaskId>,
    /// All the remote agents, since an outbound task may have to be canceled at one.
    pub remotes: Vec<RemoteAgent>,
}

impl WatchedTasks {
    fn ids(&self) -> BTreeSet<TaskId> {
        self.inbound.union(&self.outbound).cloned().collect()
    }
}

/// The one field of a task's event that matters here.
#[derive(Deserialize)]
struct TaskEvent {
    task_id: TaskId,
}

/// It subscribes only while there is a task to watch, since each subscriber costs the broker a copy of every event.
pub async fn run(
    client: &Client,
    http: &OutgoingClient,
    mut watched: watch::Receiver<WatchedTasks>,
) -> Result<(), Refusal> {
    while watched.wait_for(|tasks| !tasks.ids().is_empty()).await.is_ok() {
        watch_until_none_left(client, http, &mut watched).await?;
    }
    Ok(())
}

async fn watch_until_none_left(
    client: &Client,
    http: &OutgoingClient,
    watched: &mut watch::Receiver<WatchedTasks>,
) -> Result<(), Refusal> {
    let subjects = TASK_EVENT_KINDS.map(|kind| OutboundSubject::Event(kind.to_owned()));
    let subscriptions = try_join_all(subjects.iter().map(|subject| client.subscribe(subject))).await?;
    let mut events = select_all(subscriptions);

    let mut watched_ids = watched.borrow_and_update().ids();
    let mut needs_sync = BTreeSet::new();
    let mut syncs = KeyedJobs::<TaskId>::default();
    // Its first tick comes at once, so every task is synced at the start.
    let mut sync_all_timer = interval(SYNC_ALL_INTERVAL);

    while !watched_ids.is_empty() {
        tokio::select! {
            _ = sync_all_timer.tick() => needs_sync.clone_from(&watched_ids),
            () = syncs.join_next() => {}
            Ok(()) = watched.changed() => {
                let latest_ids = watched.borrow().ids();
                needs_sync.extend(latest_ids.difference(&watched_ids).cloned());
                watched_ids = latest_ids;
            }
            Some(event) = events.next() => {
                if let Ok(TaskEvent { task_id }) = serde_json::from_slice(&event.payload)
                    && watched_ids.contains(&task_id)
                {
                    needs_sync.insert(task_id);
                }
            }
        }

        // A task that is being synced now stays in `needs_sync`, since that sync may have missed the change.
        let free_slots = MAX_CONCURRENT_SYNCS - syncs.count();
        let startable: Vec<_> = needs_sync.iter().filter(|id| !syncs.contains(id)).take(free_slots).cloned().collect();
        for id in startable {
            needs_sync.remove(&id);
            let sync = TaskSync::new(id.clone(), &watched.borrow());
            syncs.start_if_absent(id, sync.run(client.clone(), http.clone()));
        }
    }
    Ok(())
}

/// What one sync of one task has to do.
struct TaskSync {
    id: TaskId,
    is_inbound: bool,
    /// The remote agents, if the task is outbound.
    remotes: Option<Vec<RemoteAgent>>,
}

impl TaskSync {
    fn new(id: TaskId, watched: &WatchedTasks) -> Self {
        let is_inbound = watched.inbound.contains(&id);
        let remotes = watched.outbound.contains(&id).then(|| watched.remotes.clone());
        Self { id, is_inbound, remotes }
    }

    /// A failure is only logged, since a task that is still watched is synced again within [`SYNC_ALL_INTERVAL`].
    async fn run(self, client: Client, http: OutgoingClient) {
        let id = &self.id;
        if self.is_inbound {
            let copy_status = || copy_status_to_inbound_task(id, &client);
            if let Err(refusal) = retry_while("updating an inbound A2A task", copy_status, should_retry).await {
                tracing::debug!("the inbound task {id} was not updated: {refusal}");
            }
        }
        if let Some(remotes) = &self.remotes
            && let Err(refusal) = outbound::end_if_withdrawn(id, remotes, &client, http).await
        {
            tracing::debug!("the outbound task {id} was not updated: {refusal}");
        }
    }
}

fn should_retry(refusal: &Refusal) -> bool {
    matches!(refusal.code, Code::StaleRevision | Code::Unavailable)
}

async fn copy_status_to_inbound_task(id: &TaskId, client: &Client) -> Result<(), Refusal> {
    // The revision is read before the status, so that an older status cannot replace a newer one.
    let inbound_task = client.call(&Show { id: id.clone(), revision: None }).await?.task;
    let crew_task = client.call(&delegation::Show { id: id.clone() }).await?.task;

    let recorded = inbound_task.latest();
    let status = InboundStatus::from_task(&crew_task);
    if status != recorded.status {
        client.call(&UpdateStatus { id: id.clone(), revision: recorded.revision, status }).await?;
    }
    Ok(())
}
