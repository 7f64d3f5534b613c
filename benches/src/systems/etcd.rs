//! etcd, used as its own `concurrency.Mutex` uses it: a session's lease, a transaction to lock, a delete to unlock.
//!
//! The messages are the few fields of its gRPC API that this needs. The client crate would need `protoc` to build.

use std::process::Command;

use anyhow::{Result, bail, ensure};
use prost::Message;
use tempfile::TempDir;
use tonic::{Request, client::Grpc, transport::Channel};
use tonic_prost::ProstCodec;

use super::{TTL_MS, file, half_the_cores};
use crate::{
    load::{Contender, Work},
    server::{Processes, Server, free_port, until},
};

pub const ETCD: &str = "etcd";
pub const NAMES: [&str; 2] = ["etcd", "tuned etcd"];
const TARGET_IS_CREATE: i32 = 1;

#[derive(Clone, Message)]
struct Txn {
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

/// Each reply has a header and then the one number that matters: `succeeded`, `deleted` or a lease's id.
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
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member: u64,
}

async fn call<R: Message + Default + 'static>(
    channel: &Channel,
    method: &'static str,
    request: impl Message + 'static,
) -> Result<R> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await?;
    Ok(grpc.unary(Request::new(request), method.parse()?, ProstCodec::default()).await?.into_inner())
}

pub struct Etcd {
    pub name: &'static str,
    servers: Vec<Server>,
    /// Callers go straight to it, which spares etcd the forwarding.
    leader: String,
    _data: TempDir,
}

impl Etcd {
    /// One as it is shipped, and one that is given as many threads as our broker.
    pub async fn both(nodes: usize) -> Result<Vec<Self>> {
        Ok(vec![Self::start(NAMES[0], nodes, None).await?, Self::start(NAMES[1], nodes, Some(half_the_cores())).await?])
    }

    async fn start(name: &'static str, nodes: usize, threads: Option<usize>) -> Result<Self> {
        let (data, url) = (tempfile::tempdir()?, || format!("http://127.0.0.1:{}", free_port()));
        let members: Vec<_> = (0..nodes).map(|n| (format!("node{n}"), url(), url())).collect();
        let cluster: Vec<_> = members.iter().map(|(name, peer, _)| format!("{name}={peer}")).collect();
        let start = |(name, peer, client): &(String, String, String)| {
            Server::quiet(
                Command::new(ETCD)
                    .envs(threads.map(|threads| ("GOMAXPROCS", threads.to_string())))
                    .args(["--name", name, "--initial-cluster", &cluster.join(","), "--log-level", "error"])
                    .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
                    .args(["--listen-client-urls", client, "--advertise-client-urls", client, "--data-dir"])
                    .arg(data.path().join(name)),
            )
        };
        let servers = members.iter().map(start).collect::<Result<_>>()?;
        let leader = until("etcd's election", async || {
            for (.., client) in &members {
                let channel = Channel::from_shared(client.clone())?.connect().await?;
                let Status { header, leader } = call(&channel, "/etcdserverpb.Maintenance/Status", ()).await?;
                if header.is_some_and(|header| header.member == leader) {
                    return Ok(client.clone());
                }
            }
            bail!("there is no leader")
        });
        Ok(Self { name, leader: leader.await?, servers, _data: data })
    }

    pub async fn leases(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let (mut channels, mut lockers) = (Vec::new(), Vec::new());
        for _ in 0..connections {
            channels.push(Channel::from_shared(self.leader.clone())?.connect().await?);
        }
        for (n, channel) in (0..callers).zip(channels.iter().cycle()) {
            // A number or a string alone is sent as the first field of a message.
            let session: Reply = call(channel, "/etcdserverpb.Lease/LeaseGrant", TTL_MS / 1_000).await?;
            let key = format!("{connections}/{}", file(n));
            let compare = Compare { target: TARGET_IS_CREATE, key: key.clone(), create_revision: Some(0) };
            let put = Put { key: key.clone(), value: format!("agent-{n}"), lease: session.result };
            let lock = Txn { compare: Some(compare), success: Some(Operation { put: Some(put) }) };
            lockers.push(Locker { channel: channel.clone(), key, lock, is_held: false });
        }
        Ok(Contender::new(name, Processes::of(&self.servers), lockers))
    }
}

struct Locker {
    channel: Channel,
    key: String,
    lock: Txn,
    is_held: bool,
}

impl Work for Locker {
    async fn once(&mut self) -> Result<()> {
        let reply: Reply = match self.is_held {
            false => call(&self.channel, "/etcdserverpb.KV/Txn", self.lock.clone()).await?,
            true => call(&self.channel, "/etcdserverpb.KV/DeleteRange", self.key.clone()).await?,
        };
        self.is_held = !self.is_held;
        ensure!(reply.result == 1, "etcd refused {}", self.key);
        Ok(())
    }
}
