//! The settings that the bus takes from its environment and from the machine.

use std::{num::NonZeroU8, path::PathBuf};

use crewbus_http::UrlAllowlist;
use crewbus_local::{
    environment::{parse_variable, variable},
    home::Home,
};
use crewbus_protocol::{Refusal, address::parse_http_url, limits::Quotas};
use serde::Deserialize;

const DEFAULT_EVAL_CONCURRENCY: NonZeroU8 = NonZeroU8::new(4).unwrap();

/// The settings of the jobs that run beside the services.
#[derive(Clone)]
pub struct JobSettings {
    /// The agents' health URLs that the gateway may call. With no list, it calls none.
    pub probe_allowlist: Option<UrlAllowlist>,
    /// The URLs to which the A2A adapter may send push notifications.
    pub push_allowlist: UrlAllowlist,
    /// How many eval cases the runner works on at once.
    pub eval_concurrency: NonZeroU8,
}

impl JobSettings {
    pub fn from_environment() -> Result<Self, Refusal> {
        Ok(Self {
            probe_allowlist: parse_variable("CREWBUS_PROBE")?,
            push_allowlist: parse_variable("CREWBUS_A2A_PUSH")?.unwrap_or_default(),
            eval_concurrency: parse_variable("CREWBUS_EVAL_CONCURRENCY")?.unwrap_or(DEFAULT_EVAL_CONCURRENCY),
        })
    }
}

/// Reads `CREWBUS_QUOTAS`, which is the inside of a TOML table, such as `leases = 50, waiters = 10`.
pub fn quotas() -> Result<Quotas, Refusal> {
    let table = format!("{{ {} }}", variable("CREWBUS_QUOTAS").unwrap_or_default());
    let quotas = toml::de::ValueDeserializer::parse(&table).and_then(Quotas::deserialize);
    quotas.map_err(|error| Refusal::invalid("CREWBUS_QUOTAS", error.message()))
}

/// Reads `CREWBUS_PUBLIC_URL`, the address at which others reach the gateway. The result has no slash at its end.
pub fn public_url() -> Result<Option<String>, Refusal> {
    let Some(url) = variable("CREWBUS_PUBLIC_URL") else { return Ok(None) };
    parse_http_url(&url, false).map_err(|problem| Refusal::invalid("CREWBUS_PUBLIC_URL", problem))?;
    Ok(Some(url.trim_end_matches('/').to_owned()))
}

/// Where the home's own broker keeps its configuration, credentials, log and data.
pub fn broker_directory(home: &Home) -> PathBuf {
    home.join("broker")
}

/// The number of threads for the services, and also for the broker, when both run on this machine.
///
/// Each gets half the cores. With more threads than cores, both spend time at every wake-up searching for work.
pub fn threads_per_process() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
}
