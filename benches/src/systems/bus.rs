//! Runs the real `crewbus` program as a user would, and connects agents to it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use crewbus_bench::process::{ProcessTree, Server, free_port, run_to_end};
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Name, Role, Workspace, access::Issue, registry::Add, token::Token};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{half_the_cores, run_concurrently};

/// The program that is measured. It is looked up on `PATH`.
pub const PROGRAM: &str = "crewbus";
/// Quotas are still checked, but they are raised, since the callers here loop as fast as they can.
const QUOTAS: &str = "requests_per_second = 1_000_000, asp_events_per_second = 1_000_000, \
                      ledger_bytes_per_second = 1_000_000_000, leases = 1_000_000";

/// A running bus with a temporary `CREWBUS_HOME`. It is stopped when this is dropped.
pub struct Bus {
    /// The newest process comes first, so that they are stopped in the reverse order of their start.
    servers: Vec<Server>,
    pub home: TempDir,
    nats_url: String,
    /// This is empty for a bus from [`Self::start_brokers`].
    pub http_url: String,
}

impl Drop for Bus {
    fn drop(&mut self) {
        // This fails for most buses, since only one that had workers has slots beside its home.
        _ = fs::remove_dir_all(format!("{}-slots", self.home.path().display()));
    }
}

impl Bus {
    /// Starts `crewbus up`.
    pub fn up() -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut bus = Self { servers: Vec::new(), home, nats_url: String::new(), http_url: String::new() };
        bus.start_up()?;
        Ok(bus)
    }

    /// Starts `crewbus up` in this bus's home, as is needed again after [`Self::stop_up`].
    pub fn start_up(&mut self) -> Result<()> {
        let ready = start_and_wait(self.command().args(["up", "--port", "0", "--http-port", "0"]))?;
        self.servers = vec![ready.server];
        self.nats_url = as_string(&ready.announcement["nats_url"])?;
        self.http_url = as_string(&ready.announcement["http_url"])?;
        Ok(())
    }

    /// Stops `crewbus up`, and waits until its broker has released the home.
    pub fn stop_up(&mut self, signal: Signal) -> Result<()> {
        self.servers[0].stop(signal);
        File::open(self.home.path().join("up.lock"))?.lock_shared()?;
        Ok(())
    }

    /// Starts only brokers. [`Self::add_service_process`] adds the services.
    ///
    /// They all share one machine, so each gets only the threads that `crewbus up` would give it.
    pub fn start_brokers(nodes: usize) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut configure = crewbus_command(home.path());
        configure.arg("broker-config").arg(home.path().join("broker")).args(["--port", &free_port().to_string()]);
        configure.args((1..=nodes).map(|node| format!("--node=127.0.0.{node}")));
        let configured: Value = serde_json::from_str(&run_to_end(&mut configure)?)?;

        let mut servers = Vec::new();
        for config_file in configured["configs"].as_array().context("crewbus listed no broker's settings")? {
            let mut broker = crewbus_command(home.path());
            broker.args(["broker", &as_string(config_file)?]).env("GOMAXPROCS", half_the_cores().to_string());
            servers.push(Server::start_quietly(&mut broker)?);
        }
        Ok(Self { servers, home, nats_url: as_string(&configured["nats_url"])?, http_url: String::new() })
    }

    /// Starts one more process that runs every service.
    pub fn add_service_process(&mut self) -> Result<()> {
        let mut serve = self.operator_command();
        serve.args(["serve", "all", "--http-port", "0"]).env("TOKIO_WORKER_THREADS", half_the_cores().to_string());
        self.servers.insert(0, start_and_wait(&mut serve)?.server);
        Ok(())
    }

    /// A `crewbus --json` command for this bus.
    pub fn command(&self) -> Command {
        crewbus_command(self.home.path())
    }

    /// Like [`Self::command`], with the services' credentials for a bus from [`Self::start_brokers`].
    pub fn operator_command(&self) -> Command {
        let credentials = self.home.path().join("broker/service-creds.json");
        let mut command = self.command();
        command.env("CREWBUS_URL", &self.nats_url).env("CREWBUS_SERVICE_CREDS", credentials).arg("--chief");
        command
    }

    pub fn processes(&self) -> ProcessTree {
        ProcessTree::of(&self.servers)
    }

    pub async fn connect(&self, token: &Token) -> Result<Client> {
        Ok(Client::connect(&Endpoint { url: self.nats_url.clone(), ca: None }, token).await?)
    }

    pub async fn connect_chief(&self) -> Result<Client> {
        let token = fs::read_to_string(self.home.path().join("tokens/main/chief"))?.parse()?;
        self.connect(&token).await
    }

    /// Registers agents named `PREFIX-0`, `PREFIX-1` and so on, and issues a token to each.
    pub async fn issue_tokens(&self, prefix: &str, role: Role, count: usize) -> Result<Vec<Token>> {
        let chief = &self.connect_chief().await?;
        run_concurrently(count, async |index| {
            let name: Name = format!("{prefix}-{index}").parse().map_err(anyhow::Error::msg)?;
            let token = Token::generate(Workspace::default(), name.clone());
            chief.call(&Add { name: name.clone(), capabilities: Vec::new() }).await?;
            chief.call(&Issue { name, token_hash: token.hash(), roles: vec![role], agent_ids: Vec::new() }).await?;
            Ok(token)
        })
        .await
    }

    /// Registers one plain agent, and returns its token.
    pub async fn issue_token(&self, prefix: &str) -> Result<Token> {
        Ok(self.issue_tokens(prefix, Role::Agent, 1).await?.remove(0))
    }

    /// Registers agents, each with a token and a connection of its own.
    pub async fn connect_agents(&self, prefix: &str, role: Role, count: usize) -> Result<Vec<Client>> {
        let tokens = self.issue_tokens(prefix, role, count).await?;
        run_concurrently(count, |index| self.connect(&tokens[index])).await
    }

    /// Registers and connects one plain agent.
    pub async fn connect_agent(&self, prefix: &str) -> Result<Client> {
        self.connect(&self.issue_token(prefix).await?).await
    }
}

