//! Addresses outside the bus, which only the Chief may name.

use std::net::IpAddr;

use url::Url;

use crate::{Refusal, secret, tools::Word};

data! {
    /// Where an outside agent listens, and how the bus proves itself there.
    pub struct Address {
        #[schemars(length(max = 2_000))]
        pub url: String,
        /// The name of a credential that the bus holds, as `crewbus credential set` keeps them.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub credential: Option<Word>,
        /// The header that carries it. Without this it is a bearer token.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]{0,63}$"))]
        pub auth_header: Option<String>,
    }
}

/// A host without the brackets that a URL puts round an IPv6 address.
pub fn bare_host(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || bare_host(host).parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

/// An HTTP address that may be stored, and to which a credential may go if there is one.
pub fn checked_url(text: &str, has_credential: bool) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or("write an address that begins with https://")?;
    if url.authority().contains('@') {
        return Err("it may name no user");
    }
    if has_credential && url.scheme() == "http" && !url.host_str().is_some_and(is_loopback) {
        return Err("a credential goes to another machine only over https");
    }
    Ok(url)
}

impl Address {
    pub fn check(&self) -> Result<(), Refusal> {
        if secret::find(&self.url).is_some() {
            return Err(Refusal::invalid("url", "it seems to hold a secret; give that with --credential instead"));
        }
        checked_url(&self.url, self.credential.is_some()).map(drop).map_err(|why| Refusal::invalid("url", why))
    }
}
