//! The running cluster: three brokers, and two processes for every service.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crewbus_nats::{Endpoint, LedgerStream, ServiceConnections, discovery};
use crewbus_protocol::{ServiceName, token::Token};
use serde_json::Value;

use crate::{
    compose::{self, Compose, Container},
    hosts::{self, BROKER_HOSTS, SERVICE_HOSTS},
    wait::{until, until_some},
};

/// A broker that has just died never replies, so it is better to ask again soon.
const STREAM_INFO_TIMEOUT: Duration = Duration::from_millis(200);

/// A position in `Cluster::containers`. A container keeps it when it restarts.
pub type ContainerIndex = usize;

pub struct Cluster {
    compose: Compose,
    /// The brokers come first, in the order of `BROKER_HOSTS`.
    pub containers: Vec<Container>,
    /// The suite's own connections, through which it finds leaders and watches the ledger's stream.
    connections: ServiceConnections,
}

impl Cluster {
    /// Starts everything, and waits until it is healthy. The logs go to `scratch`.
    pub async fn start(scratch: &Path) -> Self {
        hosts::create(scratch);
        let compose = Compose::load(scratch);
        let mut setup = compose.start(SERVICE_HOSTS[0], "setup");
        assert!(setup.process.wait().unwrap().success());

        let mut containers = Vec::new();
        for host in BROKER_HOSTS {
            containers.push(compose.start(host, host));
        }
        for host in BROKER_HOSTS {
            until("a broker is healthy", async || compose.is_healthy(host, host)).await;
        }
        for host in SERVICE_HOSTS {
            for service in ServiceName::ALL.iter() {
                containers.push(compose.start(host, service.as_str()));
            }
        }

        let connections = connect_as_service(&compose).await;
        let mut cluster = Self { compose, containers, connections };
        cluster.wait_until_recovered().await;
        until("the Chief has a token", async || chief_token_file().exists()).await;
        assert!(cluster.compose.is_healthy(SERVICE_HOSTS[0], "lease"));
        cluster
    }

    /// Where clients connect.
    pub fn endpoint(&self) -> Endpoint {
        endpoint(&self.compose)
    }

    pub fn chief_token(&self) -> Token {
        fs::read_to_string(chief_token_file()).unwrap().parse().unwrap()
    }

    pub fn find_containers(&self, matches: impl Fn(&Container) -> bool) -> Vec<ContainerIndex> {
        (0..self.containers.len()).filter(|index| matches(&self.containers[*index])).collect()
    }

    pub async fn wait_for_exit(&mut self, index: ContainerIndex) {
        until("it has exited", async || self.containers[index].has_exited()).await;
    }

    /// Starts a container that has exited.
    pub fn start_again(&mut self, index: ContainerIndex) {
        let old = &self.containers[index];
        self.containers[index] = self.compose.start(old.host, old.service);
    }

    /// Waits until a service has a leader, and returns that container.
    pub async fn service_leader(&self, service: ServiceName) -> ContainerIndex {
        until_some("the service has a leader", async || {
            let instances = discovery::list_instances(&self.connections).await.unwrap();
            let leader = instances.iter().find(|instance| {
                instance.metadata.service == service
                    && instance.workspaces.iter().any(|workspace| workspace.metrics.leading)
            })?;
            self.containers.iter().position(|container| container.process.id().to_string() == leader.metadata.pid)
        })
        .await
    }

    /// Waits until a broker other than `former_leader` leads the ledger's stream, and returns that container.
    pub async fn broker_leader(&self, former_leader: Option<ContainerIndex>) -> ContainerIndex {
        until_some("the brokers have a leader", async || {
            let replication = self.stream_replication().await?;
            let leader = BROKER_HOSTS.iter().position(|host| replication["leader"] == *host)?;
            (Some(leader) != former_leader).then_some(leader)
        })
        .await
    }

    /// Waits until the next fault would again be the only one. No process may have exited by itself.
    pub async fn wait_until_recovered(&mut self) {
        until("the cluster is whole", async || {
            for container in &mut self.containers {
                assert!(!container.has_exited(), "{} on {} has stopped by itself", container.service, container.host);
            }
            self.all_brokers_are_current().await && self.all_services_answer().await && self.ledger_answers().await
        })
        .await;
    }

    pub fn assert_ledger_verifies(&self) {
        let mut verify = self.compose.command(SERVICE_HOSTS[0], "ledger", "crewbus");
        verify.args(["ledger", "verify"]);
        assert!(verify.status().unwrap().success(), "the ledger does not verify");
    }

    async fn all_brokers_are_current(&self) -> bool {
        let Some(replication) = self.stream_replication().await else { return false };
        // The list leaves out the leader.
        let Some(followers) = replication["replicas"].as_array() else { return false };
        let current = followers.iter().filter(|follower| follower["current"] == true && follower["offline"] != true);
        current.count() == BROKER_HOSTS.len() - 1
    }

    async fn all_services_answer(&self) -> bool {
        let instances = discovery::list_instances(&self.connections).await.unwrap();
        instances.len() == SERVICE_HOSTS.len() * ServiceName::ALL.len()
    }

    async fn ledger_answers(&self) -> bool {
        LedgerStream::find(&self.connections.ledger, &Default::default()).await.is_ok()
    }

    /// What JetStream says about the leader and the followers of the ledger's stream. `None` if it does not answer.
    async fn stream_replication(&self) -> Option<Value> {
        let request = async_nats::Request::new().timeout(Some(STREAM_INFO_TIMEOUT));
        let reply = self.connections.ledger.send_request("$JS.API.STREAM.INFO.CREWBUS_main", request).await.ok()?;
        let info: Value = serde_json::from_slice(&reply.payload).ok()?;
        Some(info["cluster"].clone())
    }
}

/// The brokers' address, as the compose file gives it to a service.
fn endpoint(compose: &Compose) -> Endpoint {
    let variables = compose.variables("lease");
    Endpoint { url: variables["CREWBUS_URL"].clone(), ca: Some(variables["CREWBUS_CA"].clone().into()) }
}

async fn connect_as_service(compose: &Compose) -> ServiceConnections {
    let variables = compose.variables("lease");
    let credentials_json = fs::read(&variables["CREWBUS_SERVICE_CREDS"]).unwrap();
    let credentials = serde_json::from_slice(&credentials_json).unwrap();
    ServiceConnections::connect(&endpoint(compose), credentials).await.unwrap()
}

fn chief_token_file() -> PathBuf {
    Path::new(compose::HOME).join("tokens/main/chief")
}
