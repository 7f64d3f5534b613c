//! The containers of `docker-compose.yml` as plain processes, with the same commands, variables, paths and host names.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_crewbus");

/// The `CREWBUS_HOME` of every container.
pub const HOME: &str = "/srv/crewbus/home";

/// Runs what the compose file describes. Here a *service* is an entry in that file, such as `lease` or `nats-1`.
pub struct Compose {
    services: Value,
    log_folder: PathBuf,
}

/// The process that stands in for one container.
pub struct Container {
    pub host: &'static str,
    pub service: &'static str,
    pub process: Child,
}

impl Compose {
    pub fn load(log_folder: &Path) -> Self {
        let file: Value = serde_saphyr::from_str(include_str!("../../docker-compose.yml")).unwrap();
        Self { services: file["services"].clone(), log_folder: log_folder.to_owned() }
    }

    /// The environment variables of a service's container.
    pub fn variables(&self, service: &str) -> BTreeMap<String, String> {
        // Some services have none.
        let environment = self.services[service]["environment"].clone();
        let mut variables: BTreeMap<_, _> = serde_json::from_value(environment).unwrap_or_default();
        variables.insert("CREWBUS_HOME".to_owned(), HOME.to_owned());
        variables
    }

    /// A command that runs `program` as the container of `service` on `host` would.
    pub fn command(&self, host: &str, service: &str, program: &str) -> Command {
        let program = if program == "crewbus" { PROGRAM } else { program };
        let mut command = Command::new("ip");
        command.args(["netns", "exec", host, program]).env_remove("CREWBUS_TOKEN").envs(self.variables(service));
        command
    }

    /// Starts a service's container. Its output is added to the log `HOST-SERVICE.log`.
    pub fn start(&self, host: &'static str, service: &'static str) -> Container {
        let log_path = self.log_folder.join(format!("{host}-{service}.log"));
        let log = File::options().append(true).create(true).open(log_path).unwrap();

        let args = strings(&self.services[service]["command"]);
        let mut command = self.command(host, service, "crewbus");
        command.args(args).stdout(log.try_clone().unwrap()).stderr(log);
        Container { host, service, process: command.spawn().unwrap() }
    }

    /// Runs a service's health check once.
    pub fn is_healthy(&self, host: &str, service: &str) -> bool {
        let test = strings(&self.services[service]["healthcheck"]["test"]);
        let [_cmd_keyword, program, args @ ..] = test.as_slice() else {
            panic!("the health check of {service} has no command");
        };
        self.command(host, service, program).args(args).output().unwrap().status.success()
    }
}

fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

impl Container {
    pub fn signal(&self, signal: Signal) {
        send_signal(self.process.id(), signal);
    }

    /// Signals the container's child processes. A broker's container has one: `nats-server`.
    pub fn signal_children(&self, signal: Signal) {
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten() {
            // A thread that has just ended has no children.
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            for pid in children.split_whitespace() {
                send_signal(pid.parse().unwrap(), signal);
            }
        }
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.try_wait().unwrap().is_some()
    }
}

fn send_signal(pid: u32, signal: Signal) {
    // The process may have exited already. If it should not have, the wait for the cluster's recovery says so.
    _ = kill(Pid::from_raw(pid as i32), signal);
}
