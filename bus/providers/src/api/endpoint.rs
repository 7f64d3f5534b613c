//! A provider's API, ready to be called: its URL, its headers with the key, and one exchange of request and response.

use reqwest::{
    Client,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::Value;
use url::Url;

use super::clients::{HttpClients, root_cause};
use crate::{
    catalog::{Format, Vendor},
    failure::{Failure, FailureKind},
    limits::MAX_OUTPUT_BYTES,
    provider::Provider,
};

/// From this version on, Anthropic's Messages API takes a bearer key and no sampling parameters.
pub const CURRENT_MESSAGES_VERSION: &str = "2026-10-21";
/// The version that gateways and compatible servers know.
const OLDER_MESSAGES_VERSION: &str = "2023-06-01";

pub struct Endpoint<'a> {
    pub provider: &'a Provider<'a>,
    pub base_url: Url,
    headers: HeaderMap,
    client: &'a Client,
}

pub struct HttpResponse {
    pub status: u16,
    pub headers: HeaderMap,
    /// A body that is not JSON is held as a JSON string.
    pub body: Value,
}

impl<'a> Endpoint<'a> {
    pub async fn new(provider: &'a Provider<'a>, http_clients: &'a HttpClients) -> Result<Self, Failure> {
        let base_url = provider.base_url()?;
        provider.check_key(&base_url)?;
        let Some(headers) = request_headers(provider, &base_url) else {
            let variable = provider.key_variable().unwrap_or_default();
            return Err(Failure::missing(format!("{variable} must hold one line")));
        };
        let client = http_clients.for_url(&base_url).await?;
        Ok(Self { provider, base_url, headers, client })
    }

    /// The part of the URL that messages may show. The rest of it may hold a secret.
    pub fn origin(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    /// What the user should do when the key is refused.
    pub fn key_advice(&self) -> String {
        match self.provider.key_variable() {
            Some(variable) if self.provider.defaults.vendor == Vendor::Qwen => {
                format!("check {variable}, and that it is of the same region as the address")
            }
            Some(variable) => format!("check {variable}"),
            None => format!("name the key's variable as key_variable in [{}]", self.provider.name),
        }
    }

    /// Sends one request: a POST if there is a body, and otherwise a GET. Any HTTP status counts as a response.
    pub async fn send(&self, path: &str, body: Option<&Value>) -> Result<HttpResponse, Failure> {
        let url = self.url_for(path);
        let request = match body {
            Some(body) => self.client.post(url).header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None => self.client.get(url),
        };
        let mut response = request.headers(self.headers.clone()).send().await.map_err(|error| self.no_answer(error))?;

        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.no_answer(error))? {
            if bytes.len() + chunk.len() > MAX_OUTPUT_BYTES {
                return Err(Failure::too_long(MAX_OUTPUT_BYTES));
            }
            bytes.extend_from_slice(&chunk);
        }

        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Ok(HttpResponse { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
    }

    fn url_for(&self, path: &str) -> Url {
        let base_path = self.base_url.path().trim_end_matches('/');
        // Anthropic's and Perplexity's base URLs leave out `/v1`, but people often write it all the same.
        let needs_version =
            self.provider.format == Format::Messages || self.provider.defaults.vendor == Vendor::Perplexity;
        let version = if needs_version && !base_path.ends_with("/v1") { "/v1" } else { "" };

        let mut url = self.base_url.clone();
        url.set_path(&format!("{base_path}{version}/{path}"));
        url
    }

    fn no_answer(&self, error: reqwest::Error) -> Failure {
        let message = format!("no answer from {}: {}; check that it is running", self.origin(), root_cause(error));
        Failure::new(FailureKind::Unreachable, message)
    }
}

/// The version of the Messages API to ask for. Versions are dates, so they can be compared as text.
pub fn messages_version<'a>(provider: &Provider<'a>, base_url: &Url) -> &'a str {
    match &provider.entry.version {
        Some(version) => version.get_ref(),
        None if base_url.host_str() == Some("api.anthropic.com") => CURRENT_MESSAGES_VERSION,
        None => OLDER_MESSAGES_VERSION,
    }
}

/// Returns `None` if the key cannot be a header's value. The other values were checked with the settings.
fn request_headers(provider: &Provider, base_url: &Url) -> Option<HeaderMap> {
    let version = messages_version(provider, base_url);
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    if provider.format == Format::Messages {
        headers.insert("anthropic-version", version.try_into().ok()?);
    }

    let Some(key) = provider.key() else { return Some(headers) };
    let key_header = match (&provider.entry.key_header, provider.format) {
        (Some(name), _) => name.get_ref().try_into().ok()?,
        (None, Format::Messages) if version < CURRENT_MESSAGES_VERSION => HeaderName::from_static("x-api-key"),
        (None, Format::Jules) => HeaderName::from_static("x-goog-api-key"),
        (None, _) => AUTHORIZATION,
    };
    let text = if key_header == AUTHORIZATION { format!("Bearer {key}") } else { key.to_owned() };
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    headers.insert(key_header, value);
    Some(headers)
}
