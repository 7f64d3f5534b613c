//! The jobs that run in the process that leads the service.
//!
//! One loop asks the rules what work is pending, and hands it out:
//!
//! - [`outbound`] has a worker for each remote agent.
//! - [`push`] sends an inbound task's changes to its push addresses.
//! - [`task_watcher`] reacts when `delegation` changes a task that is inbound or outbound.

mod outbound;
mod push;
mod task_watcher;

use std::{collections::BTreeSet, time::Duration};

use crewbus_http::{JOB_RETRY_DELAY, KeyedJobs};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal, TaskId,
    a2a::{RemoteAgent, ShowPendingWork},
};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{sync::watch, time::sleep};

use self::task_watcher::WatchedTasks;
use crate::{LONG_POLL_TIMEOUT, settings::Setting};

/// The loop pauses this long for each task in the pending work. So the longer that list is, the more changes share one
/// reading of it.
const PAUSE_PER_TASK: Duration = Duration::from_micros(50);

/// Runs the adapter's jobs until the future is dropped, or the connection is closed. `client` must be the service's own,
/// which speaks as `bus-a2a`.
pub fn run_jobs(client: Client, settings: Setting) -> BoxFuture<'static, Result<(), Refusal>> {
    async move {
        let (watched_sender, watched_receiver) = watch::channel(WatchedTasks::default());
        tokio::select! {
            never = dispatch_pending_work(&client, &settings, watched_sender) => never,
            result = task_watcher::run(&client, &settings.http, watched_receiver) => result,
        }
    }
    .boxed()
}

async fn dispatch_pending_work(client: &Client, settings: &Setting, watched: watch::Sender<WatchedTasks>) -> ! {
    let mut workers = KeyedJobs::default();
    let mut pushes = KeyedJobs::default();
    let mut known_version = None;
    loop {
        // The version is taken so that, after a job ends, the next request is answered at once. That job may have to
        // be started again even though the state has not changed.
        let request = ShowPendingWork { version: known_version.take() };
        let reply = tokio::select! {
            reply = client.wait(&request, LONG_POLL_TIMEOUT) => reply,
            () = pushes.join_next() => continue,
            () = workers.join_next() => continue,
        };
        let work = match reply {
            Ok(work) => work,
            Err(refusal) => {
                tracing::debug!("the a2a service's pending work could not be read: {refusal}");
                sleep(JOB_RETRY_DELAY).await;
                continue;
            }
        };
        known_version = Some(work.version);

        sync_workers(&mut workers, &work.remotes, client, settings);
        for id in work.to_push {
            pushes.start_if_absent(id.clone(), run_push_job(id, client.clone(), settings.clone()));
        }

        let task_count = work.open.len() + work.outbound_tasks.len();
        let latest = WatchedTasks {
            inbound: work.open.into_iter().collect(),
            outbound: work.outbound_tasks.into_iter().collect(),
            remotes: work.remotes,
        };
        watched.send_if_modified(|current| {
            let has_changed = *current != latest;
            *current = latest;
            has_changed
        });
        sleep(PAUSE_PER_TASK * task_count as u32).await;
    }
}

/// Starts a worker for each remote agent that has none, and stops the workers of agents that are gone.
fn sync_workers(workers: &mut KeyedJobs<String>, remotes: &[RemoteAgent], client: &Client, settings: &Setting) {
    let wanted_keys: BTreeSet<_> = remotes.iter().map(worker_key).collect();
    workers.retain(|key| wanted_keys.contains(key));
    for remote in remotes {
        let worker = outbound::run_worker(remote.clone(), client.clone(), settings.http.clone());
        workers.start_if_absent(worker_key(remote), worker);
    }
}

/// The key has all of the agent's settings, so that a change to any of them replaces its worker.
fn worker_key(remote: &RemoteAgent) -> String {
    serde_json::to_string(remote).expect("a remote agent is plain data")
}

/// If the bus fails, the task stays in the pending work and this job is started again.
async fn run_push_job(id: TaskId, client: Client, settings: Setting) {
    if let Err(refusal) = push::push_changes(&id, &client, &settings).await {
        tracing::debug!("the changes of {id} will be pushed again: {refusal}");
        sleep(JOB_RETRY_DELAY).await;
    }
}
