use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use serde_json::Value;
use tempfile::TempDir;

use super::{Process, Repo, Slots, marks, until};

const PROGRAM: &str = env!("CARGO_BIN_EXE_crewbus");

/// The program, with nothing of the developer's own bus or git identity in its environment.
pub fn crewbus(home: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    let ours = |name: &String| name.starts_with("CREWBUS_") && name != "CREWBUS_NATS_SERVER";
    std::env::vars().map(|(name, _)| name).filter(ours).for_each(|name| _ = command.env_remove(name));
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), std::env::var("PATH").unwrap());
    command
        .env("CREWBUS_HOME", home)
        .env("MARKS", marks::folder(home))
        .env("PATH", path)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .current_dir(home)
        .stdin(Stdio::null());
    command
}

/// The broker that `up` finds or fetches.
pub fn nats_server() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let bus = Bus::up();
        let checks = bus.chief().ok(&["doctor"])["checks"].clone();
        let check = checks.as_array().unwrap().iter().find(|check| check["name"] == "nats-server").unwrap();
        check["detail"].as_str().unwrap().split_once(" at ").unwrap().1.into()
    });
    &FOUND
}

pub struct Bus {
    pub process: Process,
    pub address: Value,
    pub home: TempDir,
    pub slots: Slots,
}

impl Bus {
    pub fn up() -> Self {
        Self::up_with(&[], &[])
    }

    pub fn up_in(home: TempDir) -> Self {
        let (process, address) = Self::start(home.path(), &[], &[]);
        Self { process, address, slots: Slots::beside(home.path()), home }
    }

    pub fn up_with(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let home = tempfile::tempdir().unwrap();
        let (process, address) = Self::start(home.path(), flags, variables);
        Self { process, address, slots: Slots::beside(home.path()), home }
    }

    fn start(home: &Path, flags: &[&str], variables: &[(&str, &str)]) -> (Process, Value) {
        marks::open(home);
        let mut command = crewbus(home);
        let mut process = Process::spawn(
            command
                .args(["up", "--json", "--port", "0", "--http-port", "0"])
                .args(flags)
                .envs(variables.iter().copied()),
        );
        let address = process.ready();
        assert_eq!(address["ok"], true, "{address}");
        (process, address)
    }

    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// Starts it again, with its calendar this far ahead of the machine's.
    pub fn move_clock(&mut self, days: u32) {
        self.process.kill();
        self.restart_with(&[("CREWBUS_TEST_DAYS_AHEAD", &days.to_string())]);
    }

    fn restart_with(&mut self, variables: &[(&str, &str)]) {
        let url = self.url().to_owned();
        (self.process, self.address) = Self::start(self.home.path(), &[], variables);
        assert_eq!(self.url(), url, "it comes back where its agents are looking");
    }

    pub fn crash_and_restart(&mut self) {
        self.process.kill();
        self.restart();
    }

    pub fn url(&self) -> &str {
        self.address["nats_url"].as_str().unwrap()
    }

    pub fn chief(&self) -> Caller {
        Caller::chief(self.home.path()).at(&marks::folder(self.home.path()))
    }

    pub fn chief_in(&self, repo: &Repo) -> Caller {
        self.chief().at(repo.path())
    }

    pub fn agent(&self, name: &str) -> Caller {
        self.chief().enrol(name, "agent")
    }

    /// An agent with an `agent.yml` that has these lines beside the required ones.
    pub fn defined(&self, name: &str, lines: &str) -> Caller {
        let scope = if lines.contains("scope:") { "" } else { "scope: tenant\n" };
        let file = self.mark(&format!("{name}.yml"));
        std::fs::write(&file, format!("apiVersion: agent/v1\nslug: {name}\nname: {name}\n{scope}{lines}\n")).unwrap();
        self.chief().ok(&["agent", "apply", file.to_str().unwrap()]);
        self.agent(name)
    }

    /// A place outside any repository, for a test and its commands to leave marks for each other.
    pub fn mark(&self, name: &str) -> PathBuf {
        marks::folder(self.home.path()).join(name)
    }
}

/// Someone who runs commands: with a token, in a directory.
#[derive(Clone)]
pub struct Caller {
    home: PathBuf,
    directory: PathBuf,
    variables: Vec<(String, String)>,
    is_chief: bool,
}

pub struct Reply {
    pub code: i32,
    pub json: Value,
}

