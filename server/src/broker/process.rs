//! Runs `nats-server` as a child process that never outlives this one, and restarts it after a crash or a full disk.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, PipeWriter, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use crewbus_exec::ProcessGroup;
use crewbus_local::environment::variable;
use nix::sys::{signal::Signal, statvfs::statvfs};
use tokio::{
    process::{Child, Command},
    sync::watch,
    time::sleep,
};

/// A broker that exits within this time of a restart is not restarted again.
const MIN_UPTIME: Duration = Duration::from_secs(5);
/// With less free space than this, a disk counts as full.
const MIN_FREE_BYTES: u128 = 8 << 20;
const FREE_SPACE_POLL_INTERVAL: Duration = Duration::from_millis(500);
/// What the broker logs when it cannot write for lack of space.
const DISK_FULL_MESSAGES: [&str; 3] = ["no space left on device", "disk quota exceeded", "JetStream out of"];

/// How to start a broker.
pub struct LaunchOptions {
    pub program: PathBuf,
    pub config_file: PathBuf,
    /// The directory for its data, whose disk is watched for free space.
    pub store: PathBuf,
    /// Where its output goes, if not to this process's standard error.
    pub log_file: Option<PathBuf>,
    /// A lock that the broker inherits, so that a new `up` cannot open the store until the old broker has exited.
    pub lock: Option<File>,
    /// How many cores it may use at once. `GOMAXPROCS` overrides this.
    pub threads: Option<usize>,
}

/// A running broker. Dropping it kills the process.
pub struct Broker {
    group: ProcessGroup,
    child: Child,
    status: watch::Receiver<LoggedStatus>,
}

/// What the broker's output has shown so far.
#[derive(Default)]
struct LoggedStatus {
    port: Option<u16>,
    is_ready: bool,
    disk_was_full: bool,
    last_line: String,
}

/// Why a broker needs a restart.
enum Failure {
    /// The process may still be running, but after a failed write JetStream stays off until a restart.
    DiskFull,
    Exited,
}

impl Broker {
    /// Starts the broker, and waits until it accepts clients.
    pub async fn start(launch: &LaunchOptions) -> Result<Self> {
        let log = open_log(launch.log_file.as_deref())?;
        let (output_reader, output_writer) = io::pipe()?;
        let (status_sender, status) = watch::channel(LoggedStatus::default());

        let mut group = ProcessGroup::new()?;
        let child = group.spawn(broker_command(launch, output_writer)?)?;
        std::thread::spawn(move || copy_output(BufReader::new(output_reader), log, &status_sender));

        let mut broker = Self { group, child, status };
        if broker.status.wait_for(|status| status.is_ready && status.port.is_some()).await.is_err() {
            bail!("nats-server did not start: {}", broker.status.borrow().last_line);
        }
        tracing::debug!("nats-server is ready on port {}", broker.port());
        Ok(broker)
    }

    /// The port on which it accepts clients.
    pub fn port(&self) -> u16 {
        self.status.borrow().port.expect("`start` waited for the port")
    }

    /// Restarts the broker whenever it fails. It returns only with an error, when a restart does not help.
    pub async fn keep_alive(&mut self, launch: &LaunchOptions) -> Result<()> {
        let mut last_restart: Option<Instant> = None;
        loop {
            match self.next_failure(&launch.store).await {
                Failure::DiskFull => {
                    wait_for_free_space(&launch.store).await;
                    self.group.stop(&mut self.child, Signal::SIGINT).await?;
                }
                Failure::Exited => {
                    if last_restart.is_some_and(|time| time.elapsed() <= MIN_UPTIME) {
                        bail!("nats-server keeps stopping: {}", self.status.borrow().last_line);
                    }
                }
            }

            tracing::warn!("starting nats-server again");
            *self = Self::start(launch).await?;
            last_restart = Some(Instant::now());
        }
    }

    async fn next_failure(&mut self, store: &Path) -> Failure {
        let mut status = self.status.clone();
        // This is false if the output ends first, and then only the exit is awaited.
        let logs_full_disk = async { status.wait_for(|status| status.disk_was_full).await.is_ok() };
        let is_disk_full = tokio::select! {
            true = logs_full_disk => true,
            _ = self.child.wait() => self.status.borrow().disk_was_full || !has_free_space(store),
        };
        if is_disk_full { Failure::DiskFull } else { Failure::Exited }
    }

    pub async fn stop(mut self) -> Result<()> {
        self.group.stop(&mut self.child, Signal::SIGINT).await?;
        Ok(())
    }
}

impl LoggedStatus {
    fn update(&mut self, line: String) {
        if line.contains("Listening for client connections on") {
            self.port = line.rsplit(':').next().and_then(|port| port.parse().ok());
        }
        self.is_ready |= line.ends_with("Server is ready");
        self.disk_was_full |= DISK_FULL_MESSAGES.iter().any(|message| line.contains(message));
        self.last_line = line;
    }
}

fn broker_command(launch: &LaunchOptions, output: PipeWriter) -> Result<Command> {
    // The broker never reads its standard input. That is only the means by which it inherits the lock.
    let input = match &launch.lock {
        Some(lock) => Stdio::from(lock.try_clone()?),
        None => Stdio::null(),
    };

    let mut command = Command::new(&launch.program);
    command.arg("-c").arg(&launch.config_file).stdin(input).stdout(output.try_clone()?).stderr(output);
    if let Some(threads) = variable("GOMAXPROCS").or(launch.threads.map(|threads| threads.to_string())) {
        command.env("GOMAXPROCS", threads);
    }
    Ok(command)
}

/// Starts a new log, and keeps the previous one beside it.
fn open_log(path: Option<&Path>) -> io::Result<Box<dyn Write + Send>> {
    let Some(path) = path else { return Ok(Box::new(io::stderr())) };
    // At the first start there is no previous log, and losing one is no reason not to start.
    _ = fs::rename(path, path.with_extension("previous.log"));
    Ok(Box::new(File::create(path)?))
}

/// Copies the broker's output to the log, and updates `status` from each line.
///
/// The broker does not write the log itself, because a log on a full disk could not show that the disk is full.
fn copy_output(output: impl BufRead, mut log: impl Write, status: &watch::Sender<LoggedStatus>) {
    for line in output.lines().map_while(Result::ok).filter(|line| !line.is_empty()) {
        // This fails when the disk is full, which is just when the status matters most.
        _ = writeln!(log, "{line}");
        status.send_modify(|status| status.update(line));
    }
}

async fn wait_for_free_space(store: &Path) {
    tracing::warn!("the disk of {} is full; this broker stores nothing until there is room", store.display());
    loop {
        sleep(FREE_SPACE_POLL_INTERVAL).await;
        if has_free_space(store) {
            return;
        }
    }
}

fn has_free_space(store: &Path) -> bool {
    // The store's own directory may not exist yet.
    let Some(disk) = store.ancestors().find_map(|path| statvfs(path).ok()) else { return false };
    u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()) >= MIN_FREE_BYTES
}
