//! A bus that runs for the length of one test.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Caller, Process, Repo, Slots, crewbus, marks};

/// The arguments that start a bus on ports that the system chooses.
pub const UP_ON_FREE_PORTS: [&str; 5] = ["up", "--port", "0", "--http-port", "0"];

/// The path of the `nats-server` program that `crewbus up` finds or downloads.
pub fn nats_server() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let bus = Bus::up();
        let report = bus.chief().ok(&["doctor"]);
        let checks = report["checks"].as_array().unwrap();
        let broker_check = checks.iter().find(|check| check["name"] == "nats-server").unwrap();
        let (_version, path) = broker_check["detail"].as_str().unwrap().split_once(" at ").unwrap();
        path.into()
    });
    &PATH
}

/// A `crewbus up` process with a temporary home. Dropping it kills the process and removes its files.
pub struct Bus {
    pub process: Process,
    /// The JSON line that `up` printed when it was ready, with fields such as `nats_url` and `http_url`.
    pub address: Value,
    /// Its `CREWBUS_HOME`.
    pub home: TempDir,
    /// The slots that its workers and judges make.
    pub slots: Slots,
}

impl Bus {
    /// Starts an empty bus, and waits until it is ready.
    pub fn up() -> Self {
        Self::up_with(&[], &[])
    }

    /// Starts a bus on whatever `home` already holds.
    pub fn up_in(home: TempDir) -> Self {
        Self::start(home, &[], &[])
    }

    /// Starts an empty bus with extra flags for `up`, and extra environment variables.
    pub fn up_with(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::start(tempfile::tempdir().unwrap(), flags, variables)
    }

    /// Restores a backup into a new home, and starts a bus there.
    pub fn restored_from(backup: &Path) -> Self {
        let home = tempfile::tempdir().unwrap();
        Caller::chief(home.path()).ok(&["restore", backup.to_str().unwrap()]);
        Self::up_in(home)
    }

    fn start(home: TempDir, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut process = spawn_up(home.path(), flags, variables);
        let address = wait_for_address(&mut process);
        let slots = Slots::beside(home.path());
        Self { process, address, home, slots }
    }

    /// Starts the bus again, after the test has stopped it.
    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// Kills the bus, and starts it again.
    pub fn crash_and_restart(&mut self) {
        self.process.kill();
        self.restart();
    }

    /// Kills the bus, deletes its archive index, and starts it again. It has to rebuild the index from the ledger.
    pub fn crash_and_restart_without_index(&mut self) {
        self.process.kill();
        fs::remove_dir_all(self.home.path().join("index")).unwrap();
        self.restart();
    }

    /// Kills the bus, and starts it again with its clock `days` ahead of the machine's.
    pub fn move_clock(&mut self, days: u32) {
        self.process.kill();
        self.restart_with(&[("CREWBUS_TEST_DAYS_AHEAD", &days.to_string())]);
    }

    fn restart_with(&mut self, variables: &[(&str, &str)]) {
        let old_url = self.url().to_owned();
        self.process = spawn_up(self.home.path(), &[], variables);
        self.address = wait_for_address(&mut self.process);
        assert_eq!(self.url(), old_url, "it comes back where its agents are looking");
    }

    /// The broker's URL.
    pub fn url(&self) -> &str {
        self.address["nats_url"].as_str().unwrap()
    }

    /// The gateway's URL.
    pub fn http_url(&self) -> &str {
        self.address["http_url"].as_str().unwrap()
    }

    /// The Chief. Its commands run in the folder of [`Self::mark`], so they can name those files without a path.
    pub fn chief(&self) -> Caller {
        let home = self.home.path();
        Caller::chief(home).at(&marks::folder(home))
    }

    /// The Chief, whose commands run in `repo`.
    pub fn chief_in(&self, repo: &Repo) -> Caller {
        self.chief().at(repo.path())
    }

    /// Issues a token with the role `agent`, and returns a caller that uses it.
    pub fn agent(&self, name: &str) -> Caller {
        self.chief().enrol(name, "agent")
    }

    /// Like [`Self::agent`], but first applies an `agent.yml` manifest that has the required fields and these `lines`.
    pub fn defined(&self, name: &str, lines: &str) -> Caller {
        let default_scope = if lines.contains("scope:") { "" } else { "scope: tenant\n" };
        let manifest = format!("apiVersion: agent/v1\nslug: {name}\nname: {name}\n{default_scope}{lines}\n");
        let file = self.mark(&format!("{name}.yml"));
        fs::write(&file, manifest).unwrap();

        self.chief().ok(&["agent", "apply", file.to_str().unwrap()]);
        self.agent(name)
    }

    /// The path of a file outside any repository, which both the test and the commands that it starts can write.
    /// A script knows it as `$MARKS/NAME`.
    pub fn mark(&self, name: &str) -> PathBuf {
        marks::folder(self.home.path()).join(name)
    }
}

fn spawn_up(home: &Path, flags: &[&str], variables: &[(&str, &str)]) -> Process {
    marks::open(home);

    let mut command = crewbus(home);
    command.args(UP_ON_FREE_PORTS).arg("--json").args(flags).envs(variables.iter().copied());
    Process::spawn(&mut command)
}

fn wait_for_address(up: &mut Process) -> Value {
    let address = up.ready();
    assert_eq!(address["ok"], true, "{address}");
    address
}
