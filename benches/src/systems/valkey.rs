//! Valkey with `appendfsync always`: `SET NX PX` to lock, and `DELIFEQ` to unlock. It gives no fence and no history.

use std::process::Command;

use anyhow::{Result, ensure};
use redis::{aio::MultiplexedConnection, cmd};
use tempfile::TempDir;

use super::{TTL_MS, file};
use crate::{
    load::{Contender, Work},
    server::{Processes, Server, free_port, until},
};

pub const VALKEY: &str = "valkey-server";

pub struct Valkey {
    servers: [Server; 1],
    client: redis::Client,
    _data: TempDir,
}

impl Valkey {
    pub fn start() -> Result<Self> {
        let (data, port) = (tempfile::tempdir()?, free_port().to_string());
        let server = Server::quiet(
            Command::new(VALKEY)
                .args(["--bind", "127.0.0.1", "--port", &port, "--save", ""])
                .args(["--appendonly", "yes", "--appendfsync", "always", "--dir"])
                .arg(data.path()),
        )?;
        Ok(Self { servers: [server], client: redis::Client::open(format!("redis://127.0.0.1:{port}"))?, _data: data })
    }

    pub async fn leases(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut links = Vec::new();
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        for _ in 0..connections {
            let connect = async || Ok(self.client.get_multiplexed_async_connection_with_config(&config).await?);
            links.push(until("Valkey", connect).await?);
        }
        let lockers = (0..callers).zip(links.iter().cycle()).map(|(n, link)| Locker {
            link: link.clone(),
            key: format!("{connections}/{}", file(n)),
            holder: format!("agent-{n}"),
            is_held: false,
        });
        Ok(Contender::new(name, Processes::of(&self.servers), lockers.collect()))
    }
}

struct Locker {
    link: MultiplexedConnection,
    key: String,
    holder: String,
    is_held: bool,
}

impl Work for Locker {
    async fn once(&mut self) -> Result<()> {
        let (key, holder, link) = (&self.key, &self.holder, &mut self.link);
        let is_done: bool = match self.is_held {
            false => cmd("SET").arg(key).arg(holder).arg("NX").arg("PX").arg(TTL_MS).query_async(link).await?,
            true => cmd("DELIFEQ").arg(key).arg(holder).query_async(link).await?,
        };
        self.is_held = !self.is_held;
        ensure!(is_done, "Valkey refused {key}");
        Ok(())
    }
}
