//! The cluster's hosts, with their network and their disks.
//!
//! A host is a network namespace, and a bridge joins them all. Everything here changes mounts or routes, so it must run
//! inside the suite's own namespaces.

use std::{fs, path::Path, process::Command};

/// Each of these hosts runs one broker. Its compose service has the same name.
pub const BROKER_HOSTS: [&str; 3] = ["nats-1", "nats-2", "nats-3"];

/// Each of these hosts runs one process for every service.
pub const SERVICE_HOSTS: [&str; 2] = ["serve-1", "serve-2"];

const DISK_SIZE: &str = "256m";

/// Makes all the hosts, and a small disk in memory for each broker. `/srv` becomes a folder in `scratch`.
pub fn create(scratch: &Path) {
    let mut hosts_file = String::from("127.0.0.1 localhost\n");
    for host in BROKER_HOSTS {
        hosts_file.push_str(&format!("{} {host}\n", address(host)));
    }
    fs::write(scratch.join("hosts"), hosts_file).unwrap();

    let scratch = scratch.display();
    shell(&format!(
        "mount --bind {scratch}/hosts /etc/hosts
         mount -t tmpfs none /run
         mkdir {scratch}/srv
         mount --bind {scratch}/srv /srv
         ip link set lo up
         ip link add switch type bridge
         ip address add 192.0.2.1/24 dev switch
         ip link set switch up"
    ));

    for host in BROKER_HOSTS.into_iter().chain(SERVICE_HOSTS) {
        let address = address(host);
        shell(&format!(
            "ip netns add {host}
             ip link add {host} type veth peer name eth0 netns {host}
             ip link set {host} master switch up
             ip -n {host} address add {address}/24 dev eth0
             ip -n {host} link set eth0 up
             ip -n {host} link set lo up"
        ));
    }

    for host in BROKER_HOSTS {
        let disk = disk(host);
        shell(&format!("mkdir -p {disk}; mount -t tmpfs -o size={DISK_SIZE} none {disk}"));
    }
}

/// Drops every packet from `host` to the brokers on other hosts. Those brokers get no error, only silence.
pub fn cut_off_from_brokers(host: &str) {
    change_blackhole_routes(host, "add");
}

/// Undoes `cut_off_from_brokers`.
pub fn reconnect_to_brokers(host: &str) {
    change_blackhole_routes(host, "del");
}

fn change_blackhole_routes(host: &str, action: &str) {
    for broker_host in BROKER_HOSTS {
        if broker_host != host {
            shell(&format!("ip -n {host} route {action} blackhole {}", address(broker_host)));
        }
    }
}

/// Writes a file that takes all the free space on a broker's disk.
pub fn fill_disk(broker_host: &str) {
    // `cat` ends by failing, when the disk is full.
    shell(&format!("cat /dev/zero > {}/filler 2>/dev/null || true", disk(broker_host)));
}

/// Undoes `fill_disk`.
pub fn free_disk(broker_host: &str) {
    shell(&format!("rm {}/filler", disk(broker_host)));
}

fn address(host: &str) -> String {
    let index = BROKER_HOSTS.into_iter().chain(SERVICE_HOSTS).position(|name| name == host).unwrap();
    format!("192.0.2.{}", 10 + index)
}

fn disk(broker_host: &str) -> String {
    format!("/srv/crewbus/data/{broker_host}")
}

fn shell(script: &str) {
    let status = Command::new("sh").args(["-ec", script]).status().unwrap();
    assert!(status.success(), "{script}");
}
