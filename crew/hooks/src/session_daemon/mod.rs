//! The *session daemon*, `crewbus attend`: the process that runs beside one session of a harness.
//!
//! It keeps the session on the bus (`bus_link.rs`), responds to its hooks (`events.rs`), and leases the files that it
//! edits (`edits/`). When the session or the harness ends, it releases what the session held, and exits.

mod agent_name;
mod bus_link;
mod edits;
mod events;
mod info_file;
mod listener;
mod model_context;
mod patch;
mod worktrees;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use crewbus_exec::Interrupts;
use crewbus_harness::hook::{HookEvent, HookEventKind};
use crewbus_local::files::acquire_lock;
use futures_util::future::LocalBoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};

use self::{bus_link::BusLink, events::EventHandler, info_file::InfoFile, listener::Listener};
use crate::{
    discovery::{DaemonRequest, SessionInfo, encode_message, inherited_identity},
    process::Process,
};

/// The TTL of a session's leases and claims. The daemon renews them.
pub const SESSION_TTL: Duration = Duration::from_secs(20);
/// How often the daemon checks that the harness is still running, and does its periodic work.
const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// How long the daemon waits for its first client, or for the session that follows one which was cleared.
const NEXT_SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// This is short because a client sends each message at once.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct DaemonOptions {
    /// The name of the daemon's files. The process that starts the daemon chooses it, and waits for those files.
    pub key: String,
    pub harness_pid: u32,
    /// The start of the session's name, such as `claude` in `claude-1`.
    pub name_prefix: String,
}

/// Runs the daemon until its session ends. It blocks at times, so the runtime needs a worker thread for the heartbeats.
pub fn run(options: DaemonOptions) -> LocalBoxFuture<'static, Result<()>> {
    Box::pin(run_daemon(options))
}

async fn run_daemon(options: DaemonOptions) -> Result<()> {
    let DaemonOptions { key, harness_pid, name_prefix } = options;
    nix::unistd::setsid()?;
    let _alive_lock = acquire_lock(&SessionInfo::lock_path(&key)?)?;
    let mut interrupts = Interrupts::listen()?;
    let harness = Process::find(harness_pid).context("the harness has exited")?.harness();
    let mut listener = Listener::bind().await?;

    let info_file = Arc::new(InfoFile::create(SessionInfo {
        key: key.clone(),
        address: Some(listener.address.clone()),
        harness_pid,
        harness,
        inherited_identity: inherited_identity(),
        ..SessionInfo::default()
    }));
    let bus = BusLink::start(name_prefix, info_file.clone());
    let mut daemon = Daemon {
        events: EventHandler::new(bus, info_file.clone()),
        info_file,
        mcp_servers: JoinSet::new(),
        stay_until: Instant::now() + NEXT_SESSION_TIMEOUT,
    };
    daemon.serve(&mut listener, &mut interrupts).await;

    // The address is withdrawn first, because anyone may listen on the port once it is free.
    daemon.info_file.update(|info| info.address = None);
    drop(listener);
    daemon.events.end_session().await;
    SessionInfo::remove(&key);
    Ok(())
}

struct Daemon {
    info_file: Arc<InfoFile>,
    events: EventHandler,
    /// One task for each connected MCP server, which ends when that server does.
    mcp_servers: JoinSet<()>,
    /// The daemon stays until this time even if it has neither a session nor an MCP server.
    stay_until: Instant,
}

impl Daemon {
    /// Serves one client at a time, until the daemon is no longer needed or is interrupted.
    async fn serve(&mut self, listener: &mut Listener, interrupts: &mut Interrupts) {
        let mut ticks = interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while self.is_needed() {
            tokio::select! {
                stream = listener.accept() => {
                    if let Err(error) = self.serve_client(ClientConnection(BufReader::new(stream))).await {
                        tracing::warn!("cannot answer a hook or an MCP server: {error:#}");
                    }
                }
                Some(_) = self.mcp_servers.join_next() => self.info_file.update(|info| info.mcp_servers -= 1),
                _ = ticks.tick() => self.events.tick().await,
                _ = interrupts.next() => break,
            }
        }
    }

    fn is_needed(&self) -> bool {
        let info = self.info_file.current();
        let is_harness_running = Process::find(info.harness_pid).is_some();
        is_harness_running && (info.session_id.is_some() || info.mcp_servers > 0 || Instant::now() < self.stay_until)
    }

    async fn serve_client(&mut self, mut client: ClientConnection) -> Result<()> {
        match client.receive().await? {
            DaemonRequest::Hook(event) => self.serve_hook(event, client).await,
            DaemonRequest::Mcp => self.add_mcp_server(client).await,
        }
    }

    async fn add_mcp_server(&mut self, mut client: ClientConnection) -> Result<()> {
        client.accept_request().await?;
        self.mcp_servers.spawn(client.wait_until_closed());
        self.info_file.update(|info| info.mcp_servers += 1);
        self.stay_until = Instant::now();
        Ok(())
    }

    async fn serve_hook(&mut self, event: HookEvent, mut client: ClientConnection) -> Result<()> {
        if let HookEventKind::SessionEnd { has_next_session } = event.kind {
            let wait = if has_next_session { NEXT_SESSION_TIMEOUT } else { Duration::ZERO };
            self.stay_until = Instant::now() + wait;
            self.info_file.update(|info| info.session_id = None);
        } else {
            self.info_file.update(|info| info.session_id = Some(event.session.clone()));
        }
        client.accept_request().await?;

        let reply = self.events.respond(&event).await;
        client.send(&reply.response).await?;
        if let Some(mail) = &reply.mail {
            // The hook confirms that it has printed the response. If it does not, the mail stays unread.
            client.receive::<()>().await?;
            self.events.mark_read(mail).await;
        }

        drop(client);
        self.events.after_response(&event).await;
        Ok(())
    }
}

/// The daemon's side of a connection. `discovery/connection.rs` describes the messages.
struct ClientConnection(BufReader<TcpStream>);

impl ClientConnection {
    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.write_all(encode_message(message)?.as_bytes()).await?)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        timeout(CLIENT_TIMEOUT, self.0.read_line(&mut line)).await??;
        Ok(serde_json::from_str(&line)?)
    }

    async fn accept_request(&mut self) -> Result<()> {
        self.send(&()).await
    }

    async fn wait_until_closed(mut self) {
        // The client sends nothing more. So the read ends, with an error or without, only when the client has gone.
        _ = self.0.fill_buf().await;
    }
}
