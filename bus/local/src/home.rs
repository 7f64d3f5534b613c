//! `CREWBUS_HOME`: what is kept on this machine, and where.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_nats::Endpoint;
use crewbus_protocol::{Name, Workspace, token::Token};
use serde::{Deserialize, Serialize};

/// `up` holds the first for as long as its broker lives, and the second until it is ready.
pub const UP_LOCK: &str = "up.lock";
pub const STARTING_LOCK: &str = "starting.lock";
/// How long an `up` that was started just before us may take to show itself.
const HEAD_START: Duration = Duration::from_millis(250);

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

/// A variable's value. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// Makes a directory that only its owner can enter.
pub fn make_directory(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Replaces a file in one step. Only its owner can read it.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let directory = path.parent().expect("a file is in a directory");
    make_directory(directory)?;
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// Opens a file that exists only to be locked.
pub fn lock_file(path: &Path) -> Result<File> {
    make_directory(path.parent().expect("a file is in a directory"))?;
    let file = File::options().read(true).append(true).create(true).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for the lock. It lasts until the file is closed.
pub fn locked(path: &Path) -> Result<File> {
    let file = lock_file(path)?;
    file.lock().map(|()| file).with_context(|| format!("cannot lock {}", path.display()))
}

/// The lock, unless another process has it. It lasts until the file is closed.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|lock| lock.try_lock_shared().is_err())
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
    pub fn await_start(&self) {
        if !self.is_up() {
            std::thread::sleep(HEAD_START);
        }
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
