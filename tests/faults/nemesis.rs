//! The faults.

use std::time::{Duration, Instant};

use crewbus_protocol::ServiceName;
use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::{
    clients::{Clients, TTL},
    cluster::{BROKERS, Cluster, SERVERS, address, disk, shell},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillService,
    KillEveryCopyOfAService,
    StopServicePastTtl,
    RestartService,
    IsolateServiceHost,
    KillBrokerLeader,
    StopBrokerPastTtl,
    SplitBrokers,
    FillDisk,
    RollingRestart,
}

use Fault::*;

async fn timed(work: impl Future<Output = ()>) -> Duration {
    let began = Instant::now();
    work.await;
    began.elapsed()
}

/// Packets between the host and the others vanish, with no word to the sender that is not cut off.
fn partition(host: &str, others: &[&str], verb: &str) {
    others
        .iter()
        .filter(|other| **other != host)
        .for_each(|other| shell(&format!("ip -n {host} route {verb} blackhole {}", address(other))));
}

async fn restart(cluster: &mut Cluster, container: usize, signal: Signal) {
    cluster.containers[container].signal(signal);
    cluster.await_exit(container).await;
    cluster.restart(container);
}

impl Fault {
    pub const ALL: [Self; 10] = [
        KillService,
        StopServicePastTtl,
        KillBrokerLeader,
        RestartService,
        IsolateServiceHost,
        StopBrokerPastTtl,
        KillEveryCopyOfAService,
        SplitBrokers,
        FillDisk,
        RollingRestart,
    ];

    /// Gives how long the service took to answer: from the fault or, if the brokers had to elect, from their election.
    pub async fn strike(self, cluster: &mut Cluster, clients: &Clients, rng: &mut Rng) -> Duration {
        let service = [
            ServiceName::Lease,
            ServiceName::Lease,
            ServiceName::Delegation,
            ServiceName::Delegation,
            ServiceName::Access,
        ][rng.usize(..5)];
        let (leader, broker) = (cluster.leader_of(service).await, cluster.broker_leader(None).await);
        let (answer, past_ttl) = (timed(clients.confirm(service)), sleep(TTL + Duration::from_millis(500)));
        match self {
            KillService | RestartService => {
                cluster.containers[leader].signal(if self == KillService { Signal::SIGKILL } else { Signal::SIGTERM });
                let took = timed(cluster.await_exit(leader)).await + answer.await;
                cluster.restart(leader);
                took
            }
            KillEveryCopyOfAService => {
                let copies: Vec<_> = (0..cluster.containers.len())
                    .filter(|n| cluster.containers[*n].service == service.as_str())
                    .collect();
                copies.iter().for_each(|copy| cluster.containers[*copy].signal(Signal::SIGKILL));
                for copy in copies {
                    restart(cluster, copy, Signal::SIGKILL).await;
                }
                answer.await
            }
            StopServicePastTtl => {
                cluster.containers[leader].signal(Signal::SIGSTOP);
                let (took, ()) = tokio::join!(answer, past_ttl);
                cluster.containers[leader].signal(Signal::SIGCONT);
                took
            }
            IsolateServiceHost => {
                let host = cluster.containers[leader].host;
                partition(host, &BROKERS, "add");
                let (took, ()) = tokio::join!(answer, past_ttl);
                partition(host, &BROKERS, "del");
                took
            }
            KillBrokerLeader => {
                cluster.containers[broker].signal(Signal::SIGKILL);
                cluster.await_exit(broker).await;
                cluster.broker_leader(Some(broker)).await;
                let took = answer.await;
                cluster.restart(broker);
                took
            }
            StopBrokerPastTtl => {
                cluster.containers[broker].signal_children(Signal::SIGSTOP);
                past_ttl.await;
                cluster.containers[broker].signal_children(Signal::SIGCONT);
                answer.await
            }
            // Those who are connected to the old leader can still reach it, and nobody else through it.
            SplitBrokers => {
                partition(BROKERS[broker], &BROKERS, "add");
                sleep(Duration::from_millis(rng.u64(3_000..9_000))).await;
                partition(BROKERS[broker], &BROKERS, "del");
                answer.await
            }
            FillDisk => {
                let ballast = format!("{}/ballast", disk(BROKERS[rng.usize(..3)]));
                shell(&format!("cat /dev/zero > {ballast} 2>/dev/null || true"));
                past_ttl.await;
                shell(&format!("rm {ballast}"));
                answer.await
            }
            RollingRestart => {
                for broker in 0..BROKERS.len() {
                    restart(cluster, broker, Signal::SIGTERM).await;
                    cluster.heal().await;
                }
                for host in SERVERS {
                    let own: Vec<_> =
                        (0..cluster.containers.len()).filter(|n| cluster.containers[*n].host == host).collect();
                    own.iter().for_each(|container| cluster.containers[*container].signal(Signal::SIGTERM));
                    for container in own {
                        restart(cluster, container, Signal::SIGTERM).await;
                    }
                    cluster.heal().await;
                }
                answer.await
            }
        }
    }
}
