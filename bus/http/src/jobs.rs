//! Background jobs for adapters.
//!
//! An adapter's rules do no I/O. Its jobs do that, in the process that leads the service, and they record each step
//! through public verbs. So a new leader's jobs continue from the ledger, and an old leader's can do no harm.

use std::{collections::BTreeMap, time::Duration};

use crewbus_nats::discovery::MetricsRegistry;
use crewbus_protocol::{ServiceName, Workspace};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

/// How long a job waits before it retries something that the bus could not do.
pub const JOB_RETRY_DELAY: Duration = Duration::from_millis(500);
const LEADERSHIP_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Runs `work` whenever this process leads the service, and drops it when that ends. Work that returns is restarted.
pub async fn while_leading<Work: Future>(
    metrics: &MetricsRegistry,
    service: ServiceName,
    workspace: &Workspace,
    work: impl Fn() -> Work,
) -> ! {
    loop {
        while !metrics.is_leader(service, workspace) {
            sleep(LEADERSHIP_POLL_INTERVAL).await;
        }

        let leadership_lost = async {
            while metrics.is_leader(service, workspace) {
                sleep(LEADERSHIP_POLL_INTERVAL).await;
            }
        };
        tokio::select! {
            // Whatever made the work return, the remedy is to start it again.
            _ = work() => sleep(JOB_RETRY_DELAY).await,
            () = leadership_lost => {}
        }
    }
}

/// Runs at most one job for each key. Each is a task of its own, so a slow one delays no other.
///
/// Dropping this stops all the jobs.
pub struct KeyedJobs<Key> {
    running: BTreeMap<Key, AbortHandle>,
    tasks: JoinSet<()>,
}

impl<Key: Ord> Default for KeyedJobs<Key> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), tasks: JoinSet::new() }
    }
}

impl<Key: Ord> KeyedJobs<Key> {
    /// Starts the job, unless this key already has one.
    pub fn start_if_absent(&mut self, key: Key, job: impl Future<Output = ()> + Send + 'static) {
        self.running.entry(key).or_insert_with(|| self.tasks.spawn(job));
    }

    /// Stops the job of every key for which `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        for (_, job) in self.running.extract_if(.., |key, _| !keep(key)) {
            job.abort();
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.running.contains_key(key)
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    /// Waits until a job ends, and frees its key for another. If there are no jobs, it waits for ever.
    pub async fn join_next(&mut self) {
        let task_id = match self.tasks.join_next_with_id().await {
            Some(Ok((task_id, ()))) => task_id,
            // The job was stopped, or it panicked and the panic has been printed.
            Some(Err(error)) => error.id(),
            None => std::future::pending().await,
        };
        self.running.retain(|_, job| job.id() != task_id);
    }
}