impl Caller {
    pub fn chief(home: &Path) -> Self {
        Self { home: home.to_owned(), directory: home.to_owned(), variables: Vec::new(), is_chief: true }
    }

    /// With no token, and no `--chief`.
    pub fn anonymous(self) -> Self {
        Self { is_chief: false, ..self }
    }

    pub fn at(&self, directory: &Path) -> Self {
        Self { directory: directory.to_owned(), ..self.clone() }
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.variables.push((name.to_owned(), value.to_owned()));
        caller
    }

    pub fn issue(&self, name: &str, role: &str) -> String {
        self.ok(&["token", "issue", name, "--role", role])["token"].as_str().unwrap().to_owned()
    }

    pub fn enrol(&self, name: &str, role: &str) -> Self {
        self.with("CREWBUS_TOKEN", &self.issue(name, role)).anonymous()
    }

    pub fn command(&self) -> Command {
        let mut command = crewbus(&self.home);
        command
            .current_dir(&self.directory)
            .envs(self.variables.iter().cloned())
            .args(self.is_chief.then_some("--chief"));
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command().arg("--json").args(args))
    }

    /// `work NAME FLAGS -- sh -c SCRIPT`.
    pub fn work(&self, name: &str, flags: &[&str], script: &str) -> Process {
        self.spawn(&[&["work", name], flags, &["--", "sh", "-c", script]].concat())
    }

    /// Has one worker and one judge go on until nothing more can move.
    pub fn work_until_idle(&self, script: &str) {
        for mut process in [self.work("ana", &["--until-idle"], script), self.spawn(&["judge", "--until-idle"])] {
            assert_eq!(process.exit_code(), 0);
        }
    }

    /// Has a worker hand in all these tasks, with no judge about.
    pub fn submit_all(&self, ids: &[String], script: &str) {
        let mut worker = self.work("ana", &[], script);
        ids.iter().for_each(|id| self.until_task(id, "verifying"));
        assert_eq!(worker.terminate(), 0);
    }

    #[track_caller]
    pub fn call(&self, args: &[&str]) -> Reply {
        let output = self.command().arg("--json").args(args).output().unwrap();
        let json = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{args:?} printed no JSON object: {output:?}"));
        Reply { code: output.status.code().unwrap(), json }
    }

    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> Value {
        let Reply { code, json } = self.call(args);
        assert_eq!((code, &json["ok"]), (0, &Value::Bool(true)), "{args:?}: {json}");
        json
    }

    /// Expects this code and the exit code that goes with it, and gives the error.
    #[track_caller]
    pub fn refused(&self, args: &[&str], expected: &str) -> Value {
        let Reply { code, json } = self.call(args);
        let exit = match expected {
            "invalid" | "too_large" => 1,
            "unavailable" => 4,
            _ => 3,
        };
        assert_eq!((json["error"]["code"].as_str(), code), (Some(expected), exit), "{args:?}: {json}");
        json["error"].clone()
    }

    /// What a person would see.
    pub fn text(&self, args: &[&str]) -> String {
        let output = self.command().args(args).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    pub fn add(&self, title: &str, flags: &[&str]) -> String {
        self.ok(&[&["task", "add", title], flags].concat())["task"]["id"].as_str().unwrap().to_owned()
    }

    pub fn task(&self, id: &str) -> Value {
        self.ok(&["task", "show", id])["task"].clone()
    }

    #[track_caller]
    pub fn until_task(&self, id: &str, state: &str) {
        until(&format!("{id} is {state}"), || self.task(id)["state"] == state);
    }

    pub fn questions(&self) -> Vec<Value> {
        self.ok(&["escalations"])["escalations"].as_array().unwrap().clone()
    }

    /// Waits for a question, and expects no other.
    #[track_caller]
    pub fn only_question(&self) -> Value {
        until("the Chief is asked", || !self.questions().is_empty());
        let [only] = <[Value; 1]>::try_from(self.questions()).unwrap();
        only
    }

    /// Answers the only question.
    #[track_caller]
    pub fn answer(&self, label: &str) -> Value {
        self.ok(&["decide", self.only_question()["escalation_id"].as_str().unwrap(), label])
    }

    /// The ledger's events of a kind.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let text = self.text(&["log", "--json", "--kind", kind]);
        let events = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.inspect(|event| assert!(event["ok"] != false, "the log cannot be read: {event}")).collect()
    }
}
