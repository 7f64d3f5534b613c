//! A crew that `crewbus start` runs in the background.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Caller, Repo, Slots, marks};

/// How much of the end of each log a failing test prints.
const LOG_TAIL_BYTES: usize = 3_000;

/// A home folder in which a test can start a crew. The crew is stopped when the test ends.
pub struct Crew {
    pub chief: Caller,
    pub home: TempDir,
    pub slots: Slots,
}

impl Crew {
    /// The command that starts a crew on free ports.
    pub const START_ARGS: [&str; 5] = ["start", "--port", "0", "--http-port", "0"];

    /// Prepares a home for a crew that works on `repo`. Nothing runs until [`Self::start`].
    pub fn new(repo: &Repo) -> Self {
        let home = tempfile::tempdir().unwrap();
        marks::open(home.path());

        let chief = Caller::chief(home.path()).at(repo.path());
        let slots = Slots::beside(home.path());
        Self { chief, home, slots }
    }

    /// Runs `crewbus start`, and returns its reply.
    #[track_caller]
    pub fn start(&self) -> Value {
        self.chief.ok(&Self::START_ARGS)
    }

    /// The path of a file in `$MARKS`.
    pub fn mark(&self, name: &str) -> PathBuf {
        marks::folder(self.home.path()).join(name)
    }

    fn print_logs(&self) {
        for crew_folder in readable_entries(&self.home.path().join("crews")) {
            for log in readable_entries(&crew_folder) {
                let text = fs::read_to_string(&log).unwrap_or_default();
                let tail_start = text.ceil_char_boundary(text.len().saturating_sub(LOG_TAIL_BYTES));
                eprintln!("--- {}\n{}", log.display(), &text[tail_start..]);
            }
        }
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        // A panic here would hide the test's own failure, and `tests/run` reports any process that is left behind.
        _ = self.chief.command().arg("stop").output();

        if std::thread::panicking() {
            self.print_logs();
        }
    }
}

/// The paths in a folder. It skips what it cannot read, because it runs while a test is already panicking.
fn readable_entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}
