//! Sends what the other crates report through `tracing` to standard error.

use crewbus_local::environment::variable;
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Starts logging for the rest of the process. Later calls do nothing. `CREWBUS_LOG` sets the level.
pub fn start_logging() {
    let level = variable("CREWBUS_LOG").and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Other crates are left out, because the NATS library traces the credentials that it connects with.
    let only_crewbus = Targets::new().with_target("crewbus", level);
    let to_stderr = fmt::layer().with_writer(std::io::stderr).with_target(false);
    // This fails only if logging has been started already.
    _ = tracing_subscriber::registry().with(to_stderr).with(only_crewbus).try_init();
}
