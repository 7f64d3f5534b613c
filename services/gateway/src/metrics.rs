//! `/metrics`: the metrics of every process's replicas, in Prometheus's text format.

use axum::{extract::State, http::header, response::IntoResponse};
use crewbus_http::incoming::{CallerClient, HttpRefusal};
use crewbus_nats::discovery::{Instance, ReplicaMetrics, list_instances};
use crewbus_protocol::{Code, Workspace, access::Whoami};

use crate::SharedState;

struct Metric {
    /// The name without its prefix, `crewbus_`. One that ends in `_total` is a counter, and any other is a gauge.
    name: &'static str,
    help: &'static str,
    read: fn(&ReplicaMetrics) -> f64,
}

const METRICS: [Metric; 8] = [
    Metric { name: "leading", help: "Whether this process leads the service.", read: |replica| replica.leading.into() },
    Metric {
        name: "takeovers_total",
        help: "Times that this process has become the leader.",
        read: |replica| replica.takeovers as f64,
    },
    Metric {
        name: "requests_total",
        help: "Requests received, repeats included.",
        read: |replica| replica.requests as f64,
    },
    Metric { name: "refusals_total", help: "Replies that were refusals.", read: |replica| replica.refusals as f64 },
    Metric { name: "records_total", help: "Records stored.", read: |replica| replica.records as f64 },
    Metric {
        name: "record_bytes_total",
        help: "The size of those records.",
        read: |replica| replica.record_bytes as f64,
    },
    Metric {
        name: "barriers_total",
        help: "Writes that only confirmed the leadership.",
        read: |replica| replica.barriers as f64,
    },
    Metric {
        name: "write_seconds_total",
        help: "Time spent waiting for records and barriers.",
        read: |replica| replica.write_seconds,
    },
];

/// One scrape covers every process, but only the workspace of the caller's token.
pub async fn scrape(
    State(SharedState(state)): State<SharedState>,
    CallerClient(caller): CallerClient,
) -> Result<impl IntoResponse, HttpRefusal> {
    let client = caller?;
    // The client may come from the pool, so only a call shows that its token has not been revoked.
    client.call(&Whoami {}).await?;

    let instances =
        list_instances(&state.connections).await.map_err(|error| Code::Unavailable.because(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], render(&instances, client.workspace())))
}

fn render(instances: &[Instance], workspace: &Workspace) -> String {
    let mut page = String::new();
    for Metric { name, help, read } in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        page += &format!("# HELP crewbus_{name} {help}\n# TYPE crewbus_{name} {kind}\n");

        for instance in instances {
            let service = instance.metadata.service;
            let process_id = &instance.process_id;
            for entry in instance.workspaces.iter().filter(|entry| entry.workspace == *workspace) {
                let labels = format!(r#"workspace="{workspace}",service="{service}",process="{process_id:.8}""#);
                page += &format!("crewbus_{name}{{{labels}}} {}\n", read(&entry.metrics));
            }
        }
    }
    page
}
