use std::path::PathBuf;

use serde_json::Value;
use tempfile::TempDir;

use super::{Caller, Repo, Slots, marks};

/// A home in which `crewbus start` runs a crew, until the test ends.
pub struct Crew {
    pub chief: Caller,
    pub home: TempDir,
    pub slots: Slots,
}

impl Crew {
    pub const START: [&str; 5] = ["start", "--port", "0", "--http-port", "0"];

    pub fn of(repo: &Repo) -> Self {
        let home = tempfile::tempdir().unwrap();
        marks::open(home.path());
        Self { chief: Caller::chief(home.path()).at(repo.path()), slots: Slots::beside(home.path()), home }
    }

    #[track_caller]
    pub fn start(&self) -> Value {
        self.chief.ok(&Self::START)
    }

    pub fn mark(&self, name: &str) -> PathBuf {
        marks::folder(self.home.path()).join(name)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        _ = self.chief.command().arg("stop").output();
        let crews = std::fs::read_dir(self.home.path().join("crews")).into_iter().flatten().flatten();
        for log in
            crews.flat_map(|crew| crew.path().read_dir()).flatten().flatten().filter(|_| std::thread::panicking())
        {
            let said = std::fs::read_to_string(log.path()).unwrap_or_default();
            eprintln!(
                "--- {}\n{}",
                log.path().display(),
                &said[said.ceil_char_boundary(said.len().saturating_sub(3_000))..]
            );
        }
    }
}
