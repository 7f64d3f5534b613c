//! A PostgreSQL queue: a partial index, `SKIP LOCKED`, and one prepared statement for each step. It keeps no history.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, Statement};

use super::{EVIDENCE, TITLE};
use crate::{
    load::{Contender, Work},
    server::{Processes, Server, free_port, output, until},
};

pub const POSTGRES: &str = "postgres";

/// Vacuuming early keeps the head of the index clear of claimed rows.
const SCHEMA: &str = "
    CREATE SEQUENCE fences;
    CREATE TABLE tasks (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text NOT NULL, priority smallint NOT NULL DEFAULT 1,
        state text NOT NULL DEFAULT 'ready', delegator text NOT NULL, holder text, fence bigint, evidence text,
        created_at timestamptz NOT NULL DEFAULT now()
    ) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
    CREATE INDEX ON tasks (priority DESC, id) WHERE state = 'ready'";
const ADD: &str = "INSERT INTO tasks (title, delegator) VALUES ($1, $2) RETURNING id";
const CLAIM: &str = "
    UPDATE tasks SET state = 'claimed', holder = $1, fence = nextval('fences') WHERE id = (
        SELECT id FROM tasks WHERE state = 'ready' ORDER BY priority DESC, id LIMIT 1 FOR UPDATE SKIP LOCKED
    ) RETURNING id, fence, title";
const SUBMIT: &str = "UPDATE tasks SET state = 'verifying' WHERE id = $1 AND fence = $2 AND state = 'claimed'";
const VERIFY: &str = "
    UPDATE tasks SET state = 'done', evidence = $3
    WHERE id = $1 AND fence = $2 AND state = 'verifying' AND holder <> 'judge'";
/// `fsync` and `synchronous_commit` are on by default. The planner must not take a young table for a small one.
const SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "shared_buffers=1GB",
    "max_wal_size=8GB",
    "autovacuum_naptime=1s",
    "enable_seqscan=off",
];

pub struct Postgres {
    servers: [Server; 1],
    port: u16,
    _data: TempDir,
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        let (data, port) = (tempfile::tempdir()?, free_port());
        // It will not run as root.
        let user = Uid::effective().is_root().then(|| User::from_name("nobody")).transpose()?.flatten();
        let command = |program| {
            let mut command = Command::new(program);
            user.iter().for_each(|user| _ = command.uid(user.uid.as_raw()).gid(user.gid.as_raw()));
            command.current_dir(data.path()).arg("-D").arg(data.path());
            command
        };
        std::os::unix::fs::chown(data.path(), user.as_ref().map(|user| user.uid.as_raw()), None)?;
        output(command("initdb").args(["--username", "bench", "--auth", "trust", "--locale", "C"]))?;
        let settings = SETTINGS.iter().flat_map(|setting| ["-c", setting]);
        let server = Server::quiet(command(POSTGRES).args(["-p", &port.to_string()]).args(settings))?;
        let postgres = Self { servers: [server], port, _data: data };
        until("PostgreSQL", async || postgres.connect().await).await?.batch_execute(SCHEMA).await?;
        Ok(postgres)
    }

    async fn connect(&self) -> Result<Client> {
        let address = format!("host=127.0.0.1 port={} user=bench dbname=postgres", self.port);
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn tasks(&self, name: String, workers: usize, connections: usize) -> Result<Contender> {
        let mut links = Vec::new();
        for _ in 0..connections {
            let client = self.connect().await?;
            let prepared =
                futures_util::future::try_join_all([ADD, CLAIM, SUBMIT, VERIFY].map(|sql| client.prepare(sql)));
            let steps = prepared.await?.try_into().ok().context("four were prepared")?;
            links.push((std::sync::Arc::new(client), steps));
        }
        let worker = |(n, (client, steps))| Worker { name: format!("agent-{n}"), client, steps };
        let workers = (0..workers).zip(links.into_iter().cycle()).map(worker).collect();
        Ok(Contender::new(name, Processes::of(&self.servers), workers))
    }
}

struct Worker {
    name: String,
    client: std::sync::Arc<Client>,
    steps: [Statement; 4],
}

impl Work for Worker {
    async fn once(&mut self) -> Result<()> {
        let Self { name, client, steps: [add, claim, submit, verify] } = &*self;
        client.query_one(add, &[&TITLE, name]).await?;
        // A claim misses the rows that were added after it began, and others may have locked all the rest.
        let task = loop {
            if let Some(task) = client.query_opt(claim, &[name]).await? {
                break task;
            }
        };
        let (id, fence): (i64, i64) = (task.get(0), task.get(1));
        let changed =
            client.execute(submit, &[&id, &fence]).await? + client.execute(verify, &[&id, &fence, &EVIDENCE]).await?;
        ensure!(changed == 2, "task {id} is not done");
        Ok(())
    }
}
