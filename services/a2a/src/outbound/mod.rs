//! The worker that stands in for a remote agent: it claims what is delegated to that name, as any wrapper would.

mod attempt;
mod peer;
mod wording;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use crewbus_http::{JOB_RETRY_DELAY, KeyedJobs, outgoing::OutgoingClient};
use crewbus_nats::{Client, Run};
use crewbus_protocol::{
    Code, Refusal, TaskId,
    a2a::{RemoteAgent, ShowOutboundTask, UpdateOutboundTask},
    asp::{AspEvent, EventType},
    delegation::{Claim, Show},
    status,
    task::{Task, TaskState},
};
use serde_json::json;
use tokio::{sync::watch, time::sleep};

use self::peer::Peer;

/// Its run, and so its claims, outlast two and a half of these without the adapter.
const HEARTBEAT: Duration = Duration::from_secs(60);
const CLAIM_TTL_MS: u64 = 150_000;
const TASKS_AT_ONCE: usize = 8;
const LONG: Duration = Duration::from_secs(3_600);
/// For one that is quarantined or disabled, which a wait does not outlast.
const HELD_BACK: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Worker {
    peer: Peer,
    own: Client,
    run: Run,
    /// Whether the last attempt ended because the remote agent could not be used.
    is_down: Arc<AtomicBool>,
}

/// Carries on the run of an earlier leader if that is still good, so that its claims are too.
async fn begin(remote: &RemoteAgent, own: &Client) -> Result<Run, Refusal> {
    let client = own.clone().acting_as(Some(remote.name.clone())).with_timeout(HEARTBEAT);
    match own.call(&status::Show { agent_id: remote.name.to_string() }).await {
        Ok(shown) if shown.agent.monitored && shown.agent.is_present() && !client.claimed_tasks().await?.is_empty() => {
            return Ok(Run::resume(client, shown.agent.run));
        }
        Err(refusal) if refusal.code != Code::UnknownAgent => return Err(refusal),
        _ => {}
    }
    let (run, RemoteAgent { title, version, skills, .. }) = (Run::new(client), remote);
    let fields = json!({
        "heartbeatIntervalSec": HEARTBEAT.as_secs(), "name": title, "version": version, "capabilities": skills,
        "protocols": ["a2a"],
    });
    let register = AspEvent { event_id: run.id().to_string(), ..run.next_event(EventType::Register, fields) };
    run.client.call(&register).await.map(|_| run.clone())
}

/// Ends if its run does, and is then started again.
pub async fn work(remote: RemoteAgent, own: Client, http: OutgoingClient) {
    if let Ok(run) = begin(&remote, &own).await {
        let worker = Worker { peer: Peer::new(remote, http), own, run, is_down: Arc::default() };
        let (busy, shown) = watch::channel(false);
        tokio::select! {
            _ = worker.take_tasks(busy) => {}
            _ = worker.heartbeat(shown) => {}
        }
    }
    sleep(HELD_BACK).await;
}

impl Worker {
    async fn heartbeat(&self, mut busy: watch::Receiver<bool>) -> Result<(), Refusal> {
        loop {
            let lifecycle = if *busy.borrow_and_update() { "busy" } else { "idle" };
            let health = if self.is_down.load(Relaxed) { "dependency-down" } else { "healthy" };
            self.run.heartbeat(json!({ "lifecycle": lifecycle, "health": health })).await?;
            _ = tokio::time::timeout(HEARTBEAT / 2, busy.changed()).await;
            sleep(JOB_RETRY_DELAY).await;
        }
    }

    async fn take_tasks(&self, busy: watch::Sender<bool>) -> Result<(), Refusal> {
        let (client, mut attempts) = (&self.run.client, KeyedJobs::default());
        let start = |task: Task, attempts: &mut KeyedJobs<_>| {
            attempts.start_if_absent(task.fence, attempt::run(task, self.clone()))
        };
        for card in client.claimed_tasks().await? {
            start(client.call(&Show { id: card.id }).await?.task, &mut attempts);
        }
        let claim = Claim { only_delegated: true, ttl_ms: Some(CLAIM_TTL_MS), ..Claim::default() };
        loop {
            // A claim that is dropped half way may be granted all the same, so it is kept while attempts end.
            let mut claiming = std::pin::pin!(client.wait(&claim, LONG));
            let claimed = loop {
                busy.send_replace(attempts.count() > 0);
                tokio::select! {
                    claimed = &mut claiming, if attempts.count() < TASKS_AT_ONCE => break claimed,
                    () = attempts.join_next() => {}
                }
            };
            match claimed {
                Ok(claimed) => start(claimed.task, &mut attempts),
                Err(refusal) if refusal.code == Code::StaleFence => return Err(refusal),
                Err(_) => sleep(HELD_BACK).await,
            }
        }
    }
}

/// Ends the errand of a task that is no longer its remote's to do, and cancels the work there.
pub async fn recall_if_over(
    id: TaskId,
    remotes: &[RemoteAgent],
    own: &Client,
    http: OutgoingClient,
) -> Result<(), Refusal> {
    let Some(errand) = own.call(&ShowOutboundTask { task_id: id.clone() }).await?.task else { return Ok(()) };
    let task = own.call(&Show { id: id.clone() }).await?.task;
    if task.state.is_open() && task.holder.iter().chain(&task.to).all(|name| *name == errand.remote) {
        return Ok(());
    }
    let remote = remotes.iter().find(|remote| remote.name == errand.remote && task.state != TaskState::Done);
    if let Some((remote, theirs)) = remote.zip(errand.remote_task_id.as_ref()) {
        Peer::new(remote.clone(), http).cancel(theirs).await;
    }
    own.call(&UpdateOutboundTask { task_id: id, from: Some(errand), to: None }).await.map(drop)
}
