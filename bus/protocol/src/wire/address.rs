//! HTTP addresses that the bus calls, such as those of remote agents. Only the Chief may set one.

use std::net::IpAddr;

use url::Url;

use super::error::Refusal;
use crate::{common::names::Identifier, secret};

data! {
    /// Where an external agent listens, and how the bus authenticates there.
    pub struct Address {
        #[schemars(length(max = 2_000))]
        pub url: String,
        /// The name of a credential that was stored with `crewbus credential set`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub credential: Option<Identifier>,
        /// The header that carries the credential. If absent, the credential is sent as a bearer token.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]{0,63}$"))]
        pub auth_header: Option<String>,
    }
}

impl Address {
    /// Checks the rules that a schema cannot state.
    pub fn check(&self) -> Result<(), Refusal> {
        if secret::find_line(&self.url).is_some() {
            return Err(Refusal::invalid("url", "it seems to hold a secret; give that with --credential instead"));
        }
        parse_http_url(&self.url, self.credential.is_some()).map_err(|problem| Refusal::invalid("url", problem))?;
        Ok(())
    }
}

/// A host without the brackets that a URL puts around an IPv6 address.
pub fn bare_host(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || bare_host(host).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// Parses an HTTP or HTTPS URL that is safe to store. If a credential will be sent to it, it must be safe for that too.
pub fn parse_http_url(text: &str, has_credential: bool) -> Result<Url, &'static str> {
    let url = match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => url,
        _ => return Err("write an address that begins with https://"),
    };
    if url.authority().contains('@') {
        return Err("it must have no user name or password");
    }
    if has_credential && url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return Err("a credential goes to another machine only over https");
    }
    Ok(url)
}
