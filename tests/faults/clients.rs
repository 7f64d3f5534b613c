//! Concurrent clients, each on a connection of its own, that record what they see.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Refusal, Resource, ServiceName, TaskId, access, delegation, lease, registry, token::Token,
};
use fastrand::Rng;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    cluster::{Cluster, PATIENCE, SERVERS, until},
    history::{History, Step, check_the_checker, is_linearizable, operation},
};

pub const TTL: Duration = Duration::from_secs(2);
const CONTENDERS: usize = 6;

/// Something that one client holds at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Prize {
    Lease(Resource),
    /// A task with files is reserved before it is claimed, so a refusal does not prove that it has a holder.
    Task {
        id: TaskId,
        has_files: bool,
    },
}

struct Shared {
    began: Instant,
    stop: AtomicBool,
    grants: AtomicU64,
    histories: Mutex<BTreeMap<Prize, History>>,
    /// The titles of the tasks whose adding was acknowledged.
    added: Mutex<Vec<String>>,
    chief: Client,
}

pub struct Clients {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
}

async fn connect(cluster: &Cluster, token: &Token) -> Client {
    let mut client = None;
    until("a client is let in", async || {
        (client = Client::connect(&cluster.endpoint(), token).await.ok(), client.is_some()).1
    })
    .await;
    client.unwrap().with_timeout(PATIENCE)
}

impl Prize {
    async fn take(&self, client: &Client) -> Result<Fence, Refusal> {
        let ttl_ms = Some(TTL.as_millis() as u64);
        match self.clone() {
            Self::Lease(resource) => {
                Ok(client.call(&lease::Acquire { resources: vec![resource], ttl_ms, shared: false }).await?.lease.fence)
            }
            Self::Task { id, .. } => Ok(client
                .call(&delegation::Claim { id: Some(id), ttl_ms, ..delegation::Claim::default() })
                .await?
                .task
                .fence
                .unwrap()),
        }
    }

    async fn renew_or_release(&self, client: &Client, fence: Fence, release: bool) -> Result<(), Refusal> {
        match (self.clone(), release) {
            (Self::Lease(resource), false) => {
                client.call(&lease::Renew { resources: vec![resource], fence, ttl_ms: None }).await.map(drop)
            }
            (Self::Lease(resource), true) => {
                client.call(&lease::Release { resources: vec![resource], fence }).await.map(drop)
            }
            (Self::Task { id, .. }, false) => client.call(&delegation::Renew { id, fence }).await.map(drop),
            (Self::Task { id, .. }, true) => {
                client.call(&delegation::Release { id, fence, reason: None, commit: None }).await.map(drop)
            }
        }
    }
}

impl Shared {
    fn note(&self, prize: &Prize, step: Step, began: Duration, has_returned: bool) {
        let operation = operation(step, began, has_returned.then(|| self.began.elapsed()));
        self.histories.lock().unwrap().entry(prize.clone()).or_default().push(operation);
    }

    /// Takes a prize, renews it a few times, and usually gives it back. No outcome may be unknown: clients see only delays.
    async fn contend(&self, client: &Client, prize: &Prize, rng: &mut Rng) {
        let (asked, grant) = (self.began.elapsed(), self.grants.fetch_add(1, Relaxed));
        let fence = match (prize.take(client).await, prize) {
            (Ok(fence), _) => Some(fence),
            (Err(refusal), _) if refusal.code == Code::StaleFence => None,
            (Err(refusal), Prize::Task { id, .. }) if refusal.code == Code::TaskBlocked => {
                return drop(
                    self.chief
                        .call(&delegation::Reopen { id: id.clone(), answer: None, restart: false })
                        .await
                        .unwrap(),
                );
            }
            (Err(Refusal { code: Code::LeaseHeld | Code::TaskClaimed, .. }), Prize::Task { has_files: true, .. }) => {
                return;
            }
            (Err(Refusal { code: Code::LeaseHeld | Code::TaskClaimed, .. }), _) => {
                return self.note(prize, Step::Refused, asked, true);
            }
            (Err(refusal), _) => panic!("a client saw more than a delay: {refusal}"),
        };
        self.note(prize, Step::Granted { grant, fence: fence.map(|fence| fence.0) }, asked, true);
        let (mut sure_until, renewals, forgets) = (asked + TTL, rng.usize(..6), rng.u8(..30) == 0);
        for (fence, turn) in
            fence.into_iter().flat_map(|fence| (0..renewals + usize::from(!forgets)).map(move |turn| (fence, turn)))
        {
            sleep(Duration::from_millis(rng.u64(..80))).await;
            let (sent, release) = (self.began.elapsed(), turn == renewals);
            match prize.renew_or_release(client, fence, release).await {
                Ok(()) if release => return self.note(prize, Step::Ended(grant), sent, true),
                Ok(()) => sure_until = (self.note(prize, Step::Confirmed(grant), sent, true), sent + TTL).1,
                Err(refusal) if refusal.code == Code::StaleFence => self.note(prize, Step::Stale(grant), sent, true),
                Err(refusal) => panic!("a client saw more than a delay: {refusal}"),
            }
        }
        self.note(prize, Step::Ended(grant), sure_until, false);
    }