/// Makes groups of agents that use a given number of connections.
///
/// With fewer connections than a group has agents, all the groups send their requests through that many adapters.
/// Otherwise each agent has a connection of its own.
pub struct AgentGroups<'a> {
    bus: &'a Bus,
    group_size: usize,
    connections: usize,
    adapters: Vec<Client>,
}

impl<'a> AgentGroups<'a> {
    pub async fn new(bus: &'a Bus, group_size: usize, connections: usize) -> Result<Self> {
        let adapter_count = if connections < group_size { connections } else { 0 };
        let adapters = bus.connect_agents(&format!("adapter{connections}"), Role::Adapter, adapter_count).await?;
        Ok(Self { bus, group_size, connections, adapters })
    }

    /// Registers a group of agents with this role, and returns a client for each.
    pub async fn add(&self, role: Role) -> Result<Vec<Client>> {
        let tokens = self.bus.issue_tokens(&format!("{role}{}", self.connections), role, self.group_size).await?;
        if self.adapters.is_empty() {
            return run_concurrently(tokens.len(), |index| self.bus.connect(&tokens[index])).await;
        }
        let mut clients = Vec::new();
        for (token, adapter) in tokens.iter().zip(self.adapters.iter().cycle()) {
            clients.push(adapter.clone().acting_as(Some(token.name.clone())));
        }
        Ok(clients)
    }
}

/// The path of the broker that `crewbus up` uses, so that the plain NATS contenders can run the same one.
pub fn nats_server_path() -> Result<PathBuf> {
    let bus = Bus::up()?;
    let report: Value = serde_json::from_slice(&bus.command().arg("doctor").output()?.stdout)?;
    broker_path_in(&report).context("`crewbus doctor` names no broker")
}

fn broker_path_in(doctor_report: &Value) -> Option<PathBuf> {
    let check = doctor_report["checks"].as_array()?.iter().find(|check| check["name"] == "nats-server")?;
    let (_version, path) = check["detail"].as_str()?.split_once(" at ")?;
    Some(path.into())
}

/// A `crewbus --json` command that inherits none of the user's own crewbus settings, except the choice of broker.
fn crewbus_command(home: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    for (name, _) in std::env::vars() {
        if name.starts_with("CREWBUS_") && name != "CREWBUS_NATS_SERVER" {
            command.env_remove(name);
        }
    }
    command.env("CREWBUS_HOME", home).env("CREWBUS_QUOTAS", QUOTAS).env("CREWBUS_LOG", "warn").arg("--json");
    command
}

/// A crewbus process that has started, with the line of JSON in which it said that it is ready.
struct ReadyServer {
    server: Server,
    announcement: Value,
}

fn start_and_wait(command: &mut Command) -> Result<ReadyServer> {
    let mut server = Server::start(command.stdout(Stdio::piped()))?;
    let mut line = String::new();
    BufReader::new(server.child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;

    let announcement: Value = serde_json::from_str(&line).context("crewbus did not start")?;
    ensure!(announcement["ok"] == true, "crewbus did not start: {line}");
    Ok(ReadyServer { server, announcement })
}

fn as_string(value: &Value) -> Result<String> {
    Ok(value.as_str().context("a field is missing from what crewbus printed")?.to_owned())
}
