//! The real `crewbus` program, as a user starts it.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{Name, Role, Workspace, access::Issue, registry::Add, token::Token};
use futures_util::{StreamExt, TryStreamExt, stream};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::half_the_cores;
use crate::server::{Processes, Server, free_port, output};

pub const PROGRAM: &str = "crewbus";
/// The quotas are still checked, but an agent that loops is the whole point here.
const QUOTAS: &str = "requests_per_second = 1_000_000, asp_events_per_second = 1_000_000, \
                      ledger_bytes_per_second = 1_000_000_000, leases = 1_000_000";
const AT_ONCE: usize = 64;

pub struct Bus {
    /// Those that were started last come first, and so are ended first.
    pub servers: Vec<Server>,
    pub home: TempDir,
    url: String,
    pub http_url: String,
}

fn crewbus(home: &Path) -> Command {
    let mut command = Command::new(PROGRAM);
    let own = |name: &String| name.starts_with("CREWBUS_") && name != "CREWBUS_NATS_SERVER";
    std::env::vars().map(|(name, _)| name).filter(own).for_each(|name| _ = command.env_remove(name));
    command.env("CREWBUS_HOME", home).env("CREWBUS_QUOTAS", QUOTAS).env("CREWBUS_LOG", "warn").arg("--json");
    command
}

/// Starts it, and waits for the line that says that it is ready.
fn ready(command: &mut Command) -> Result<(Server, Value)> {
    let (mut server, mut line) = (Server::start(command.stdout(Stdio::piped()))?, String::new());
    BufReader::new(server.child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
    let said: Value = serde_json::from_str(&line).context("crewbus did not start")?;
    ensure!(said["ok"] == true, "crewbus did not start: {line}");
    Ok((server, said))
}

fn text(value: &Value) -> Result<String> {
    Ok(value.as_str().context("crewbus printed less than was expected")?.to_owned())
}

/// The broker that `up` uses, so that the plain NATS contenders have the same one.
pub fn nats_server() -> Result<PathBuf> {
    let report: Value = serde_json::from_slice(&Bus::up()?.command().arg("doctor").output()?.stdout)?;
    let check = report["checks"].as_array().into_iter().flatten().find(|check| check["name"] == "nats-server");
    let detail = check.and_then(|check| check["detail"].as_str()?.split_once(" at "));
    Ok(detail.context("`crewbus doctor` names no broker")?.1.into())
}

/// Does something `count` times, many at once, and gives the results in order.
pub async fn many<T, F: Future<Output = Result<T>>>(count: usize, each: impl Fn(usize) -> F) -> Result<Vec<T>> {
    stream::iter(0..count).map(each).buffered(AT_ONCE).try_collect().await
}

impl Drop for Bus {
    fn drop(&mut self) {
        // Only a bus that had workers has slots beside its home.
        _ = std::fs::remove_dir_all(format!("{}-slots", self.home.path().display()));
    }
}

impl Bus {
    pub fn up() -> Result<Self> {
        let mut bus =
            Self { servers: Vec::new(), home: tempfile::tempdir()?, url: String::new(), http_url: String::new() };
        bus.start_again().map(|()| bus)
    }

    pub fn start_again(&mut self) -> Result<()> {
        let (server, address) = ready(crewbus(self.home.path()).args(["up", "--port", "0", "--http-port", "0"]))?;
        (self.servers, self.url) = (vec![server], text(&address["nats_url"])?);
        self.http_url = text(&address["http_url"])?;
        Ok(())
    }

    /// Ends `up`, and waits for its broker to let go of the home.
    pub fn end(&mut self, signal: Signal) -> Result<()> {
        self.servers[0].end(signal);
        Ok(File::open(self.home.path().join("up.lock"))?.lock_shared()?)
    }

    /// Brokers alone. [`Self::serve`] adds the services. They share one machine, so each gets the threads that `up` would.
    pub fn brokers(nodes: usize) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let mut configure = crewbus(home.path());
        configure.arg("broker-config").arg(home.path().join("broker")).args(["--port", &free_port().to_string()]);
        configure.args((1..=nodes).map(|n| format!("--node=127.0.0.{n}")));
        let written: Value = serde_json::from_str(&output(&mut configure)?)?;
        let start = |config| {
            Server::quiet(
                crewbus(home.path()).args(["broker", &text(config)?]).env("GOMAXPROCS", half_the_cores().to_string()),
            )
        };
        let servers = written["configs"].as_array().into_iter().flatten().map(start).collect::<Result<_>>()?;
        Ok(Self { servers, http_url: String::new(), url: text(&written["nats_url"])?, home })
    }

    /// One more process that runs every service.
    pub fn serve(&mut self) -> Result<()> {
        let mut serve = self.operator();
        serve.args(["serve", "all", "--http-port", "0"]).env("TOKIO_WORKER_THREADS", half_the_cores().to_string());
        self.servers.insert(0, ready(&mut serve)?.0);
        Ok(())
    }

    pub fn command(&self) -> Command {
        crewbus(self.home.path())
    }

    /// The program, with the services' credentials for a bus that [`Self::brokers`] made.
    pub fn operator(&self) -> Command {
        let (mut command, credentials) = (self.command(), self.home.path().join("broker/service-creds.json"));
        command.env("CREWBUS_URL", &self.url).env("CREWBUS_SERVICE_CREDS", credentials).arg("--chief");
        command
    }

    pub fn processes(&self) -> Processes {
        Processes::of(&self.servers)
    }

    pub async fn connect(&self, token: &Token) -> Result<Client> {
        Ok(Client::connect(&Endpoint { url: self.url.clone(), ca: None }, token).await?)
    }

    pub async fn chief(&self) -> Result<Client> {
        self.connect(&std::fs::read_to_string(self.home.path().join("tokens/main/chief"))?.parse()?).await
    }

    pub async fn tokens(&self, prefix: &str, role: Role, count: usize) -> Result<Vec<Token>> {
        let chief = &self.chief().await?;
        many(count, async |n| {
            let name: Name = format!("{prefix}-{n}").parse().map_err(anyhow::Error::msg)?;
            let token = Token::generate(Workspace::default(), name.clone());
            chief.call(&Add { name: name.clone(), capabilities: Vec::new() }).await?;
            chief.call(&Issue { name, token_hash: token.hash(), roles: vec![role], agent_ids: Vec::new() }).await?;
            Ok(token)
        })
        .await
    }

    /// Each has a token and a connection of its own.
    pub async fn agents(&self, prefix: &str, role: Role, count: usize) -> Result<Vec<Client>> {
        let tokens = self.tokens(prefix, role, count).await?;
        many(count, |n| self.connect(&tokens[n])).await
    }

    /// `count` agents of each role. On fewer connections than that, they all speak through the same few adapters.
    pub async fn callers<const N: usize>(
        &self,
        roles: [Role; N],
        count: usize,
        connections: usize,
    ) -> Result<[Vec<Client>; N]> {
        let shared = if connections < count { connections } else { 0 };
        let adapters = self.agents(&format!("adapter{connections}"), Role::Adapter, shared).await?;
        let mut all = roles.map(|_| Vec::new());
        for (role, clients) in roles.into_iter().zip(&mut all) {
            let tokens = &self.tokens(&format!("{role}{connections}"), role, count).await?;
            *clients = many(count, async |n| match adapters.iter().cycle().nth(n) {
                Some(adapter) => Ok(adapter.clone().acting_as(Some(tokens[n].name.clone()))),
                None => self.connect(&tokens[n]).await,
            })
            .await?;
        }
        Ok(all)
    }
}
