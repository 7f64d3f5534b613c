//! One exchange with an API. No redirect is followed, since the key would go with it.

use std::error::Error;

use reqwest::{
    Client,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::{
    Failure, OUTPUT_BYTES, Trouble,
    catalog::{Format, Vendor},
    failed,
    provider::{Provider, is_loopback, missing},
    too_long,
};

/// It has bearer keys and no sampling parameters.
pub const CURRENT_MESSAGES: &str = "2026-10-21";
/// What gateways and compatible servers know.
const OLDER_MESSAGES: &str = "2023-06-01";

/// A client fixes its proxy and its certificates when it is built. Reading certificates is slow, and a model on
/// loopback seldom needs them.
#[derive(Default)]
pub struct Clients {
    remote: OnceCell<Client>,
    loopback: OnceCell<Client>,
    loopback_tls: OnceCell<Client>,
}

pub struct Endpoint<'a> {
    pub provider: &'a Provider<'a>,
    pub base: Url,
    headers: HeaderMap,
    client: &'a Client,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// A string, if it is not JSON.
    pub body: Value,
}

fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last().unwrap_or(&error).to_string()
}

impl Clients {
    async fn of(&self, base: &Url) -> Result<&Client, Failure> {
        let builder = Client::builder().redirect(Policy::none()).user_agent("crewbus");
        let (cell, builder) = match (is_loopback(base), base.scheme()) {
            (true, "http") => (&self.loopback, builder.no_proxy().tls_certs_only([])),
            (true, _) => (&self.loopback_tls, builder.no_proxy()),
            (false, _) => (&self.remote, builder),
        };
        let build = async || {
            #[allow(
                deprecated,
                reason = "the NATS client uses ring too, and the other provider takes minutes to build"
            )]
            let cryptography = rustls::crypto::ring::default_provider();
            _ = cryptography.install_default();
            let built = tokio::task::spawn_blocking(|| builder.build().map_err(cause)).await;
            built.unwrap_or_else(|error| Err(error.to_string()))
        };
        cell.get_or_try_init(build).await.map_err(|why| failed(format!("cannot set up HTTP: {why}")))
    }
}

pub fn messages_version<'a>(provider: &Provider<'a>, base: &Url) -> &'a str {
    let usual = if base.host_str() == Some("api.anthropic.com") { CURRENT_MESSAGES } else { OLDER_MESSAGES };
    provider.entry.version.as_ref().map_or(usual, |version| version.get_ref())
}

fn headers(provider: &Provider, base: &Url) -> Option<HeaderMap> {
    let (mut headers, version) = (HeaderMap::new(), messages_version(provider, base));
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if provider.format == Format::Messages {
        headers.insert("anthropic-version", version.try_into().ok()?);
    }
    let Some(key) = provider.key() else { return Some(headers) };
    let name = match (&provider.entry.key_header, provider.format) {
        (Some(name), _) => name.get_ref().try_into().ok()?,
        (None, Format::Messages) if version < CURRENT_MESSAGES => HeaderName::from_static("x-api-key"),
        (None, Format::Jules) => HeaderName::from_static("x-goog-api-key"),
        (None, _) => AUTHORIZATION,
    };
    let mut value =
        HeaderValue::try_from(if name == AUTHORIZATION { format!("Bearer {key}") } else { key.into() }).ok()?;
    value.set_sensitive(true);
    headers.insert(name, value);
    Some(headers)
}

impl<'a> Endpoint<'a> {
    pub async fn new(provider: &'a Provider<'a>, clients: &'a Clients) -> Result<Self, Failure> {
        let base = provider.base()?;
        provider.check_key(&base)?;
        let broken = || missing(format!("{} must hold one line", provider.key_variable().unwrap_or_default()));
        let (headers, client) = (headers(provider, &base).ok_or_else(broken)?, clients.of(&base).await?);
        Ok(Self { provider, base, headers, client })
    }

    /// The rest of an address may hold a secret.
    pub fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }

    pub fn about_key(&self) -> String {
        match self.provider.key_variable() {
            Some(variable) if self.provider.known.vendor == Vendor::Qwen => {
                format!("check {variable}, and that it is of the same region as the address")
            }
            Some(variable) => format!("check {variable}"),
            None => format!("name the key's variable as key_variable in [{}]", self.provider.name),
        }
    }

    /// Anthropic's and Perplexity's base addresses leave out `/v1`, but people write it all the same.
    fn url(&self, path: &str) -> Url {
        let (mut url, base) = (self.base.clone(), self.base.path().trim_end_matches('/'));
        let adds_version = self.provider.format == Format::Messages || self.provider.known.vendor == Vendor::Perplexity;
        url.set_path(&format!("{base}{}/{path}", if adds_version && !base.ends_with("/v1") { "/v1" } else { "" }));
        url
    }

    /// With no body, it is a GET.
    pub async fn send(&self, path: &str, body: Option<&Value>) -> Result<Reply, Failure> {
        let request = match body {
            Some(body) => {
                self.client.post(self.url(path)).header(CONTENT_TYPE, "application/json").body(body.to_string())
            }
            None => self.client.get(self.url(path)),
        };
        let lost = |error| {
            let message = format!("no answer from {}: {}; check that it is running", self.origin(), cause(error));
            Failure::new(Trouble::Unreachable, message)
        };
        let (mut response, mut bytes) = (request.headers(self.headers.clone()).send().await.map_err(lost)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(lost)? {
            if bytes.len() + chunk.len() > OUTPUT_BYTES {
                return Err(too_long(OUTPUT_BYTES));
            }
            bytes.extend_from_slice(&chunk);
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(Reply { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
    }
}
