//! Faults on real processes: the cluster of `docker-compose.yml`, with concurrent clients and a checked history.
//!
//! It runs in network and mount namespaces of its own, so it needs Linux, `unshare` and `ip`, but not root.
//! `FAULTS=200 SEED=7` makes a long run; by default each kind of fault comes once.

mod clients;
mod cluster;
mod history;
mod nemesis;

use std::{collections::BTreeMap, process::Command, time::Duration};

use crate::{clients::Clients, cluster::Cluster, nemesis::Fault};

const INSIDE: &str = "CREWBUS_FAULTS_INSIDE";
const UNSHARE: [&str; 8] =
    ["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"];

fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("it is a number"))
}

fn main() {
    // `cargo test WORD` passes the word to every test program.
    if std::env::args().skip(1).any(|word| word == "--list" || !word.starts_with('-') && !"faults".contains(&word)) {
        return;
    }
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default());
    if std::env::var_os(INSIDE).is_some() {
        return tokio::runtime::Runtime::new().unwrap().block_on(suite());
    }
    if !Command::new("unshare")
        .args(UNSHARE)
        .args(["ip", "link"])
        .env("PATH", &path)
        .output()
        .is_ok_and(|output| output.status.success())
    {
        assert!(std::env::var_os("CI").is_none(), "the fault suite needs unshare, ip (iproute2) and user namespaces");
        return eprintln!("SKIPPED the fault suite: it needs Linux with unshare, ip (iproute2) and user namespaces");
    }
    // The namespaces end with the suite, and every process in them. They have no way out, so the broker is fetched first.
    let scratch = tempfile::tempdir().unwrap();
    cluster::fetch_broker(scratch.path());
    let mut suite = Command::new("unshare");
    suite.args(UNSHARE).arg(std::env::current_exe().unwrap()).env(INSIDE, scratch.path()).env("PATH", path);
    if !suite.status().unwrap().success() {
        panic!("the fault suite failed; the processes' logs are in {}", scratch.keep().display());
    }
}

async fn suite() {
    let mut rng = fastrand::Rng::with_seed(number("SEED").unwrap_or(1));
    let mut cluster = Cluster::start(std::env::var(INSIDE).unwrap().as_ref()).await;
    let (clients, mut recoveries) = (Clients::start(&cluster, &mut rng).await, BTreeMap::<Fault, Vec<Duration>>::new());
    let count = number("FAULTS").map_or(Fault::ALL.len(), |count| count as usize);
    for (n, fault) in Fault::ALL.iter().cycle().take(count).enumerate() {
        let recovery = fault.strike(&mut cluster, &clients, &mut rng).await;
        println!("fault {} of {count}: {fault:?}, answering after {} ms", n + 1, recovery.as_millis());
        recoveries.entry(*fault).or_default().push(recovery);
        cluster.heal().await;
        clients.make_progress().await;
    }
    clients.finish(&cluster).await;
    for (fault, mut times) in recoveries {
        times.sort();
        println!(
            "{fault:?}: {} times, answering after {} ms (median) and {} ms (worst)",
            times.len(),
            times[times.len() / 2].as_millis(),
            times[times.len() - 1].as_millis()
        );
    }
    println!("faults: 1 passed, 0 failed");
}
