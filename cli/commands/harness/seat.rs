//! Finding a session's attendant, or starting one.
//!
//! Each attendant keeps a badge in the home, and holds the lock beside it for as long as it lives. Only the user can
//! read a badge, and it has the attendant's port and the secret that admits a connection.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Write},
    net::{Ipv4Addr, TcpStream},
    path::PathBuf,
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::detached_crewbus_command;
use crewbus_harness::Harness;
use crewbus_local::{
    connection,
    environment::variable,
    files::{acquire_lock, is_locked},
    home::Home,
};
use crewbus_protocol::{Code, Refusal, RunId, token::Token};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::commands::harness::{hook::HookEvent, process::Process};

/// The longest that anyone waits for an attendant. The hooks' own time-outs are longer.
const PATIENCE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_millis(2);

/// Where an attendant listens, on loopback.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Address {
    pub port: u16,
    /// A connection begins with this.
    pub secret: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Badge {
    pub key: String,
    /// `None` once the attendant has stopped listening.
    pub address: Option<Address>,
    /// The harness's process, and which harness that is if its command line shows it.
    pub pid: u32,
    pub harness: Option<Harness>,
    /// The name and attempt that the environment gave it, if any.
    pub given: String,
    /// The harness's id for the session, once a hook has spoken.
    pub session: Option<String>,
    pub mcp_servers: usize,
    /// Its token and its run.
    pub identity: Option<(String, RunId)>,
    /// Why the bus cannot be used.
    pub trouble: Option<String>,
    /// The shell command under way is one that the Chief has approved, so the guards below the hook let it through.
    pub is_approved: bool,
}

/// The first line that an attendant is sent, after the secret.
#[derive(Serialize, Deserialize)]
pub enum Visitor {
    Hook(HookEvent),
    Mcp,
}

pub fn directory() -> Result<PathBuf> {
    Ok(Home::find()?.join("sessions"))
}

pub fn given() -> String {
    let name =
        connection::token_from_environment().ok().flatten().map(|token| token.name).filter(|name| !name.is_chief());
    let of = |name| format!("{name} {:?}", ["CREWBUS_RUN", "CREWBUS_FENCE"].map(variable));
    name.map(of).unwrap_or_default()
}

impl Badge {
    pub fn file(key: &str, extension: &str) -> Result<PathBuf> {
        Ok(directory()?.join(format!("{key}.{extension}")))
    }

    /// `None` unless its attendant is alive.
    pub fn read(key: &str) -> Option<Self> {
        let bytes =
            is_locked(&Self::file(key, "lock").ok()?).then(|| std::fs::read(Self::file(key, "json").ok()?).ok())??;
        serde_json::from_slice(&bytes).ok()
    }

    fn keys() -> Vec<String> {
        let files = directory().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned())).collect()
    }

    fn all() -> Vec<Self> {
        Self::keys().iter().filter_map(|key| Self::read(key)).collect()
    }

    pub fn remove(key: &str) {
        ["json", "lock"]
            .into_iter()
            .flat_map(|extension| Self::file(key, extension))
            .for_each(|file| _ = std::fs::remove_file(file));
    }

    /// That of the session in whose shell this process runs. A sandbox hides the processes above, but has the id.
    pub fn own() -> Option<&'static Self> {
        static OWN: LazyLock<Option<Badge>> = LazyLock::new(|| {
            let all = Some(Badge::all()).filter(|all| !all.is_empty())?;
            let by_id = |id| all.iter().find(|badge| badge.session.as_ref() == Some(&id));
            let by_process =
                |above: Process| all.iter().find(|badge| badge.pid == above.pid && badge.harness.is_some());
            let found = Harness::session_variables().into_iter().filter_map(variable).find_map(by_id);
            found.or_else(|| Process::ancestors().find_map(by_process)).cloned()
        });
        OWN.as_ref()
    }

    pub fn credentials(&self) -> Result<(Token, RunId), Refusal> {
        let why =
            || format!("this session has yet to join the bus: {}", self.trouble.as_deref().unwrap_or("it is starting"));
        let (token, run) = self.identity.clone().ok_or_else(|| Code::Unavailable.because(why()))?;
        Ok((token.parse()?, run))
    }

    fn has_room_for(&self, visitor: &Visitor) -> bool {
        let is_shared = !self.given.is_empty() || self.harness.is_some_and(Harness::has_one_session_at_a_time);
        match visitor {
            Visitor::Hook(event) => is_shared || self.session.as_ref().is_none_or(|own| *own == event.session),
            Visitor::Mcp => is_shared || self.mcp_servers == 0,
        }
    }
}

/// A connection to an attendant, which has taken the visitor in.
pub struct Line {
    pub key: String,
    stream: BufReader<TcpStream>,
}

impl Line {
    fn to(badge: &Badge, visitor: &Visitor) -> Result<Self> {
        let address = badge.address.as_ref().context("the session's attendant is ending")?;
        let mut stream = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, address.port).into(), PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.write_all(address.secret.as_bytes())?;
        let mut line = Self { key: badge.key.clone(), stream: BufReader::new(stream) };
        line.send(visitor)?;
        line.receive().map(|()| line)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.stream.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut text = String::new();
        self.stream.read_line(&mut text)?;
        serde_json::from_str(&text).context("the session's attendant did not answer")
    }

    /// To the attendant that already knows this session.
    pub fn to_known(visitor: &Visitor) -> Option<Result<Self>> {
        let (Visitor::Hook(event), given) = (visitor, given()) else { return None };
        let is_it = |badge: &Badge| badge.session.as_ref() == Some(&event.session) && badge.given == given;
        let line = Self::to(&Badge::all().into_iter().find(is_it)?, visitor);
        // One that hangs is not worth a second wait. One that has just left is replaced.
        let hangs = |error: &anyhow::Error| {
            error
                .downcast_ref()
                .is_some_and(|error: &io::Error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
        };
        line.as_ref().map_or_else(hangs, |_| true).then_some(line)
    }

    /// To an attendant of the process that started us, which is started if there is none with room.
    pub fn open(visitor: &Visitor, harness: Option<Harness>) -> Result<Self> {
        let (caller, given) = (Process::caller().context("the harness has gone")?, given());
        let _turn = acquire_lock(&directory()?.join("turn"))?;
        Badge::keys().iter().filter(|key| Badge::read(key).is_none()).for_each(|key| Badge::remove(key));
        let fits = |badge: &&Badge| badge.pid == caller.pid && badge.given == given && badge.has_room_for(visitor);
        if let Some(line) = Badge::all().iter().filter(fits).find_map(|badge| Self::to(badge, visitor).ok()) {
            return Ok(line);
        }
        let (key, began) = (uuid::Uuid::new_v4().simple().to_string(), Instant::now());
        let stem = harness.or(caller.harness()).map_or("agent", Harness::program);
        detached_crewbus_command()?.args(["attend", &key, &caller.pid.to_string(), stem]).status()?;
        loop {
            if let Some(badge) = Badge::read(&key) {
                return Self::to(&badge, visitor);
            }
            ensure!(began.elapsed() < PATIENCE / 3, "the session's attendant did not start");
            std::thread::sleep(LOOK_AGAIN);
        }
    }
}
