//! Tells a command that hangs from one that is only quiet.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use walkdir::WalkDir;

use crate::{Capture, SlotProcess};

/// A process that only waits still wakes for its timers, so less than this share of one core is no activity.
const BUSY_SHARE: f64 = 0.05;
const SHORTEST_SAMPLE: Duration = Duration::from_millis(250);
const LONGEST_SAMPLE: Duration = Duration::from_secs(30);

/// Knows when a command last wrote output, changed a file in its tree or used the processor.
pub struct ActivityMonitor {
    tree: PathBuf,
    stall_after: Duration,
    last_activity: Instant,
    sampled_at: Instant,
    /// The same moment by the calendar, which is what files carry.
    sampled_on: SystemTime,
    cpu_time: Duration,
}

impl ActivityMonitor {
    pub fn new(tree: &Path, stall_after: Duration) -> Self {
        Self {
            tree: tree.to_owned(),
            stall_after,
            last_activity: Instant::now(),
            sampled_at: Instant::now(),
            sampled_on: SystemTime::now(),
            cpu_time: Duration::ZERO,
        }
    }

    pub fn last_activity(&self) -> Instant {
        self.last_activity
    }

    /// For time that is not the command's to answer for, as while it is frozen.
    pub fn excuse(&mut self) {
        self.last_activity = Instant::now();
    }

    /// Only a sample can tell, since processor time and files are not looked at in between.
    pub fn is_stalled(&self) -> bool {
        self.sampled_at.saturating_duration_since(self.last_activity) >= self.stall_after
    }

    /// It is cheap to call often. The costly parts run only when a sample is due.
    pub async fn observe(&mut self, process: &SlotProcess, capture: &Capture) {
        self.last_activity = self.last_activity.max(capture.last_output_at().unwrap_or(self.last_activity));
        let period = self.sampled_at.elapsed();
        if period < (self.stall_after / 4).clamp(SHORTEST_SAMPLE, LONGEST_SAMPLE) {
            return;
        }
        let now = Instant::now();
        let today = SystemTime::now();
        let cpu_time = process.cpu_time();
        let is_busy = cpu_time.saturating_sub(self.cpu_time) >= period.mul_f64(BUSY_SHARE);
        let is_silent = self.last_activity <= self.sampled_at;
        if is_busy || (is_silent && self.has_changed_a_file().await) {
            self.last_activity = now;
        }
        self.sampled_at = now;
        self.sampled_on = today;
        self.cpu_time = cpu_time;
    }

    async fn has_changed_a_file(&self) -> bool {
        let files = WalkDir::new(&self.tree);
        let since = self.sampled_on;
        let scan = move || {
            let mut entries = files.into_iter().flatten().flat_map(|entry| entry.metadata());
            entries.any(|file| {
                let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
                SystemTime::UNIX_EPOCH + changed > since
            })
        };
        tokio::task::spawn_blocking(scan).await.unwrap_or(false)
    }
}
