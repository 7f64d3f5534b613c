//! The containers of `docker-compose.yml` as plain processes: the same commands, variables, paths and host names.
//!
//! Each broker is a host of its own, and two more hosts each run one replica of every service.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crewbus_nats::{Endpoint, LedgerStream, ServiceConnections, discovery};
use crewbus_protocol::{ServiceName, token::Token};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_crewbus");
pub const BROKERS: [&str; 3] = ["nats-1", "nats-2", "nats-3"];
pub const SERVERS: [&str; 2] = ["serve-1", "serve-2"];
const DISK: &str = "256m";
/// Only a run that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Container {
    pub host: &'static str,
    pub service: String,
    child: Child,
}

pub struct Cluster {
    compose: Value,
    logs: PathBuf,
    pub containers: Vec<Container>,
    links: Option<ServiceConnections>,
}

pub fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub fn fetch_broker(scratch: &Path) {
    let mut up = Command::new(PROGRAM);
    let mut up = up
        .args(["up", "--port", "0", "--http-port", "0"])
        .env("CREWBUS_HOME", scratch.join("fetch"))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert!(BufReader::new(up.stdout.take().unwrap()).lines().next().is_some(), "no broker could be found");
    up.kill().unwrap();
    up.wait().unwrap();
}

pub fn address(host: &str) -> String {
    format!("192.0.2.{}", 10 + BROKERS.iter().chain(&SERVERS).position(|own| *own == host).unwrap())
}

pub fn disk(broker: &str) -> String {
    format!("/srv/crewbus/data/{broker}")
}

impl Container {
    pub fn signal(&self, signal: Signal) {
        _ = kill(Pid::from_raw(self.child.id() as i32), signal);
    }

    /// For a broker's container, the nats-server in it.
    pub fn signal_children(&self, signal: Signal) {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        children.split_whitespace().for_each(|child| _ = kill(Pid::from_raw(child.parse().unwrap()), signal));
    }
}

impl Cluster {
    pub async fn start(scratch: &Path) -> Self {
        let compose = serde_saphyr::from_str(include_str!("../../docker-compose.yml")).unwrap();
        let hosts: String = BROKERS.map(|host| format!("{} {host}\n", address(host))).concat();
        fs::write(scratch.join("hosts"), format!("127.0.0.1 localhost\n{hosts}")).unwrap();
        shell(&format!(
            "mount --bind {0}/hosts /etc/hosts; mount -t tmpfs none /run; mkdir {0}/srv; mount --bind {0}/srv /srv
             ip link set lo up; ip link add switch type bridge; ip address add 192.0.2.1/24 dev switch; ip link set \
             switch up",
            scratch.display()
        ));
        for host in BROKERS.iter().chain(&SERVERS) {
            shell(&format!(
                "ip netns add {host}; ip link add {host} type veth peer name eth0 netns {host}; ip link set {host} \
                 master switch up
                 ip -n {host} address add {}/24 dev eth0; ip -n {host} link set eth0 up; ip -n {host} link set lo up",
                address(host)
            ));
        }
        BROKERS
            .map(disk)
            .iter()
            .for_each(|disk| shell(&format!("mkdir -p {disk}; mount -t tmpfs -o size={DISK} none {disk}")));
        let mut cluster = Self { compose, logs: scratch.to_owned(), containers: Vec::new(), links: None };
        assert!(cluster.launch(SERVERS[0], "setup").child.wait().unwrap().success());
        cluster.containers = BROKERS.map(|broker| cluster.launch(broker, broker)).into();
        for broker in BROKERS {
            until("a broker is healthy", async || cluster.is_healthy(broker, broker)).await;
        }
        for (host, service) in
            SERVERS.iter().flat_map(|host| ServiceName::ALL.iter().map(move |service| (host, service)))
        {
            cluster.containers.push(cluster.launch(host, service.as_str()));
        }
        let credentials =
            serde_json::from_slice(&fs::read(cluster.variables("lease")["CREWBUS_SERVICE_CREDS"].clone()).unwrap())
                .unwrap();
        cluster.links = Some(ServiceConnections::connect(&cluster.endpoint(), credentials).await.unwrap());
        cluster.heal().await;
        until("the Chief has a token", async || Path::new("/srv/crewbus/home/tokens/main/chief").exists()).await;
        assert!(cluster.is_healthy(SERVERS[0], "lease"));
        cluster
    }

