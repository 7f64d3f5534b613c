//! A nats-server under our care: it never outlives us, and is started again when it dies or has lost its disk.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use crewbus_exec::{Interrupts, ProcessGroup};
use crewbus_local::{environment::variable, input::read_text};
use nix::sys::{signal::Signal, statvfs::statvfs};
use serde_json::Value;
use tokio::{
    process::{Child, Command},
    sync::watch,
    time::sleep,
};

use crate::{bus::fetch, logging::start_logging};

/// A broker that dies sooner than this after a restart is not restarted again.
const STEADY: Duration = Duration::from_secs(5);
/// How much free space counts as room to go on.
const ROOM_BYTES: u64 = 8 << 20;
const LOOK_FOR_ROOM: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// A file that `crewbus broker-config` wrote
    config: PathBuf,
}

/// How to start it.
pub struct Launch {
    pub program: PathBuf,
    pub config: PathBuf,
    pub store: PathBuf,
    /// Where its output goes, if not to ours.
    pub log: Option<PathBuf>,
    /// The broker inherits it, so that a new `up` cannot open the store until the old broker is really gone.
    pub lock: Option<File>,
    /// How many cores it may use at once, unless `GOMAXPROCS` says.
    pub threads: Option<usize>,
}

/// What its output has said so far.
#[derive(Clone, Default)]
struct Said {
    port: Option<u16>,
    is_ready: bool,
    disk_was_full: bool,
    last_line: String,
}

pub struct Broker {
    group: ProcessGroup,
    child: Child,
    said: watch::Receiver<Said>,
}

pub async fn run(Args { config }: Args) -> Result<()> {
    start_logging();
    let settings: Option<Value> = serde_json::from_str(&read_text(&config, crewbus_protocol::limits::MIB)?).ok();
    let store = settings.and_then(|settings| settings["jetstream"]["store_dir"].as_str().map(PathBuf::from));
    let store = store.with_context(|| {
        format!("{} is not from `crewbus broker-config`; give it to nats-server itself", config.display())
    })?;
    let launch = Launch { program: fetch::find_or_fetch().await?, config, store, log: None, lock: None, threads: None };
    let (mut interrupts, mut broker) = (Interrupts::listen()?, Broker::start(&launch).await?);
    let result = tokio::select! {
        _ = interrupts.next() => Ok(()),
        result = broker.keep_alive(&launch) => result,
    };
    broker.stop().await.and(result)
}

/// We read its output ourselves, since a log on a full disk would not say that the disk is full.
fn listen(output: impl BufRead, mut log: impl Write, said: &watch::Sender<Said>) {
    for line in output.lines().map_while(Result::ok).filter(|line| !line.is_empty()) {
        _ = writeln!(log, "{line}");
        said.send_modify(|said| {
            if line.contains("Listening for client connections on") {
                said.port = line.rsplit(':').next().and_then(|port| port.parse().ok());
            }
            said.is_ready |= line.ends_with("Server is ready");
            said.disk_was_full |= ["no space left on device", "disk quota exceeded", "JetStream out of"]
                .iter()
                .any(|sign| line.contains(sign));
            said.last_line = line;
        });
    }
}

fn has_room(store: &Path) -> bool {
    let disk = store.ancestors().find_map(|path| statvfs(path).ok());
    disk.is_some_and(|disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()) >= ROOM_BYTES.into())
}

impl Broker {
    pub async fn start(launch: &Launch) -> Result<Self> {
        let log: Box<dyn Write + Send> = match &launch.log {
            Some(path) => {
                _ = std::fs::rename(path, path.with_extension("previous.log"));
                Box::new(File::create(path)?)
            }
            None => Box::new(std::io::stderr()),
        };
        let ((reader, writer), (sender, said)) = (std::io::pipe()?, watch::channel(Said::default()));
        let lock = launch.lock.as_ref().map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from);
        let mut group = ProcessGroup::new()?;
        let mut command = Command::new(&launch.program);
        command.arg("-c").arg(&launch.config).stdin(lock).stdout(writer.try_clone()?).stderr(writer);
        let threads = variable("GOMAXPROCS").or(launch.threads.map(|threads| threads.to_string()));
        command.envs(threads.map(|threads| ("GOMAXPROCS", threads)));
        let mut broker = Self { child: group.spawn(command)?, group, said };
        std::thread::spawn(move || listen(BufReader::new(reader), log, &sender));
        if broker.said.wait_for(|said| said.is_ready && said.port.is_some()).await.is_err() {
            bail!("nats-server did not start: {}", broker.said.borrow().last_line);
        }
        Ok(broker)
    }

    pub fn port(&self) -> u16 {
        self.said.borrow().port.expect("it has started")
    }

    /// Returns only when a restart does not help. After a failed write JetStream stays off until one.
    pub async fn keep_alive(&mut self, launch: &Launch) -> Result<()> {
        let mut restarted: Option<Instant> = None;
        loop {
            let mut said = self.said.clone();
            let filled = async { said.wait_for(|said| said.disk_was_full).await.is_ok() };
            let is_full = tokio::select! {
                true = filled => true,
                _ = self.child.wait() => self.said.borrow().disk_was_full || !has_room(&launch.store),
            };
            if is_full {
                tracing::warn!(
                    "the disk of {} is full; this broker stores nothing until there is room",
                    launch.store.display()
                );
                sleep(LOOK_FOR_ROOM).await;
                while !has_room(&launch.store) {
                    sleep(LOOK_FOR_ROOM).await;
                }
                self.group.stop(&mut self.child, Signal::SIGINT).await?;
            } else {
                let last_line = self.said.borrow().last_line.clone();
                ensure!(
                    restarted.is_none_or(|then| then.elapsed() > STEADY),
                    "nats-server keeps stopping: {last_line}"
                );
            }
            tracing::warn!("starting nats-server again");
            *self = Self::start(launch).await?;
            restarted = Some(Instant::now());
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        self.group.stop(&mut self.child, Signal::SIGINT).await.map(drop)
    }
}
