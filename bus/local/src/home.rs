//! `CREWBUS_HOME`: what is kept on this machine, and where.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_nats::Endpoint;
use crewbus_protocol::{Name, Workspace, token::Token};
use serde::{Deserialize, Serialize};

use crate::{
    environment::variable,
    files::{is_locked, write_private},
};

/// `up` holds this lock for as long as its broker runs.
pub const UP_LOCK: &str = "up.lock";
/// `up` holds this lock until it is ready.
pub const STARTING_LOCK: &str = "starting.lock";
/// How long an `up` that was started just before us may need to take its lock.
const START_GRACE: Duration = Duration::from_millis(250);

/// The directory that holds this user's ledger, tokens and the address of the bus.
#[derive(Clone)]
pub struct Home(PathBuf);

/// Where the bus that `up` last started listens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub nats_url: String,
    pub http_url: String,
    pub workspace: Workspace,
    pub chief_token_file: PathBuf,
    /// The certificate to trust, if the bus made its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

impl Address {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint { url: self.nats_url.clone(), ca: self.ca_file.clone() }
    }
}

impl Home {
    pub fn find() -> Result<Self> {
        let path = variable("CREWBUS_HOME").map(PathBuf::from).or_else(|| Some(dirs::data_dir()?.join("crewbus")));
        Ok(Self(std::path::absolute(path.context("this user has no data directory; set CREWBUS_HOME")?)?))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn is_up(&self) -> bool {
        is_locked(&self.join(UP_LOCK))
    }

    /// Waits for a bus that is starting, so that `crewbus up &` can be followed at once by a command.
    pub fn wait_for_start(&self) {
        if !self.is_up() {
            std::thread::sleep(START_GRACE);
        }
        // If the lock cannot be opened, no bus has ever started here, and there is nothing to wait for.
        _ = File::open(self.join(STARTING_LOCK)).and_then(|lock| lock.lock_shared());
    }

    pub fn address(&self) -> Option<Address> {
        serde_json::from_slice(&fs::read(self.join("bus.json")).ok()?).ok()
    }

    pub fn save_address(&self, address: &Address) -> Result<()> {
        write_private(&self.join("bus.json"), &serde_json::to_string_pretty(address)?)
    }

    /// The folder of the credentials that tools name.
    pub fn credentials(&self, workspace: &Workspace) -> PathBuf {
        self.join(format!("credentials/{workspace}"))
    }

    pub fn token_file(&self, workspace: &Workspace, name: &Name) -> PathBuf {
        self.join(format!("tokens/{workspace}/{name}"))
    }

    pub fn token(&self, workspace: &Workspace, name: &Name) -> Option<Token> {
        fs::read_to_string(self.token_file(workspace, name)).ok()?.parse().ok()
    }

    pub fn save_token(&self, token: &Token) -> Result<()> {
        write_private(&self.token_file(&token.workspace, &token.name), &token.reveal())
    }
}
