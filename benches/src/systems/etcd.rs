//! etcd, used as its own `concurrency.Mutex` uses it: a session's lease, a transaction to lock, and a delete to unlock.
//!
//! The messages below have only the few fields of its gRPC API that this needs. The client crate is not used because it
//! needs `protoc` to build.

use std::{path::Path, process::Command};

use anyhow::{Result, bail, ensure};
use crewbus_bench::{
    measure::{Caller, Contender},
    process::{ProcessTree, Server, free_port, wait_for},
};
use prost::Message;
use tempfile::TempDir;
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::{LEASE_TTL_MS, half_the_cores, leased_file};

pub const PROGRAM: &str = "etcd";
const DEFAULT_NAME: &str = "etcd";
const TUNED_NAME: &str = "tuned etcd";
/// The names that the two etcd clusters have in the report.
pub const NAMES: [&str; 2] = [DEFAULT_NAME, TUNED_NAME];
/// The value of `Compare.target` that compares the revision at which a key was created.
const COMPARE_CREATE_REVISION: i32 = 1;

#[derive(Clone, Message)]
struct Transaction {
    #[prost(message, optional, tag = 1)]
    compare: Option<Compare>,
    #[prost(message, optional, tag = 2)]
    success: Option<Operation>,
}

#[derive(Clone, Message)]
struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    #[prost(string, tag = 3)]
    key: String,
    #[prost(int64, optional, tag = 5)]
    create_revision: Option<i64>,
}

#[derive(Clone, Message)]
struct Operation {
    #[prost(message, optional, tag = 2)]
    put: Option<Put>,
}

#[derive(Clone, Message)]
struct Put {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
    #[prost(int64, tag = 3)]
    lease: i64,
}

/// The reply to three calls. Each has a header and then the one number that matters: `succeeded`, `deleted` or a
/// lease's id.
#[derive(Message)]
struct Reply {
    #[prost(int64, tag = 2)]
    result: i64,
}

#[derive(Message)]
struct Status {
    #[prost(message, optional, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader_id: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

async fn connect(url: &str) -> Result<Channel> {
    Ok(Channel::from_shared(url.to_owned())?.connect().await?)
}

/// Makes one gRPC call. A request that is just a number or a string is sent as the first field of a message.
async fn call<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<R> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await?;
    let response = grpc.unary(Request::new(request), method.parse()?, ProstCodec::default()).await?;
    Ok(response.into_inner())
}

/// One member of a cluster.
struct Node {
    name: String,
    peer_url: String,
    client_url: String,
}

impl Node {
    fn new(index: usize) -> Self {
        Self {
            name: format!("node{index}"),
            peer_url: format!("http://127.0.0.1:{}", free_port()),
            client_url: format!("http://127.0.0.1:{}", free_port()),
        }
    }

    fn start(&self, cluster: &[Node], data: &Path, threads: Option<usize>) -> Result<Server> {
        let members: Vec<_> = cluster.iter().map(|node| format!("{}={}", node.name, node.peer_url)).collect();
        let mut command = Command::new(PROGRAM);
        if let Some(threads) = threads {
            command.env("GOMAXPROCS", threads.to_string());
        }
        command.args(["--name", &self.name, "--initial-cluster", &members.join(","), "--log-level", "error"]);
        command.args(["--listen-peer-urls", &self.peer_url, "--initial-advertise-peer-urls", &self.peer_url]);
        command.args(["--listen-client-urls", &self.client_url, "--advertise-client-urls", &self.client_url]);
        command.arg("--data-dir").arg(data.join(&self.name));
        Server::start_quietly(&mut command)
    }
}

async fn find_leader_url(cluster: &[Node]) -> Result<String> {
    for node in cluster {
        let channel = connect(&node.client_url).await?;
        let Status { header, leader_id } = call(&channel, "/etcdserverpb.Maintenance/Status", ()).await?;
        if header.is_some_and(|header| header.member_id == leader_id) {
            return Ok(node.client_url.clone());
        }
    }
    bail!("there is no leader")
}

/// A running etcd cluster.
pub struct Etcd {
    pub name: &'static str,
    servers: Vec<Server>,
    /// Callers connect straight to the leader, so that etcd need not forward their requests.
    leader_url: String,
    _data: TempDir,
}

impl Etcd {
    /// Starts two clusters: one with etcd's defaults, and one that has as many threads as crewbus's broker.
    pub async fn start_default_and_tuned(nodes: usize) -> Result<Vec<Self>> {
        let default = Self::start(DEFAULT_NAME, nodes, None).await?;
        let tuned = Self::start(TUNED_NAME, nodes, Some(half_the_cores())).await?;
        Ok(vec![default, tuned])
    }

    async fn start(name: &'static str, nodes: usize, threads: Option<usize>) -> Result<Self> {
        let data = tempfile::tempdir()?;
        let cluster: Vec<_> = (0..nodes).map(Node::new).collect();
        let mut servers = Vec::new();
        for node in &cluster {
            servers.push(node.start(&cluster, data.path(), threads)?);
        }
        let leader_url = wait_for("etcd's election", async || find_leader_url(&cluster).await).await?;
        Ok(Self { name, servers, leader_url, _data: data })
    }

    pub async fn lease_contender(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut channels = Vec::new();
        for _ in 0..connections {
            channels.push(connect(&self.leader_url).await?);
        }

        let mut lock_callers = Vec::new();
        for index in 0..callers {
            let channel = channels[index % connections].clone();
            let session: Reply = call(&channel, "/etcdserverpb.Lease/LeaseGrant", LEASE_TTL_MS / 1_000).await?;
            let key = format!("{connections}/{}", leased_file(index));
            let key_is_absent = Compare { target: COMPARE_CREATE_REVISION, key: key.clone(), create_revision: Some(0) };
            let put = Put { key: key.clone(), value: format!("agent-{index}"), lease: session.result };
            let lock = Transaction { compare: Some(key_is_absent), success: Some(Operation { put: Some(put) }) };
            lock_callers.push(LockCaller { channel, key, lock, is_held: false });
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), lock_callers))
    }
}

/// Locks and unlocks one key in turn.
struct LockCaller {
    channel: Channel,
    key: String,
    lock: Transaction,
    is_held: bool,
}

impl Caller for LockCaller {
    async fn run_once(&mut self) -> Result<()> {
        let reply: Reply = if self.is_held {
            call(&self.channel, "/etcdserverpb.KV/DeleteRange", self.key.clone()).await?
        } else {
            call(&self.channel, "/etcdserverpb.KV/Txn", self.lock.clone()).await?
        };
        self.is_held = !self.is_held;
        ensure!(reply.result == 1, "etcd refused {}", self.key);
        Ok(())
    }
}
