//! What `up` and `serve` take from their environment and flags, before any service starts.

use anyhow::{Context, Result};
use crewbus_gateway::Port;
use crewbus_local::environment::variable;
use crewbus_nats::bare_host;
use crewbus_protocol::{Refusal, address::parse_http_url, limits::Quotas};
use crewbus_replica::ReplicaSettings;

use crate::bus::tls::{self, Certificates};

/// `CREWBUS_QUOTAS` is the inside of a TOML table, such as `leases = 50, waiters = 10`.
pub fn settings() -> Result<ReplicaSettings> {
    let text = format!("{{ {} }}", variable("CREWBUS_QUOTAS").unwrap_or_default());
    let quotas = toml::de::ValueDeserializer::parse(&text).and_then(<Quotas as serde::Deserialize>::deserialize);
    Ok(ReplicaSettings {
        quotas: quotas.map_err(|error| Refusal::invalid("CREWBUS_QUOTAS", error.message()))?,
        ..ReplicaSettings::default()
    })
}

pub fn public_url() -> Result<Option<String>, Refusal> {
    let Some(url) = variable("CREWBUS_PUBLIC_URL") else { return Ok(None) };
    parse_http_url(&url, false).map_err(|why| Refusal::invalid("CREWBUS_PUBLIC_URL", why))?;
    Ok(Some(url.trim_end_matches('/').to_owned()))
}

pub fn bind_http(host: &str, port: u16, tls: Option<&Certificates>) -> Result<(Port, String)> {
    let listener = std::net::TcpListener::bind((bare_host(host), port));
    let listener = listener.with_context(|| {
        format!("port {port} of {host} cannot be used for HTTP; choose another with --http-port, or 0 for any")
    })?;
    let url = format!("http{}://{host}:{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?.port());
    tls::install_provider();
    Ok((Port { listener, tls: tls.map(|tls| (tls.cert.clone(), tls.key.clone())) }, url))
}
