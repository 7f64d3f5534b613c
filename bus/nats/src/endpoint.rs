//! Where a broker is, and how to connect to it safely.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
use crewbus_protocol::{Code, Refusal, address::is_loopback};

/// This is shorter than the broker's wait for the auth callout. So a rejection always means a bad token, and an access
/// service that is down shows as a timeout.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// After three missed pings, the client moves to another node.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// The first reconnection is immediate, and each later one waits this much longer, up to the maximum.
const RECONNECT_DELAY_STEP_MS: usize = 50;
const MAX_RECONNECT_DELAY_STEPS: usize = 5;

/// The address of a broker.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// One address, or the addresses of a cluster's nodes with commas between them.
    pub url: String,
    /// The certificate to trust in place of the system's.
    pub ca: Option<PathBuf>,
}

impl Endpoint {
    /// The environment variables that point another crewbus process at the same broker.
    pub fn env_vars(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let mut variables = vec![("CREWBUS_URL", OsString::from(&self.url))];
        if let Some(ca) = &self.ca {
            variables.push(("CREWBUS_CA", ca.into()));
        }
        variables.into_iter()
    }

    pub(crate) fn servers(&self) -> Result<Vec<ServerAddr>, Refusal> {
        let servers: Result<_, _> = self.url.split(',').map(|url| url.trim().parse()).collect();
        servers.map_err(|_| {
            Refusal::invalid(
                "CREWBUS_URL",
                "write it as nats://HOST:PORT or tls://HOST:PORT, with commas between several",
            )
        })
    }

    /// The options that every connection has.
    ///
    /// It reconnects promptly and for ever, since a lease's TTL may be running out. It requires TLS unless every server
    /// is on loopback, so that no secret leaves the machine in the clear.
    pub(crate) fn connect_options(&self) -> Result<ConnectOptions, Refusal> {
        let is_local = self.servers()?.iter().all(|server| is_loopback(server.host()));
        let mut options = ConnectOptions::new()
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(reconnect_delay)
            .require_tls(!is_local);
        if let Some(ca) = &self.ca {
            options = options.add_root_certificates(ca.clone());
        }
        Ok(options)
    }

    /// Explains an error for which [`is_tls_error`] is true.
    pub(crate) fn tls_refusal(&self, error: &ConnectError) -> Refusal {
        let url = &self.url;
        Code::Unavailable.because(format!(
            "no safe connection can be made to {url} ({error}); off loopback it needs TLS, and CREWBUS_CA names the \
             certificate to trust"
        ))
    }
}

fn reconnect_delay(attempt: usize) -> Duration {
    let steps = attempt.saturating_sub(1).min(MAX_RECONNECT_DELAY_STEPS);
    Duration::from_millis((steps * RECONNECT_DELAY_STEP_MS) as u64)
}

/// The error's kind is not enough, because the library reports an untrusted certificate as an I/O error.
pub(crate) fn is_tls_error(error: &ConnectError) -> bool {
    error.kind() == ConnectErrorKind::Tls || error.to_string().contains("certificate")
}
