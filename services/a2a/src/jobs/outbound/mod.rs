//! Has remote agents do the tasks that the crew delegates to them.
//!
//! Each remote agent has a worker here. Like any other worker, it registers under the agent's name, sends heartbeats and
//! claims tasks. Each [`attempt`] then passes one task to the remote agent, and reports what comes of it.

mod attempt;
mod convert;
mod remote_client;

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use crewbus_http::{JOB_RETRY_DELAY, KeyedJobs, outgoing::OutgoingClient};
use crewbus_nats::{Client, Run};
use crewbus_protocol::{
    Code, Fence, Refusal, TaskId,
    a2a::{RemoteAgent, ShowOutboundTask, UpdateOutboundTask},
    asp::{AspEvent, EventType},
    delegation::{self, Claim},
    status,
    task::{Task, TaskState},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::remote_client::RemoteClient;
use crate::LONG_POLL_TIMEOUT;

/// A worker's run and its claims survive two and a half of these with no adapter running.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
const CLAIM_TTL_MS: u64 = 150_000;
/// How long a worker's request may go unanswered, as while the bus restarts.
const BUS_CALL_TIMEOUT: Duration = HEARTBEAT_INTERVAL;
/// For each remote agent. Further tasks stay unclaimed until an attempt ends.
const MAX_CONCURRENT_ATTEMPTS: usize = 8;
/// The pause after a refusal. An agent that is quarantined or disabled is refused at once, however long it asks to wait.
const REFUSED_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The worker of one remote agent. Each of its attempts has a clone.
#[derive(Clone)]
struct Worker {
    remote: RemoteClient,
    /// It speaks as `bus-a2a`.
    service_client: Client,
    /// Its client acts for the remote agent's name.
    run: Run,
    /// Whether the last attempt ended because the remote agent could not be used.
    is_remote_down: Arc<AtomicBool>,
}

/// Runs a remote agent's worker. It returns when the agent's run has ended, and is then started again.
pub async fn run_worker(agent: RemoteAgent, service_client: Client, http: OutgoingClient) {
    let name = agent.name.clone();
    if let Err(refusal) = work_for_one_run(agent, service_client, http).await {
        tracing::debug!("the worker of the remote agent {name} will start again: {refusal}");
    }
    sleep(REFUSED_RETRY_DELAY).await;
}

async fn work_for_one_run(agent: RemoteAgent, service_client: Client, http: OutgoingClient) -> Result<(), Refusal> {
    let run = resume_or_begin_run(&agent, &service_client).await?;
    let worker = Worker { remote: RemoteClient::new(agent, http), service_client, run, is_remote_down: Arc::default() };

    let (busy_sender, busy_receiver) = watch::channel(false);
    tokio::select! {
        result = worker.claim_tasks(busy_sender) => result,
        result = worker.send_heartbeats(busy_receiver) => result,
    }
}

/// An earlier leader's run is resumed if it is still alive and has claims, so that those are not lost.
async fn resume_or_begin_run(agent: &RemoteAgent, service_client: &Client) -> Result<Run, Refusal> {
    let client = service_client.clone().acting_as(Some(agent.name.clone())).with_timeout(BUS_CALL_TIMEOUT);
    match service_client.call(&status::Show { agent_id: agent.name.to_string() }).await {
        Ok(reply) => {
            let is_run_alive = reply.agent.monitored && reply.agent.is_present();
            if is_run_alive && !client.claimed_tasks().await?.is_empty() {
                return Ok(Run::resume(client, reply.agent.run));
            }
        }
        // The agent has never had a run.
        Err(refusal) if refusal.code == Code::UnknownAgent => {}
        Err(refusal) => return Err(refusal),
    }

    let run = Run::new(client);
    let fields = json!({
        "heartbeatIntervalSec": HEARTBEAT_INTERVAL.as_secs(),
        "name": agent.title,
        "version": agent.version,
        "capabilities": agent.skills,
        "protocols": ["a2a"],
    });
    let register = AspEvent { event_id: run.id().to_string(), ..run.next_event(EventType::Register, fields) };
    run.client.call(&register).await?;
    Ok(run)
}

impl Worker {
    async fn send_heartbeats(&self, mut is_busy: watch::Receiver<bool>) -> Result<(), Refusal> {
        loop {
            let lifecycle = if *is_busy.borrow_and_update() { "busy" } else { "idle" };
            let health = if self.is_remote_down.load(Ordering::Relaxed) { "dependency-down" } else { "healthy" };
            self.run.heartbeat(json!({ "lifecycle": lifecycle, "health": health })).await?;

            // The next heartbeat is due whether an attempt has started or ended, or the time is up.
            _ = timeout(HEARTBEAT_INTERVAL / 2, is_busy.changed()).await;
            // Changes that come close together share one heartbeat.
            sleep(JOB_RETRY_DELAY).await;
        }
    }

    /// Starts an attempt for each task that the run holds already, and then for each that it can claim.
    async fn claim_tasks(&self, is_busy: watch::Sender<bool>) -> Result<(), Refusal> {
        let client = &self.run.client;
        let mut attempts = KeyedJobs::default();
        for summary in client.claimed_tasks().await? {
            let task = client.call(&delegation::Show { id: summary.id }).await?.task;
            self.start_attempt(task, &mut attempts);
        }

        let claim = Claim { only_delegated: true, ttl_ms: Some(CLAIM_TTL_MS), ..Claim::default() };
        loop {
            // A claim that is dropped halfway may still be granted, so the same request stays open while attempts end.
            let mut pending_claim = pin!(client.wait(&claim, LONG_POLL_TIMEOUT));
            let reply = loop {
                is_busy.send_replace(attempts.count() > 0);
                tokio::select! {
                    reply = &mut pending_claim, if attempts.count() < MAX_CONCURRENT_ATTEMPTS => break reply,
                    () = attempts.join_next() => {}
                }
            };
            match reply {
                Ok(claimed) => self.start_attempt(claimed.task, &mut attempts),
                // The run has ended.
                Err(refusal) if refusal.code == Code::StaleFence => return Err(refusal),
                // The wait has timed out, the bus is down, or the agent may not work for now.
                Err(_) => sleep(REFUSED_RETRY_DELAY).await,
            }
        }
    }

    fn start_attempt(&self, task: Task, attempts: &mut KeyedJobs<Fence>) {
        // A task has no fence if its claim has ended since it was listed.
        if let Some(fence) = task.fence {
            attempts.start_if_absent(fence, attempt::run(task, fence, self.clone()));
        }
    }
}

/// Ends an outbound task if the crew's task has finished, or has gone to another agent. Unless the task is done, the
/// remote agent is first asked to cancel its work.
pub async fn end_if_withdrawn(
    id: &TaskId,
    remotes: &[RemoteAgent],
    service_client: &Client,
    http: OutgoingClient,
) -> Result<(), Refusal> {
    let Some(outbound) = service_client.call(&ShowOutboundTask { task_id: id.clone() }).await?.task else {
        return Ok(());
    };
    let task = service_client.call(&delegation::Show { id: id.clone() }).await?.task;
    let is_held_by_another = task.holder.as_ref().is_some_and(|holder| *holder != outbound.remote);
    let is_meant_for_another = task.to.as_ref().is_some_and(|to| *to != outbound.remote);
    if task.state.is_open() && !is_held_by_another && !is_meant_for_another {
        return Ok(());
    }

    if task.state != TaskState::Done
        && let Some(remote_task_id) = &outbound.remote_task_id
        && let Some(agent) = remotes.iter().find(|agent| agent.name == outbound.remote)
    {
        RemoteClient::new(agent.clone(), http).cancel_task(remote_task_id).await;
    }
    service_client.call(&UpdateOutboundTask { task_id: id.clone(), from: Some(outbound), to: None }).await?;
    Ok(())
}
