//! Valkey with `appendfsync always`: `SET NX PX` to lock, and `DELIFEQ` to unlock.
//!
//! Unlike crewbus, it gives no fence and keeps no history.

use std::process::Command;

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::{Caller, Contender},
    process::{ProcessTree, Server, free_port, wait_for},
};
use redis::{aio::MultiplexedConnection, cmd};
use tempfile::TempDir;

use super::{LEASE_TTL_MS, leased_file};

pub const PROGRAM: &str = "valkey-server";

/// A running Valkey server.
pub struct Valkey {
    servers: [Server; 1],
    client: redis::Client,
    _data: TempDir,
}

impl Valkey {
    pub fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let port = free_port().to_string();
        let mut command = Command::new(PROGRAM);
        command.args(["--bind", "127.0.0.1", "--port", &port, "--save", ""]);
        command.args(["--appendonly", "yes", "--appendfsync", "always", "--dir"]).arg(data.path());

        let server = Server::start_quietly(&mut command)?;
        let client = redis::Client::open(format!("redis://127.0.0.1:{port}"))?;
        Ok(Self { servers: [server], client, _data: data })
    }

    async fn connect(&self) -> Result<MultiplexedConnection> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        Ok(self.client.get_multiplexed_async_connection_with_config(&config).await?)
    }

    pub async fn lease_contender(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut pool = Vec::new();
        for _ in 0..connections {
            pool.push(wait_for("Valkey", async || self.connect().await).await?);
        }

        let mut lock_callers = Vec::new();
        for index in 0..callers {
            lock_callers.push(LockCaller {
                connection: pool[index % connections].clone(),
                key: format!("{connections}/{}", leased_file(index)),
                holder: format!("agent-{index}"),
                is_held: false,
            });
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), lock_callers))
    }
}

/// Locks and unlocks one key in turn.
struct LockCaller {
    connection: MultiplexedConnection,
    key: String,
    holder: String,
    is_held: bool,
}

impl Caller for LockCaller {
    async fn run_once(&mut self) -> Result<()> {
        let Self { connection, key, holder, is_held } = self;
        let succeeded: bool = if *is_held {
            cmd("DELIFEQ").arg(&*key).arg(&*holder).query_async(connection).await?
        } else {
            cmd("SET").arg(&*key).arg(&*holder).arg("NX").arg("PX").arg(LEASE_TTL_MS).query_async(connection).await?
        };
        *is_held = !*is_held;
        ensure!(succeeded, "Valkey refused {key}");
        Ok(())
    }
}
