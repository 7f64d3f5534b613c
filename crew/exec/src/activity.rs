//! Detects a command that has stalled, as opposed to one that is working without printing anything.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use nix::unistd::Pid;
use walkdir::WalkDir;

use crate::{output::Capture, process_table, slot_process::SlotProcess};

/// The share of one core from which a command counts as busy. A process that only waits still wakes for its timers,
/// and so uses a little.
const MIN_BUSY_CPU_SHARE: f64 = 0.05;
const SAMPLES_PER_STALL_PERIOD: u32 = 4;
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_secs(30);

/// Tracks when a command last wrote output, changed a file in its working tree or used the processor.
pub struct ActivityMonitor {
    tree: PathBuf,
    stall_after: Duration,
    last_activity: Instant,
    last_sample: Sample,
}

/// One measurement of a command's processor time.
struct Sample {
    taken_at: Instant,
    /// The same moment by the system clock, to compare with the times of files.
    system_time: SystemTime,
    cpu_time: Duration,
}

impl ActivityMonitor {
    pub fn new(tree: &Path, stall_after: Duration) -> Self {
        Self {
            tree: tree.to_owned(),
            stall_after,
            last_activity: Instant::now(),
            last_sample: Sample { taken_at: Instant::now(), system_time: SystemTime::now(), cpu_time: Duration::ZERO },
        }
    }

    pub fn last_activity(&self) -> Instant {
        self.last_activity
    }

    /// Counts the command as active now. Call it while the command cannot work, as when it is frozen.
    pub fn reset_idle_time(&mut self) {
        self.last_activity = Instant::now();
    }

    /// Whether the command had been idle for `stall_after` at the last sample. The time since then does not count,
    /// because processor time and files are checked only in a sample.
    pub fn is_stalled(&self) -> bool {
        self.last_sample.taken_at.saturating_duration_since(self.last_activity) >= self.stall_after
    }

    /// Looks for new activity. It is cheap to call often, because the costly checks run only when a sample is due.
    pub async fn observe(&mut self, process: &SlotProcess, capture: &Capture) {
        if let Some(last_output_at) = capture.last_output_at() {
            self.last_activity = self.last_activity.max(last_output_at);
        }

        let elapsed = self.last_sample.taken_at.elapsed();
        if elapsed < sample_interval(self.stall_after) {
            return;
        }

        let sample = Sample { taken_at: Instant::now(), system_time: SystemTime::now(), cpu_time: process.cpu_time() };
        let cpu_used = sample.cpu_time.saturating_sub(self.last_sample.cpu_time);
        let is_busy = cpu_used >= elapsed.mul_f64(MIN_BUSY_CPU_SHARE);
        let is_silent = self.last_activity <= self.last_sample.taken_at;
        if is_busy || (is_silent && self.has_changed_a_file().await) {
            self.last_activity = sample.taken_at;
        }
        self.last_sample = sample;
    }

    async fn has_changed_a_file(&self) -> bool {
        let tree = self.tree.clone();
        let since = self.last_sample.system_time;
        tokio::task::spawn_blocking(move || has_change_since(&tree, since)).await.unwrap_or(false)
    }
}

/// Watches all the processes that this one has started, for callers that see neither their output nor their files.
pub struct ChildActivity {
    interval: Duration,
    cpu_time: Duration,
    written_bytes: u64,
}

impl ChildActivity {
    /// Returns `None` on a system that does not say what a process has written. A command that prints steadily and
    /// computes little would look stalled there.
    pub fn new(stall_after: Duration) -> Option<Self> {
        process_table::written_bytes(Pid::this())?;
        Some(Self { interval: sample_interval(stall_after), cpu_time: Duration::ZERO, written_bytes: 0 })
    }

    /// How often to call [`Self::has_been_active`].
    pub fn interval(&self) -> Duration {
        self.interval
    }

    /// Whether any of the processes has written something or used the processor since the last call.
    pub fn has_been_active(&mut self) -> bool {
        let processes = process_table::tree(Pid::this());
        let descendants = || processes.iter().filter(|process| process.depth > 0);
        let cpu_time: Duration = descendants().map(|process| process.cpu_time).sum();
        let written_bytes = descendants().filter_map(|process| process_table::written_bytes(process.pid)).sum();

        let is_busy = cpu_time.saturating_sub(self.cpu_time) >= self.interval.mul_f64(MIN_BUSY_CPU_SHARE);
        // The sum falls when a process ends, which is progress too.
        let has_written = written_bytes != self.written_bytes;
        self.cpu_time = cpu_time;
        self.written_bytes = written_bytes;
        is_busy || has_written
    }
}

fn sample_interval(stall_after: Duration) -> Duration {
    (stall_after / SAMPLES_PER_STALL_PERIOD).clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL)
}

/// Files that vanish or cannot be read during the scan are skipped.
fn has_change_since(tree: &Path, since: SystemTime) -> bool {
    let mut entries = WalkDir::new(tree).into_iter().flatten();
    entries.any(|entry| entry.metadata().is_ok_and(|metadata| changed_at(&metadata) > since))
}

fn changed_at(metadata: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32)
}
