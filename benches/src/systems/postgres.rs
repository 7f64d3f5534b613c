//! A task queue in PostgreSQL, with a partial index, `SKIP LOCKED`, and one prepared statement for each step.
//!
//! Unlike crewbus, it keeps no history.

use std::{os::unix::process::CommandExt, path::Path, process::Command, sync::Arc};

use anyhow::{Result, ensure};
use crewbus_bench::{
    measure::{Caller, Contender},
    process::{ProcessTree, Server, free_port, run_to_end, wait_for},
};
use nix::unistd::{Uid, User};
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, Statement};

use super::{TASK_TITLE, VERDICT_EVIDENCE};

pub const PROGRAM: &str = "postgres";

/// The table is vacuumed early, which keeps the head of the index clear of claimed rows.
const SCHEMA_SQL: &str = "
    CREATE SEQUENCE fences;
    CREATE TABLE tasks (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, title text NOT NULL, priority smallint NOT NULL DEFAULT 1,
        state text NOT NULL DEFAULT 'ready', delegator text NOT NULL, holder text, fence bigint, evidence text,
        created_at timestamptz NOT NULL DEFAULT now()
    ) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
    CREATE INDEX ON tasks (priority DESC, id) WHERE state = 'ready'";
const ADD_SQL: &str = "INSERT INTO tasks (title, delegator) VALUES ($1, $2) RETURNING id";
const CLAIM_SQL: &str = "
    UPDATE tasks SET state = 'claimed', holder = $1, fence = nextval('fences') WHERE id = (
        SELECT id FROM tasks WHERE state = 'ready' ORDER BY priority DESC, id LIMIT 1 FOR UPDATE SKIP LOCKED
    ) RETURNING id, fence, title";
const SUBMIT_SQL: &str = "UPDATE tasks SET state = 'verifying' WHERE id = $1 AND fence = $2 AND state = 'claimed'";
const VERIFY_SQL: &str = "
    UPDATE tasks SET state = 'done', evidence = $3
    WHERE id = $1 AND fence = $2 AND state = 'verifying' AND holder <> 'judge'";
/// `fsync` and `synchronous_commit` are on by default. Sequential scans are off, since the planner would otherwise
/// choose them while the table is still new and looks small.
const SERVER_SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "shared_buffers=1GB",
    "max_wal_size=8GB",
    "autovacuum_naptime=1s",
    "enable_seqscan=off",
];

/// A running PostgreSQL server.
pub struct Postgres {
    servers: [Server; 1],
    port: u16,
    _data: TempDir,
}

/// A command for one of PostgreSQL's programs on this data directory, to be run as `user` if one is given.
fn command_on(program: &str, data: &Path, user: Option<&User>) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = user {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.current_dir(data).arg("-D").arg(data);
    command
}

impl Postgres {
    pub async fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let port = free_port();
        // PostgreSQL refuses to run as root.
        let user = if Uid::effective().is_root() { User::from_name("nobody")? } else { None };
        std::os::unix::fs::chown(data.path(), user.as_ref().map(|user| user.uid.as_raw()), None)?;

        let mut initdb = command_on("initdb", data.path(), user.as_ref());
        run_to_end(initdb.args(["--username", "bench", "--auth", "trust", "--locale", "C"]))?;

        let mut server = command_on(PROGRAM, data.path(), user.as_ref());
        server.args(["-p", &port.to_string()]);
        for setting in SERVER_SETTINGS {
            server.args(["-c", setting]);
        }
        let postgres = Self { servers: [Server::start_quietly(&mut server)?], port, _data: data };

        let client = wait_for("PostgreSQL", async || postgres.connect().await).await?;
        client.batch_execute(SCHEMA_SQL).await?;
        Ok(postgres)
    }

    async fn connect(&self) -> Result<Client> {
        let address = format!("host=127.0.0.1 port={} user=bench dbname=postgres", self.port);
        let (client, connection) = tokio_postgres::connect(&address, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    pub async fn task_contender(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut sessions = Vec::new();
        for _ in 0..connections {
            let client = self.connect().await?;
            sessions.push(Arc::new(Session::prepare(client).await?));
        }

        let mut task_callers = Vec::new();
        for index in 0..callers {
            let session = sessions[index % connections].clone();
            task_callers.push(TaskCaller { agent: format!("agent-{index}"), session });
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), task_callers))
    }
}

/// A connection with its prepared statements.
struct Session {
    client: Client,
    add: Statement,
    claim: Statement,
    submit: Statement,
    verify: Statement,
}

impl Session {
    async fn prepare(client: Client) -> Result<Self> {
        let add = client.prepare(ADD_SQL).await?;
        let claim = client.prepare(CLAIM_SQL).await?;
        let submit = client.prepare(SUBMIT_SQL).await?;
        let verify = client.prepare(VERIFY_SQL).await?;
        Ok(Self { client, add, claim, submit, verify })
    }
}

/// One operation is a task's whole life: add, claim, submit and verify.
struct TaskCaller {
    agent: String,
    session: Arc<Session>,
}

impl Caller for TaskCaller {
    async fn run_once(&mut self) -> Result<()> {
        let Session { client, add, claim, submit, verify } = &*self.session;
        client.query_one(add, &[&TASK_TITLE, &self.agent]).await?;

        // A claim can find nothing: it misses rows added after it began, and others may have locked the rest.
        let task = loop {
            if let Some(task) = client.query_opt(claim, &[&self.agent]).await? {
                break task;
            }
        };
        let id: i64 = task.get(0);
        let fence: i64 = task.get(1);

        let submitted_rows = client.execute(submit, &[&id, &fence]).await?;
        let verified_rows = client.execute(verify, &[&id, &fence, &VERDICT_EVIDENCE]).await?;
        ensure!(submitted_rows == 1 && verified_rows == 1, "task {id} is not done");
        Ok(())
    }
}
