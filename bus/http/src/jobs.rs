//! An adapter's rules do no I/O. Its jobs do, in the process that leads, and record each step through public verbs.
//! So a new leader's jobs carry on from the ledger, and an old one's can do no harm.

use std::{collections::BTreeMap, time::Duration};

use crewbus_nats::discovery::Meters;
use crewbus_protocol::{ServiceName, Workspace};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::sleep,
};

/// Before something that the bus could not do is tried again.
pub const PAUSE: Duration = Duration::from_millis(500);

/// Runs `work` whenever this process leads the service, and drops it when it no longer does.
pub async fn while_leading<Work: Future>(
    meters: &Meters,
    service: ServiceName,
    workspace: &Workspace,
    work: impl Fn() -> Work,
) -> ! {
    let until = async |leads: bool| {
        while meters.leads(service, workspace) != leads {
            sleep(PAUSE).await;
        }
    };
    loop {
        until(true).await;
        tokio::select! {
            _ = work() => sleep(PAUSE).await,
            () = until(false) => {}
        }
    }
}

/// At most one job for each key, so that a slow one delays no other. They end when this is dropped.
pub struct Jobs<Key> {
    running: BTreeMap<Key, AbortHandle>,
    tasks: JoinSet<()>,
}

impl<Key: Ord> Default for Jobs<Key> {
    fn default() -> Self {
        Self { running: BTreeMap::new(), tasks: JoinSet::new() }
    }
}

impl<Key: Ord> Jobs<Key> {
    /// Starts the job unless this key has one.
    pub fn ensure(&mut self, key: Key, job: impl Future<Output = ()> + Send + 'static) {
        self.running.entry(key).or_insert_with(|| self.tasks.spawn(job));
    }

    /// Stops the jobs of the other keys.
    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.running.extract_if(.., |key, _| !keep(key)).for_each(|(_, job)| job.abort());
    }

    pub fn has(&self, key: &Key) -> bool {
        self.running.contains_key(key)
    }

    pub fn count(&self) -> usize {
        self.running.len()
    }

    /// Waits until a job has ended, which with none is for ever. Its key may then have another.
    pub async fn next_ended(&mut self) {
        let Some(ended) = self.tasks.join_next_with_id().await else { return std::future::pending().await };
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        self.running.retain(|_, job| job.id() != id);
    }
}
