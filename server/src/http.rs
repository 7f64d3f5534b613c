//! Opens the port on which the gateway serves HTTP.

use std::net::TcpListener;

use anyhow::{Context, Result};
use crewbus_gateway::{Listener, TlsFiles};
use crewbus_protocol::address::bare_host;

use crate::tls::Certificates;

/// A port that is open for the gateway, and the URL that reaches it.
pub struct HttpPort {
    pub listener: Listener,
    pub url: String,
}

impl HttpPort {
    /// Port 0 means any free port.
    pub fn bind(host: &str, port: u16, certificates: Option<&Certificates>) -> Result<Self> {
        let socket = TcpListener::bind((bare_host(host), port)).with_context(|| {
            format!("port {port} of {host} cannot be used for HTTP; choose another with --http-port, or 0 for any")
        })?;

        let scheme = if certificates.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{host}:{}", socket.local_addr()?.port());
        let tls = certificates.map(|files| TlsFiles { certificate: files.certificate.clone(), key: files.key.clone() });
        Ok(Self { listener: Listener { socket, tls }, url })
    }
}
