//! The kinds of fault, and how each is injected and undone.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crewbus_protocol::ServiceName;
use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::{
    clients::Clients,
    cluster::{Cluster, ContainerIndex},
    hosts::{self, BROKER_HOSTS, SERVICE_HOSTS},
    lock::TTL,
};

/// A fault that lasts this long outlasts every grant that is not renewed.
const PAST_TTL: Duration = TTL.saturating_add(Duration::from_millis(500));

/// How long the brokers stay split.
const SPLIT_MS: Range<u64> = 3_000..9_000;

/// The services that a fault may hit. Those that hold the locks are listed twice, so they are hit twice as often.
const TARGET_SERVICES: [ServiceName; 5] =
    [ServiceName::Lease, ServiceName::Lease, ServiceName::Delegation, ServiceName::Delegation, ServiceName::Access];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// SIGKILL for a service's leader.
    KillService,
    /// SIGKILL for every process of a service.
    KillEveryCopyOfAService,
    /// SIGSTOP for a service's leader, for longer than the TTL.
    StopServicePastTtl,
    /// SIGTERM for a service's leader.
    RestartService,
    /// The host of a service's leader is cut off from the brokers.
    IsolateServiceHost,
    /// SIGKILL for the brokers' leader.
    KillBrokerLeader,
    /// SIGSTOP for the brokers' leader, for longer than the TTL.
    StopBrokerPastTtl,
    /// The brokers' leader is cut off from the other two. Its clients can still reach it, but nobody else through it.
    SplitBrokers,
    /// One broker's disk is full, for about as long as the TTL.
    FillDisk,
    /// Each broker, and then each host of services, restarts in turn.
    RollingRestart,
}

impl Fault {
    /// Every kind, in the order in which a run injects them.
    pub const ALL: [Self; 10] = [
        Self::KillService,
        Self::StopServicePastTtl,
        Self::KillBrokerLeader,
        Self::RestartService,
        Self::IsolateServiceHost,
        Self::StopBrokerPastTtl,
        Self::KillEveryCopyOfAService,
        Self::SplitBrokers,
        Self::FillDisk,
        Self::RollingRestart,
    ];

    /// Injects the fault and undoes it. Returns how long a randomly chosen service took to answer again.
    /// `docs/reliability.md` says from which moment each kind is timed.
    pub async fn inject(self, cluster: &mut Cluster, clients: &Clients, rng: &mut Rng) -> Duration {
        let service = TARGET_SERVICES[rng.usize(..TARGET_SERVICES.len())];
        let service_leader = cluster.service_leader(service).await;
        let broker_leader = cluster.broker_leader(None).await;

        let mut target = Target { cluster, clients, service, service_leader, broker_leader };
        match self {
            Self::KillService => target.end_service_leader(Signal::SIGKILL).await,
            Self::KillEveryCopyOfAService => target.kill_every_copy_of_service().await,
            Self::StopServicePastTtl => target.stop_service_leader().await,
            Self::RestartService => target.end_service_leader(Signal::SIGTERM).await,
            Self::IsolateServiceHost => target.isolate_service_host().await,
            Self::KillBrokerLeader => target.kill_broker_leader().await,
            Self::StopBrokerPastTtl => target.stop_broker_leader().await,
            Self::SplitBrokers => target.split_brokers(Duration::from_millis(rng.u64(SPLIT_MS))).await,
            Self::FillDisk => target.fill_disk(BROKER_HOSTS[rng.usize(..BROKER_HOSTS.len())]).await,
            Self::RollingRestart => target.restart_everything_in_turn().await,
        }
    }
}

/// What one fault acts on. Each method that injects a fault returns the time that `service` took to recover.
struct Target<'a> {
    cluster: &'a mut Cluster,
    clients: &'a Clients,
    service: ServiceName,
    service_leader: ContainerIndex,
    broker_leader: ContainerIndex,
}

impl Target<'_> {
    async fn end_service_leader(&mut self, signal: Signal) -> Duration {
        self.cluster.containers[self.service_leader].signal(signal);
        let signaled_at = Instant::now();
        self.cluster.wait_for_exit(self.service_leader).await;
        self.clients.wait_for_answer(self.service).await;
        let recovery_time = signaled_at.elapsed();

        self.cluster.start_again(self.service_leader);
        recovery_time
    }

    async fn kill_every_copy_of_service(&mut self) -> Duration {
        let copies = self.cluster.find_containers(|container| container.service == self.service.as_str());
        self.restart_together(&copies, Signal::SIGKILL).await;
        self.time_next_answer().await
    }

    async fn stop_service_leader(&self) -> Duration {
        let leader = &self.cluster.containers[self.service_leader];
        leader.signal(Signal::SIGSTOP);
        let (recovery_time, ()) = tokio::join!(self.time_next_answer(), sleep(PAST_TTL));
        leader.signal(Signal::SIGCONT);
        recovery_time
    }

    async fn isolate_service_host(&self) -> Duration {
        let host = self.cluster.containers[self.service_leader].host;
        hosts::cut_off_from_brokers(host);
        let (recovery_time, ()) = tokio::join!(self.time_next_answer(), sleep(PAST_TTL));
        hosts::reconnect_to_brokers(host);
        recovery_time
    }

    async fn kill_broker_leader(&mut self) -> Duration {
        self.cluster.containers[self.broker_leader].signal(Signal::SIGKILL);
        self.cluster.wait_for_exit(self.broker_leader).await;

        // The time starts once the other brokers have elected a leader.
        self.cluster.broker_leader(Some(self.broker_leader)).await;
        let recovery_time = self.time_next_answer().await;

        self.cluster.start_again(self.broker_leader);
        recovery_time
    }

    async fn stop_broker_leader(&self) -> Duration {
        let leader = &self.cluster.containers[self.broker_leader];
        leader.signal_children(Signal::SIGSTOP);
        sleep(PAST_TTL).await;
        leader.signal_children(Signal::SIGCONT);
        self.time_next_answer().await
    }

    async fn split_brokers(&self, length: Duration) -> Duration {
        let host = self.cluster.containers[self.broker_leader].host;
        hosts::cut_off_from_brokers(host);
        sleep(length).await;
        hosts::reconnect_to_brokers(host);
        self.time_next_answer().await
    }

    async fn fill_disk(&self, broker_host: &str) -> Duration {
        // The time that it takes to fill the disk is part of the fault's length.
        let end_of_fault = sleep(PAST_TTL);
        hosts::fill_disk(broker_host);
        end_of_fault.await;
        hosts::free_disk(broker_host);
        self.time_next_answer().await
    }

    async fn restart_everything_in_turn(&mut self) -> Duration {
        for host in BROKER_HOSTS.into_iter().chain(SERVICE_HOSTS) {
            let containers = self.cluster.find_containers(|container| container.host == host);
            self.restart_together(&containers, Signal::SIGTERM).await;
            self.cluster.wait_until_recovered().await;
        }
        self.time_next_answer().await
    }

    /// Signals all these containers at once, and starts each again when it has exited.
    async fn restart_together(&mut self, containers: &[ContainerIndex], signal: Signal) {
        for &index in containers {
            self.cluster.containers[index].signal(signal);
        }
        for &index in containers {
            self.cluster.wait_for_exit(index).await;
            self.cluster.start_again(index);
        }
    }

    async fn time_next_answer(&self) -> Duration {
        let asked_at = Instant::now();
        self.clients.wait_for_answer(self.service).await;
        asked_at.elapsed()
    }
}
