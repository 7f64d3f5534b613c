//! The client's side of a connection to a session's daemon. It blocks, so that a hook needs no runtime.
//!
//! The client sends the daemon's secret. After that each message is one line of JSON:
//!
//! 1. The client sends a [`DaemonRequest`], and the daemon accepts it with `null`.
//! 2. An MCP server then just keeps the connection open. A hook gets a `HookResponse`.
//! 3. The hook sends `null` once it has printed the response.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    net::{Ipv4Addr, TcpStream},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::detached_crewbus_command;
use crewbus_harness::{Harness, hook::HookEvent};
use crewbus_local::files::acquire_lock;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use super::session_info::{SessionInfo, inherited_identity, sessions_directory};
use crate::process::Process;

/// The longest that a client waits for a daemon. It is shorter than the timeout that a harness gives our hooks.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(15);
const DAEMON_START_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A client locks this file while it picks or starts a daemon, so that one session does not get two.
const START_LOCK_FILE: &str = "turn";
/// The names of sessions start with this if their harness is not known.
const DEFAULT_NAME_PREFIX: &str = "agent";

/// The first message on a connection, which says what the client is.
#[derive(Serialize, Deserialize)]
pub enum DaemonRequest {
    Hook(HookEvent),
    Mcp,
}

impl DaemonRequest {
    /// Whether a daemon of the client's own harness process can take this request. If that process serves several
    /// sessions, each of them needs a daemon of its own.
    fn can_go_to(&self, daemon: &SessionInfo) -> bool {
        let is_one_agent =
            !daemon.inherited_identity.is_empty() || daemon.harness.is_some_and(Harness::has_one_session_at_a_time);
        match self {
            Self::Hook(event) => is_one_agent || daemon.session_id.as_ref().is_none_or(|id| *id == event.session),
            Self::Mcp => is_one_agent || daemon.mcp_servers == 0,
        }
    }

    fn harness(&self) -> Option<Harness> {
        match self {
            Self::Hook(event) => Some(event.harness),
            Self::Mcp => None,
        }
    }
}

/// A message as it is sent in either direction.
pub fn encode_message(message: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(message)? + "\n")
}

/// A connection to a daemon that has accepted the client's request.
pub struct DaemonConnection {
    /// The daemon's key.
    pub key: String,
    stream: BufReader<TcpStream>,
}

impl DaemonConnection {
    /// Sends the request to the daemon that already serves the session with this id. Returns `None` if there is no such
    /// daemon, or if it has just ended.
    pub fn to_session(session_id: &str, request: &DaemonRequest) -> Result<Option<Self>> {
        let identity = inherited_identity();
        let serves_session = |daemon: &SessionInfo| {
            daemon.session_id.as_deref() == Some(session_id) && daemon.inherited_identity == identity
        };
        let Some(daemon) = SessionInfo::read_all().into_iter().find(serves_session) else { return Ok(None) };

        match Self::connect(&daemon, request) {
            Ok(connection) => Ok(Some(connection)),
            // The daemon hangs. Looking for another would find the same one, and wait for it a second time.
            Err(error) if is_timeout(&error) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Sends the request to a daemon of the harness that started this process. If none can take it, this starts one.
    pub fn find_or_start(request: &DaemonRequest) -> Result<Self> {
        let caller = Process::caller().context("the harness has exited")?;
        let identity = inherited_identity();
        let _start_lock = acquire_lock(&sessions_directory()?.join(START_LOCK_FILE))?;
        SessionInfo::remove_stale();

        for daemon in SessionInfo::read_all() {
            if daemon.harness_pid == caller.pid
                && daemon.inherited_identity == identity
                && request.can_go_to(&daemon)
                && let Ok(connection) = Self::connect(&daemon, request)
            {
                return Ok(connection);
            }
        }

        let name_prefix = request.harness().or(caller.harness()).map_or(DEFAULT_NAME_PREFIX, Harness::program);
        let daemon = start_daemon(caller.pid, name_prefix)?;
        Self::connect(&daemon, request)
    }

    fn connect(daemon: &SessionInfo, request: &DaemonRequest) -> Result<Self> {
        let address = daemon.address.as_ref().context("the session's daemon is ending")?;
        let mut stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, address.port).into(), DAEMON_TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(DAEMON_TIMEOUT))?;
        stream.set_write_timeout(Some(DAEMON_TIMEOUT))?;
        stream.write_all(address.secret.as_bytes())?;

        let mut connection = Self { key: daemon.key.clone(), stream: BufReader::new(stream) };
        connection.send(request)?;
        connection.receive::<()>()?;
        Ok(connection)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.stream.get_mut().write_all(encode_message(message)?.as_bytes())?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        serde_json::from_str(&line).context("the session's daemon did not answer")
    }
}

fn is_timeout(error: &anyhow::Error) -> bool {
    let io_error = error.downcast_ref::<io::Error>();
    io_error.is_some_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
}

/// Starts a daemon, and waits until it has written its file.
fn start_daemon(harness_pid: u32, name_prefix: &str) -> Result<SessionInfo> {
    let key = Uuid::new_v4().simple().to_string();
    let deadline = Instant::now() + DAEMON_START_TIMEOUT;
    detached_crewbus_command()?.args(["attend", &key, &harness_pid.to_string(), name_prefix]).status()?;

    loop {
        if let Some(daemon) = SessionInfo::read(&key) {
            return Ok(daemon);
        }
        ensure!(Instant::now() < deadline, "the session's daemon did not start");
        std::thread::sleep(POLL_INTERVAL);
    }
}
