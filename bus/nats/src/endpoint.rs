//! Where a broker is, and how to connect to it safely.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use async_nats::{ConnectError, ConnectErrorKind, ConnectOptions, ServerAddr};
pub use crewbus_protocol::outside::{bare_host, is_loopback};
use crewbus_protocol::{Code, Refusal};

/// Shorter than the broker's wait for the auth callout. So a refusal means a bad token, and an access service that
/// is down shows as a time-out.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
/// A node that has missed three pings is left for another.
const PING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Endpoint {
    /// One address, or a cluster's with commas between.
    pub url: String,
    /// The certificate to trust in place of the system's.
    pub ca: Option<PathBuf>,
}

/// The library reports a certificate that it does not trust as an I/O error.
pub(crate) fn is_about_tls(error: &ConnectError) -> bool {
    error.kind() == ConnectErrorKind::Tls || error.to_string().contains("certificate")
}

impl Endpoint {
    pub(crate) fn servers(&self) -> Result<Vec<ServerAddr>, Refusal> {
        let servers: Result<_, _> = self.url.split(',').map(|url| url.trim().parse()).collect();
        servers.map_err(|_| {
            Refusal::invalid(
                "CREWBUS_URL",
                "write it as nats://HOST:PORT or tls://HOST:PORT, with commas between several",
            )
        })
    }

    /// Reconnects promptly and for ever, since a countdown may be running. No secret leaves the machine without TLS.
    pub(crate) fn options(&self) -> Result<ConnectOptions, Refusal> {
        let options = ConnectOptions::new()
            .connection_timeout(CONNECT_TIMEOUT)
            .ping_interval(PING)
            .max_reconnects(None)
            .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.saturating_sub(1).min(5) as u64))
            .require_tls(!self.servers()?.iter().all(|server| is_loopback(server.host())));
        Ok(self.ca.iter().cloned().fold(options, ConnectOptions::add_root_certificates))
    }

    pub(crate) fn untrusted(&self, error: &ConnectError) -> Refusal {
        let url = &self.url;
        Code::Unavailable.because(format!(
            "no safe connection can be made to {url} ({error}); off loopback it needs TLS, and CREWBUS_CA names the \
             certificate to trust"
        ))
    }

    /// What tells another crewbus process the same.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        [("CREWBUS_URL", self.url.clone().into())]
            .into_iter()
            .chain(self.ca.clone().map(|ca| ("CREWBUS_CA", ca.into())))
    }
}
