//! The jobs that run in the process that leads the service.
//!
//! One loop asks the rules which deliveries are pending, and starts a job for each. An external agent has at most one
//! job in each conversation. So it gets that conversation's envelopes in order, and a slow agent delays no other.

mod delivery;

use std::time::Duration;

use crewbus_http::{JOB_RETRY_DELAY, KeyedJobs, outgoing::OutgoingClient};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code,
    ofp::{ListPendingDeliveries, ShowDelivery},
};
use tokio::time::sleep;

/// How long the bus may hold a request that waits for a change. The request is then sent again.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(3_600);
/// How long a job waits for the bus to answer one request.
const JOB_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs the adapter's jobs until the future is dropped. `client` must be the service's own, which speaks as `bus-ofp`.
pub async fn run_jobs(client: Client, http: OutgoingClient) -> ! {
    let job_client = client.clone().with_timeout(JOB_REQUEST_TIMEOUT);
    let mut jobs = KeyedJobs::default();
    let mut known_version = None;
    loop {
        // The version is taken so that, after a job ends, the next request is answered at once. That job may have to
        // be started again even though the state has not changed.
        let request = ListPendingDeliveries { version: known_version.take() };
        let reply = tokio::select! {
            reply = client.wait(&request, LONG_POLL_TIMEOUT) => reply,
            () = jobs.join_next() => continue,
        };
        let pending = match reply {
            Ok(pending) => pending,
            Err(refusal) => {
                tracing::debug!("the ofp service's pending deliveries could not be read: {refusal}");
                sleep(JOB_RETRY_DELAY).await;
                continue;
            }
        };
        known_version = Some(pending.version);

        for target in pending.deliveries {
            jobs.start_if_absent(target.clone(), run_delivery_job(target, job_client.clone(), http.clone()));
        }
    }
}

/// If the bus fails, the delivery stays pending and this job is started again.
async fn run_delivery_job(target: ShowDelivery, client: Client, http: OutgoingClient) {
    match delivery::deliver_next(&target, &client, &http).await {
        Ok(()) => {}
        // Nothing waits for this agent any more, so there is nothing to retry.
        Err(refusal) if refusal.code == Code::NotFound => {}
        Err(refusal) => {
            tracing::debug!("a delivery to {} in {} will be tried again: {refusal}", target.name, target.id);
            sleep(JOB_RETRY_DELAY).await;
        }
    }
}
