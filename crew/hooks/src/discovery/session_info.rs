//! The file in which a session's daemon describes itself to the session's other processes.

use std::{fs, io::ErrorKind, path::PathBuf, sync::LazyLock};

use anyhow::Result;
use crewbus_harness::Harness;
use crewbus_local::{
    connection::token_from_environment,
    environment::variable,
    files::{is_locked, write_private},
    home::Home,
};
use crewbus_protocol::{Code, Refusal, RunId, token::Token};
use serde::{Deserialize, Serialize};

use crate::process::Process;

const INFO_EXTENSION: &str = "json";
const LOCK_EXTENSION: &str = "lock";

/// What a daemon publishes about itself and its session.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionInfo {
    /// The name of the daemon's files, without their extensions.
    pub key: String,
    /// `None` once the daemon has stopped listening.
    pub address: Option<DaemonAddress>,
    #[serde(rename = "pid")]
    pub harness_pid: u32,
    /// Which harness that process is, if its command line shows it.
    pub harness: Option<Harness>,
    /// The result of [`inherited_identity`] in the daemon.
    #[serde(rename = "given")]
    pub inherited_identity: String,
    /// The harness's id for the session. It is known from the first hook until the session ends.
    #[serde(rename = "session")]
    pub session_id: Option<String>,
    /// How many MCP servers are connected to the daemon.
    pub mcp_servers: usize,
    /// `None` until the daemon has joined the bus.
    #[serde(rename = "identity")]
    pub credentials: Option<StoredCredentials>,
    /// Why the bus cannot be used just now.
    #[serde(rename = "trouble")]
    pub bus_error: Option<String>,
    /// Whether the Chief has approved the shell command that is running now. If so, the guards in git's hooks and on
    /// `--chief` let it through without asking again.
    #[serde(rename = "is_approved")]
    pub is_command_approved: bool,
}

/// Where a daemon listens, on loopback.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct DaemonAddress {
    pub port: u16,
    /// Each connection must begin by sending this.
    pub secret: String,
}

/// What a process needs in order to act as the session's agent.
pub struct Credentials {
    pub token: Token,
    pub run_id: RunId,
}

/// [`Credentials`] as the file has them: a JSON array of the token's text and the run's id.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredCredentials(String, RunId);

impl From<Credentials> for StoredCredentials {
    fn from(credentials: Credentials) -> Self {
        Self(credentials.token.reveal(), credentials.run_id)
    }
}

pub fn sessions_directory() -> Result<PathBuf> {
    Ok(Home::find()?.join("sessions"))
}

/// The token that the environment gives this process, if there is a valid one and it is not the Chief's.
pub fn agent_token() -> Option<Token> {
    token_from_environment().ok().flatten().filter(|token| !token.name.is_chief())
}

/// The agent's name, run and fence that the environment gives this process, as one text. It is empty if the
/// environment names no agent. Two processes share a daemon only if this is the same for both.
pub fn inherited_identity() -> String {
    match agent_token() {
        Some(token) => format!("{} {:?}", token.name, [variable("CREWBUS_RUN"), variable("CREWBUS_FENCE")]),
        None => String::new(),
    }
}

fn file_path(key: &str, extension: &str) -> Result<PathBuf> {
    Ok(sessions_directory()?.join(format!("{key}.{extension}")))
}

/// The keys of all the daemons that have a file, whether they are alive or not.
fn all_keys() -> Vec<String> {
    let Ok(directory) = sessions_directory() else { return Vec::new() };
    let Ok(entries) = fs::read_dir(directory) else { return Vec::new() };
    entries.flatten().filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
}

impl SessionInfo {
    /// The file that the daemon with this key keeps locked.
    pub fn lock_path(key: &str) -> Result<PathBuf> {
        file_path(key, LOCK_EXTENSION)
    }

    /// Returns `None` unless the daemon with this key is alive.
    pub fn read(key: &str) -> Option<Self> {
        if !is_locked(&Self::lock_path(key).ok()?) {
            return None;
        }
        let bytes = fs::read(file_path(key, INFO_EXTENSION).ok()?).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Reads the file of every daemon that is alive.
    pub fn read_all() -> Vec<Self> {
        all_keys().iter().filter_map(|key| Self::read(key)).collect()
    }

    pub fn write(&self) -> Result<()> {
        write_private(&file_path(&self.key, INFO_EXTENSION)?, &serde_json::to_string(self)?)
    }

    /// Removes a daemon's files. Any that stay do no harm, since their lock is free.
    pub fn remove(key: &str) {
        for extension in [INFO_EXTENSION, LOCK_EXTENSION] {
            if let Ok(path) = file_path(key, extension)
                && let Err(error) = fs::remove_file(&path)
                && error.kind() != ErrorKind::NotFound
            {
                tracing::debug!("cannot remove {}: {error}", path.display());
            }
        }
    }

    /// Removes the files of the daemons that have died.
    pub fn remove_stale() {
        for key in all_keys() {
            if Self::read(&key).is_none() {
                Self::remove(&key);
            }
        }
    }

    /// The session in whose shell this process runs, if any. It is looked up once, and the answer is kept.
    pub fn current() -> Option<&'static Self> {
        static CURRENT: LazyLock<Option<SessionInfo>> = LazyLock::new(SessionInfo::find_current);
        CURRENT.as_ref()
    }

    fn find_current() -> Option<Self> {
        let sessions = Self::read_all();
        if sessions.is_empty() {
            return None;
        }

        // A harness's sandbox hides the processes above this one, but passes on the session's id.
        for session_id in Harness::session_variables().into_iter().filter_map(variable) {
            if let Some(session) = sessions.iter().find(|session| session.session_id.as_ref() == Some(&session_id)) {
                return Some(session.clone());
            }
        }

        for ancestor in Process::ancestors() {
            let is_of_ancestor = |session: &&Self| session.harness_pid == ancestor.pid && session.harness.is_some();
            if let Some(session) = sessions.iter().find(is_of_ancestor) {
                return Some(session.clone());
            }
        }
        None
    }

    /// Whether this process is part of a shell command that the Chief has approved.
    pub fn is_current_command_approved() -> bool {
        Self::current().is_some_and(|session| session.is_command_approved)
    }

    /// The session's credentials, or a refusal that says why it has none yet.
    pub fn require_credentials(&self) -> Result<Credentials, Refusal> {
        let Some(StoredCredentials(token, run_id)) = &self.credentials else {
            let reason = self.bus_error.as_deref().unwrap_or("it is starting");
            return Err(Code::Unavailable.because(format!("this session has not joined the bus yet: {reason}")));
        };
        Ok(Credentials { token: token.parse()?, run_id: run_id.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A daemon may outlive an upgrade, and the new program must still understand its file.
    #[test]
    fn the_file_keeps_its_format() {
        let text = concat!(
            r#"{"key":"k","address":{"port":1,"secret":"s"},"pid":2,"harness":"codex","given":"","session":"id","#,
            r#""mcp_servers":1,"identity":["token","run-1"],"trouble":"down","is_approved":true}"#
        );
        let info: SessionInfo = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&info).unwrap(), text);
    }
}