    fn operations(&self) -> usize {
        self.histories.lock().unwrap().values().map(Vec::len).sum()
    }
}

impl Clients {
    pub async fn start(cluster: &Cluster, rng: &mut Rng) -> Self {
        check_the_checker();
        let chief = connect(cluster, &cluster.chief()).await;
        let mut prizes: Vec<_> = ["port:1", "port:2"].map(|text| Prize::Lease(text.parse().unwrap())).into();
        for files in [Vec::new(), vec!["db:schema".parse().unwrap()]] {
            let (has_files, add) =
                (!files.is_empty(), delegation::Add { title: "prize".to_owned(), files, ..Default::default() });
            prizes.push(Prize::Task { id: chief.call(&add).await.unwrap().task.id, has_files });
        }
        let (stop, grants, histories, added) = Default::default();
        let (shared, mut tasks) = (
            Arc::new(Shared { began: Instant::now(), stop, grants, histories, added, chief: chief.clone() }),
            JoinSet::new(),
        );
        for n in 0..CONTENDERS {
            let token = Token::generate(Default::default(), format!("agent-{n}").parse().unwrap());
            chief.call(&registry::Add { name: token.name.clone(), capabilities: Vec::new() }).await.unwrap();
            chief
                .call(&access::Issue {
                    name: token.name.clone(),
                    token_hash: token.hash(),
                    roles: Vec::new(),
                    agent_ids: Vec::new(),
                })
                .await
                .unwrap();
            let (client, shared, prizes, mut rng) =
                (connect(cluster, &token).await, shared.clone(), prizes.clone(), rng.fork());
            tasks.spawn(async move {
                while !shared.stop.load(Relaxed) {
                    shared.contend(&client, &prizes[rng.usize(..prizes.len())], &mut rng).await;
                    sleep(Duration::from_millis(rng.u64(..150))).await;
                }
            });
        }
        let (writer, own) = (connect(cluster, &cluster.chief()).await, shared.clone());
        tasks.spawn(async move {
            for title in (0..).map(|n| format!("write {n}")).take_while(|_| !own.stop.load(Relaxed)) {
                writer.call(&delegation::Add { title: title.clone(), ..Default::default() }).await.unwrap();
                own.added.lock().unwrap().push(title);
                sleep(Duration::from_millis(200)).await;
            }
        });
        Self { shared, tasks }
    }

    /// Returns once the service has answered a request that needs a write.
    pub async fn confirm(&self, service: ServiceName) {
        let (chief, fence) = (&self.shared.chief, Fence(0));
        let refusal = match service {
            ServiceName::Lease => chief
                .call(&lease::Renew { resources: vec!["port:0".parse().unwrap()], fence, ttl_ms: None })
                .await
                .err(),
            ServiceName::Delegation => chief.call(&delegation::Renew { id: TaskId::numbered(1), fence }).await.err(),
            _ => chief.call(&access::List::default()).await.err(),
        };
        assert!(refusal.as_ref().is_none_or(|refusal| refusal.code == Code::StaleFence), "{refusal:?}");
    }

    pub async fn make_progress(&self) {
        let counts = || (self.shared.operations(), self.shared.added.lock().unwrap().len());
        let (operations, writes) = counts();
        until("the clients make progress", async || counts().0 > operations + 10 && counts().1 > writes).await;
    }

    pub async fn finish(self, cluster: &Cluster) {
        self.shared.stop.store(true, Relaxed);
        self.tasks.join_all().await;
        for (prize, history) in self.shared.histories.lock().unwrap().iter() {
            assert!(is_linearizable(history), "the history of {prize:?} is not linearizable");
        }
        let stored = self.shared.chief.list_all(|cursor| delegation::List { state: None, cursor }).await.unwrap();
        let (mut stored, mut added): (Vec<_>, _) = (
            stored.into_iter().map(|task| task.title).filter(|title| title != "prize").collect(),
            self.shared.added.lock().unwrap().clone(),
        );
        stored.sort();
        added.sort();
        assert!(stored == added, "an acknowledged write was lost, or a retry applied twice");
        assert!(
            cluster
                .command(SERVERS[0], "ledger", &["crewbus", "ledger", "verify"].map(str::to_owned))
                .status()
                .unwrap()
                .success()
        );
        println!(
            "{} operations are linearizable, and {} writes are each stored once",
            self.shared.operations(),
            added.len()
        );
    }
}
