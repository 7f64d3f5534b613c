//! The processes' meters, in Prometheus's text format.

use std::fmt::Write;

use crewbus_nats::discovery::{Instance, ReplicaMetrics};
use crewbus_protocol::Workspace;

type Metric = (&'static str, &'static str, fn(&ReplicaMetrics) -> f64);

const METRICS: [Metric; 8] = [
    ("leading", "Whether this process leads the service.", |meter| meter.leading.into()),
    ("takeovers_total", "Times that this process has become the leader.", |meter| meter.takeovers as f64),
    ("requests_total", "Requests received, repeats included.", |meter| meter.requests as f64),
    ("refusals_total", "Replies that were refusals.", |meter| meter.refusals as f64),
    ("records_total", "Records stored.", |meter| meter.records as f64),
    ("record_bytes_total", "The size of those records.", |meter| meter.record_bytes as f64),
    ("barriers_total", "Writes that only confirmed the leadership.", |meter| meter.barriers as f64),
    ("write_seconds_total", "Time spent waiting for records and barriers.", |meter| meter.write_seconds),
];

/// Only one workspace's, since the token that asks is only one workspace's.
pub fn render(instances: &[Instance], workspace: &Workspace) -> String {
    let mut page = String::new();
    for (name, help, read) in METRICS {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(page, "# HELP crewbus_{name} {help}\n# TYPE crewbus_{name} {kind}");
        for Instance { process_id: id, metadata, workspaces: endpoints, .. } in instances {
            for reading in endpoints.iter().filter(|reading| reading.workspace == *workspace) {
                let (service, value) = (metadata.service, read(&reading.metrics));
                _ = writeln!(
                    page,
                    r#"crewbus_{name}{{workspace="{workspace}",service="{service}",process="{id:.8}"}} {value}"#
                );
            }
        }
    }
    page
}