    fn variables(&self, service: &str) -> BTreeMap<String, String> {
        let mut variables: BTreeMap<_, _> =
            serde_json::from_value(self.compose["services"][service]["environment"].clone()).unwrap_or_default();
        variables.insert("CREWBUS_HOME".to_owned(), "/srv/crewbus/home".to_owned());
        variables
    }

    /// A command as the container of `service` on `host` would run it.
    pub fn command(&self, host: &str, service: &str, words: &[String]) -> Command {
        let mut command = Command::new("ip");
        let program = if words[0] == "crewbus" { PROGRAM } else { &words[0] };
        command
            .args(["netns", "exec", host, program])
            .args(&words[1..])
            .env_remove("CREWBUS_TOKEN")
            .envs(self.variables(service));
        command
    }

    fn words(&self, service: &str, pointer: &str) -> Vec<String> {
        serde_json::from_value(self.compose["services"][service].pointer(pointer).unwrap().clone()).unwrap()
    }

    fn launch(&self, host: &'static str, service: &str) -> Container {
        let log =
            File::options().append(true).create(true).open(self.logs.join(format!("{host}-{service}.log"))).unwrap();
        let mut command =
            self.command(host, service, &[vec!["crewbus".to_owned()], self.words(service, "/command")].concat());
        Container {
            host,
            service: service.to_owned(),
            child: command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap(),
        }
    }

    fn is_healthy(&self, host: &str, service: &str) -> bool {
        self.command(host, service, &self.words(service, "/healthcheck/test")[1..]).output().unwrap().status.success()
    }

    pub fn endpoint(&self) -> Endpoint {
        let variables = self.variables("lease");
        Endpoint { url: variables["CREWBUS_URL"].clone(), ca: Some(variables["CREWBUS_CA"].clone().into()) }
    }

    pub fn chief(&self) -> Token {
        fs::read_to_string("/srv/crewbus/home/tokens/main/chief").unwrap().parse().unwrap()
    }

    fn links(&self) -> &ServiceConnections {
        self.links.as_ref().unwrap()
    }

    /// Waits for a container to exit.
    pub async fn await_exit(&mut self, container: usize) {
        until("it has exited", async || self.containers[container].child.try_wait().unwrap().is_some()).await;
    }

    pub fn restart(&mut self, container: usize) {
        self.containers[container] =
            self.launch(self.containers[container].host, &self.containers[container].service.clone());
    }

    /// The container that leads a service.
    pub async fn leader_of(&self, service: ServiceName) -> usize {
        let mut found = None;
        until("the service has a leader", async || {
            let instances = discovery::list_instances(self.links()).await.unwrap();
            let leader = instances.iter().find(|instance| {
                instance.metadata.service == service && instance.workspaces.iter().any(|own| own.metrics.leading)
            });
            found = leader.and_then(|leader| {
                self.containers.iter().position(|container| container.child.id().to_string() == leader.metadata.pid)
            });
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    async fn stream_info(&self) -> Option<Value> {
        let request = async_nats::Request::new().timeout(Some(Duration::from_millis(200)));
        let reply = self.links().ledger.send_request("$JS.API.STREAM.INFO.CREWBUS_main", request).await.ok()?;
        Some(serde_json::from_slice::<Value>(&reply.payload).ok()?["cluster"].clone())
    }

    /// The container of the broker that leads the ledger's stream, once it is not `old`.
    pub async fn broker_leader(&self, old: Option<usize>) -> usize {
        let mut found = None;
        until("the brokers have a leader", async || {
            let info = self.stream_info().await.unwrap_or_default();
            found = BROKERS.iter().position(|broker| info["leader"] == *broker).filter(|leader| Some(*leader) != old);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// Waits until one more fault would again be the only one. No process may have exited by itself.
    pub async fn heal(&mut self) {
        let is_whole = async |cluster: &Self| {
            let replicas =
                cluster.stream_info().await.and_then(|info| info["replicas"].as_array().cloned()).unwrap_or_default();
            replicas.iter().filter(|replica| replica["current"] == true && replica["offline"] != true).count() == 2
                && discovery::list_instances(cluster.links()).await.unwrap().len()
                    == SERVERS.len() * ServiceName::ALL.len()
                && LedgerStream::find(&cluster.links().ledger, &Default::default()).await.is_ok()
        };
        until("the cluster is whole", async || {
            for Container { host, service, child } in &mut self.containers {
                assert!(child.try_wait().unwrap().is_none(), "{service} on {host} has stopped by itself");
            }
            is_whole(self).await
        })
        .await;
    }
}
