//! The clients that use the cluster during the faults, each on a connection of its own.
//!
//! Six contenders compete for two leases and two tasks. One writer keeps adding tasks.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use crewbus_nats::Client;
use crewbus_protocol::{Code, Fence, ServiceName, TaskId, access, delegation, lease, registry, token::Token};
use fastrand::Rng;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    cluster::Cluster,
    contender::{Contender, Recorder},
    lock::Lock,
    wait::{TIMEOUT, until, until_some},
};

const CONTENDERS: usize = 6;
const WRITE_INTERVAL: Duration = Duration::from_millis(200);
/// The title of the tasks that serve as locks, which tells them from the writer's tasks.
const LOCK_TASK_TITLE: &str = "lock";
/// The contenders have made progress once they have recorded more new operations than this.
const OPERATIONS_FOR_PROGRESS: usize = 10;

pub struct Clients {
    chief: Client,
    recorder: Arc<Recorder>,
    /// The title of each task that the writer has added, once the bus has acknowledged it.
    acknowledged_titles: Arc<Mutex<Vec<String>>>,
    should_stop: Arc<AtomicBool>,
    running: JoinSet<()>,
}

impl Clients {
    pub async fn start(cluster: &Cluster, rng: &mut Rng) -> Self {
        let chief = connect(cluster, &cluster.chief_token()).await;
        let locks = create_locks(&chief).await;
        let recorder = Arc::new(Recorder::start());
        let should_stop = Arc::new(AtomicBool::new(false));
        let mut running = JoinSet::new();

        for number in 0..CONTENDERS {
            let token = add_agent(&chief, &format!("agent-{number}")).await;
            let client = connect(cluster, &token).await;
            let contender = Contender { client, chief: chief.clone(), recorder: recorder.clone(), rng: rng.fork() };
            running.spawn(contender.run(locks.clone(), should_stop.clone()));
        }

        let writer = connect(cluster, &cluster.chief_token()).await;
        let acknowledged_titles = Arc::new(Mutex::new(Vec::new()));
        running.spawn(keep_adding_tasks(writer, acknowledged_titles.clone(), should_stop.clone()));

        Self { chief, recorder, acknowledged_titles, should_stop, running }
    }

    /// Returns once `service` has answered a request that needs a write.
    pub async fn wait_for_answer(&self, service: ServiceName) {
        // No grant has this fence, so a renewal with it changes nothing.
        let fence = Fence(0);
        let refusal = match service {
            ServiceName::Lease => {
                let renew = lease::Renew { resources: vec!["port:0".parse().unwrap()], fence, ttl_ms: None };
                self.chief.call(&renew).await.err()
            }
            ServiceName::Delegation => {
                let renew = delegation::Renew { id: TaskId::numbered(1), fence };
                self.chief.call(&renew).await.err()
            }
            ServiceName::Access => self.chief.call(&access::List::default()).await.err(),
            other => panic!("the suite has no request for {other:?}"),
        };

        if let Some(refusal) = refusal {
            assert!(refusal.code == Code::StaleFence, "{refusal:?}");
        }
    }

    /// Waits until both the contenders and the writer have got further.
    pub async fn wait_for_progress(&self) {
        let operations_before = self.recorder.operation_count();
        let writes_before = self.write_count();
        until("the clients make progress", async || {
            self.recorder.operation_count() > operations_before + OPERATIONS_FOR_PROGRESS
                && self.write_count() > writes_before
        })
        .await;
    }

    /// Stops the clients. Checks that each lock's history is linearizable, and that each write is stored exactly once.
    pub async fn stop_and_check(self) {
        self.should_stop.store(true, Ordering::Relaxed);
        // If a client has panicked, so does this.
        self.running.join_all().await;

        self.recorder.assert_linearizable();

        let tasks = self.chief.list_all(|cursor| delegation::List { state: None, cursor }).await.unwrap();
        let mut stored: Vec<_> =
            tasks.into_iter().map(|task| task.title).filter(|title| title != LOCK_TASK_TITLE).collect();
        stored.sort();
        let mut acknowledged = self.acknowledged_titles.lock().unwrap().clone();
        acknowledged.sort();
        assert!(stored == acknowledged, "an acknowledged write was lost, or a retry applied twice");

        let operations = self.recorder.operation_count();
        println!("{operations} operations are linearizable, and {} writes are each stored once", acknowledged.len());
    }

    fn write_count(&self) -> usize {
        self.acknowledged_titles.lock().unwrap().len()
    }
}

async fn connect(cluster: &Cluster, token: &Token) -> Client {
    let endpoint = cluster.endpoint();
    let client = until_some("a client is let in", async || Client::connect(&endpoint, token).await.ok()).await;
    client.with_timeout(TIMEOUT)
}

/// Two leases, a task without files, and a task with files.
async fn create_locks(chief: &Client) -> Vec<Lock> {
    let mut locks = vec![Lock::Lease("port:1".parse().unwrap()), Lock::Lease("port:2".parse().unwrap())];
    for files in [Vec::new(), vec!["db:schema".parse().unwrap()]] {
        let has_files = !files.is_empty();
        let add = delegation::Add { title: LOCK_TASK_TITLE.to_owned(), files, ..Default::default() };
        let id = chief.call(&add).await.unwrap().task.id;
        locks.push(Lock::Task { id, has_files });
    }
    locks
}

/// Registers an agent, and returns its token.
async fn add_agent(chief: &Client, name: &str) -> Token {
    let token = Token::generate(Default::default(), name.parse().unwrap());
    chief.call(&registry::Add { name: token.name.clone(), capabilities: Vec::new() }).await.unwrap();

    let issue =
        access::Issue { name: token.name.clone(), token_hash: token.hash(), roles: Vec::new(), agent_ids: Vec::new() };
    chief.call(&issue).await.unwrap();
    token
}

async fn keep_adding_tasks(writer: Client, acknowledged_titles: Arc<Mutex<Vec<String>>>, should_stop: Arc<AtomicBool>) {
    let mut number = 0;
    while !should_stop.load(Ordering::Relaxed) {
        let title = format!("write {number}");
        writer.call(&delegation::Add { title: title.clone(), ..Default::default() }).await.unwrap();
        acknowledged_titles.lock().unwrap().push(title);

        number += 1;
        sleep(WRITE_INTERVAL).await;
    }
}
