//! Sends what the other crates report through `tracing` to standard error.

use crewbus_local::environment::variable;

/// Sends what the services, a worker or a judge report to standard error. `CREWBUS_LOG` sets the level.
pub fn start_logging() {
    use tracing_subscriber::{filter::Targets, fmt, prelude::*};
    let level = variable("CREWBUS_LOG").and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    // Only our own crates: the NATS library traces the credentials that it connects with.
    let ours = Targets::new().with_target("crewbus", level);
    tracing_subscriber::registry().with(fmt::layer().with_writer(std::io::stderr).with_target(false)).with(ours).init();
}
