//! The HTTP clients, each built on first use. None follows a redirect, since the key would be sent along.

use std::error::Error;

use reqwest::{Client, ClientBuilder, redirect::Policy};
use tokio::sync::OnceCell;
use url::Url;

use crate::{failure::Failure, provider::is_loopback};

/// There are three, because a client's proxy and certificates are fixed when it is built. A server on loopback must not
/// be reached through a proxy, and it seldom needs the certificates, which are slow to read.
#[derive(Default)]
pub struct HttpClients {
    remote: OnceCell<Client>,
    loopback: OnceCell<Client>,
    loopback_tls: OnceCell<Client>,
}

impl HttpClients {
    pub async fn for_url(&self, url: &Url) -> Result<&Client, Failure> {
        let builder = Client::builder().redirect(Policy::none()).user_agent("crewbus");
        let (cell, builder) = if !is_loopback(url) {
            (&self.remote, builder)
        } else if url.scheme() == "http" {
            (&self.loopback, builder.no_proxy().tls_certs_only([]))
        } else {
            (&self.loopback_tls, builder.no_proxy())
        };
        let client = cell.get_or_try_init(|| build(builder)).await;
        client.map_err(|reason| Failure::other(format!("cannot set up HTTP: {reason}")))
    }
}

async fn build(builder: ClientBuilder) -> Result<Client, String> {
    #[allow(deprecated, reason = "the NATS client uses ring too, and the other provider takes minutes to build")]
    let cryptography = rustls::crypto::ring::default_provider();
    // This fails only if the process has already installed a provider, which serves as well.
    _ = cryptography.install_default();

    match tokio::task::spawn_blocking(|| builder.build()).await {
        Ok(built) => built.map_err(root_cause),
        Err(error) => Err(error.to_string()),
    }
}

/// The innermost cause of an error. The URL is left out, since it may hold a secret.
pub fn root_cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}
