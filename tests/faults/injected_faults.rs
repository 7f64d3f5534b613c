//! The test: inject one fault after another, and then check that the clients saw nothing but delays.

use std::{collections::BTreeMap, path::Path, time::Duration};

use fastrand::Rng;

use crate::{clients::Clients, cluster::Cluster, fault::Fault};

mod needs_namespaces {
    use crate::namespaces::run_in_namespaces;

    #[test]
    #[ignore = "needs user namespaces"]
    fn clients_see_only_delays_and_no_write_is_lost() {
        let test_name = "injected_faults::needs_namespaces::clients_see_only_delays_and_no_write_is_lost";
        run_in_namespaces(test_name, |scratch| {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(super::run_suite(scratch));
        });
    }
}

async fn run_suite(scratch: &Path) {
    let mut rng = Rng::with_seed(number_from_env("SEED").unwrap_or(1));
    let fault_count = number_from_env("FAULTS").map_or(Fault::ALL.len(), |count| count as usize);

    let mut cluster = Cluster::start(scratch).await;
    let clients = Clients::start(&cluster, &mut rng).await;

    let mut recovery_times: BTreeMap<Fault, Vec<Duration>> = BTreeMap::new();
    for number in 1..=fault_count {
        let fault = Fault::ALL[(number - 1) % Fault::ALL.len()];
        let recovery_time = fault.inject(&mut cluster, &clients, &mut rng).await;
        println!("fault {number} of {fault_count}: {fault:?}, answering after {} ms", recovery_time.as_millis());
        recovery_times.entry(fault).or_default().push(recovery_time);

        cluster.wait_until_recovered().await;
        clients.wait_for_progress().await;
    }

    clients.stop_and_check().await;
    cluster.assert_ledger_verifies();
    print_summary(recovery_times);
}

fn number_from_env(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, but it is {text:?}")))
}

fn print_summary(recovery_times: BTreeMap<Fault, Vec<Duration>>) {
    for (fault, mut times) in recovery_times {
        times.sort();
        let count = times.len();
        let median_ms = times[count / 2].as_millis();
        let worst_ms = times[count - 1].as_millis();
        println!("{fault:?}: {count} times, answering after {median_ms} ms (median) and {worst_ms} ms (worst)");
    }
}
