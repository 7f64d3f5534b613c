//! HTTP calls to outside agents and tools. A call goes only to the given address: it uses no proxy and follows no
//! redirect.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use backon::Retryable;
use crewbus_protocol::{
    address::Address,
    secret::{self, REDACTED},
    shorten,
};
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect::Policy,
};
use serde_json::Value;

/// The pauses before each retry of a request that was not delivered. They are longer and fewer than those of the bus's
/// own retry helper, since the server is somebody else's.
const RETRY_DELAYS: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REASON_CHARS: usize = 500;

/// Why a call has no usable answer. Each variant holds the details.
///
/// It is displayed as the rest of a sentence that begins with the name of whoever was called.
#[derive(Debug)]
pub enum OutgoingError {
    /// The request was certainly not acted on, so it is safe to send again.
    NotDelivered(String),
    /// The request may have been acted on.
    NoResponse(String),
    Refused(String),
    InvalidResponse(String),
}

impl fmt::Display for OutgoingError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (summary, reason) = match self {
            Self::NotDelivered(reason) => ("cannot be reached", reason),
            Self::NoResponse(reason) => ("did not answer", reason),
            Self::Refused(reason) => ("refused", reason),
            Self::InvalidResponse(reason) => ("gave an answer that cannot be used", reason),
        };
        write!(formatter, "{summary}: {}", shorten(&secret::redact(reason), MAX_REASON_CHARS))
    }
}

impl From<reqwest::Error> for OutgoingError {
    fn from(error: reqwest::Error) -> Self {
        let was_never_sent = error.is_connect() || error.is_builder();
        let reason = if error.is_timeout() {
            "it took too long".to_owned()
        } else {
            anyhow::Error::new(error.without_url()).root_cause().to_string()
        };
        if was_never_sent { Self::NotDelivered(reason) } else { Self::NoResponse(reason) }
    }
}

/// Builds requests that carry an address's credential, and removes that credential from what comes back.
#[derive(Clone)]
pub struct OutgoingClient {
    /// It is built on first use, because reading the machine's certificates takes a while and most buses call nobody.
    client: Arc<LazyLock<reqwest::Result<Client>>>,
    /// Each credential is a file in this directory.
    credentials_directory: PathBuf,
}

impl OutgoingClient {
    pub fn new(credentials_directory: PathBuf) -> Self {
        Self { client: Arc::new(LazyLock::new(build_client)), credentials_directory }
    }

    /// Starts a request that has the address's credential. `url` must be the address itself, or lie under it.
    pub fn request(&self, method: Method, url: &str, address: &Address) -> Result<RequestBuilder, OutgoingError> {
        let client =
            LazyLock::force(&self.client).as_ref().map_err(|error| OutgoingError::NotDelivered(error.to_string()))?;
        let request = client.request(method, url);
        let Some(credential) = self.read_credential(address)? else { return Ok(request) };

        let (header_name, text) = match &address.auth_header {
            Some(name) => (name.as_str(), credential),
            None => (AUTHORIZATION.as_str(), format!("Bearer {credential}")),
        };
        let Ok(mut value) = HeaderValue::try_from(text) else {
            return Err(OutgoingError::NotDelivered("its credential must be one line".to_owned()));
        };
        value.set_sensitive(true);
        Ok(request.header(header_name, value))
    }

    /// Hides the address's credential, and anything else that looks like a secret. Some agents quote our headers back.
    pub fn redact_text(&self, address: &Address, text: &str) -> String {
        match self.read_credential(address) {
            Ok(Some(credential)) => secret::redact(&text.replace(&credential, REDACTED)).into_owned(),
            _ => secret::redact(text).into_owned(),
        }
    }

    /// Hides the address's credential in every string and key of a JSON value.
    pub fn redact_json(&self, address: &Address, value: Value) -> Value {
        match self.read_credential(address) {
            Ok(Some(credential)) => hide_credential(value, &credential),
            _ => value,
        }
    }

    /// Returns `None` if the address needs no credential, and an error if it needs one that this machine lacks.
    fn read_credential(&self, address: &Address) -> Result<Option<String>, OutgoingError> {
        let Some(name) = &address.credential else { return Ok(None) };
        match std::fs::read_to_string(self.credentials_directory.join(name.as_str())) {
            Ok(text) if !text.trim().is_empty() => Ok(Some(text.trim().to_owned())),
            _ => Err(OutgoingError::NotDelivered(format!(
                "`crewbus credential set {name}` has not been run on this machine"
            ))),
        }
    }
}

fn build_client() -> reqwest::Result<Client> {
    Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_TIMEOUT).build()
}

fn hide_credential(value: Value, credential: &str) -> Value {
    match value {
        Value::String(text) => text.replace(credential, REDACTED).into(),
        Value::Array(items) => items.into_iter().map(|item| hide_credential(item, credential)).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, value)| (name.replace(credential, REDACTED), hide_credential(value, credential)))
            .collect(),
        other => other,
    }
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

/// Sends a request. It retries only when the request is known not to have been acted on, so nothing is done twice.
pub async fn send(request: RequestBuilder) -> Result<Response, OutgoingError> {
    // A request cannot be copied if it is malformed or its body is a stream.
    if request.try_clone().is_none() {
        return Ok(request.send().await?);
    }
    let attempt = move || send_once(request.try_clone().expect("it was copied above"));
    attempt.retry(RETRY_DELAYS.into_iter()).when(|error| matches!(error, OutgoingError::NotDelivered(_))).await
}

async fn send_once(request: RequestBuilder) -> Result<Response, OutgoingError> {
    let response = request.send().await?;
    let status = response.status();
    if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
        return Err(OutgoingError::NotDelivered(format!("it answers {status}")));
    }
    Ok(response)
}

/// Reads a response's body, or returns `None` if it is over `max_bytes`.
pub async fn read_body(mut response: Response, max_bytes: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        if body.len() > max_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// Reads a response's body, which must be JSON of at most `max_bytes`. The status matters only if it is not JSON.
pub async fn read_json(response: Response, max_bytes: usize) -> Result<Value, OutgoingError> {
    let status = response.status();
    let Some(body) = read_body(response, max_bytes).await? else {
        return Err(OutgoingError::InvalidResponse(format!("it is over {max_bytes} bytes")));
    };
    match serde_json::from_slice(&body) {
        Ok(value) => Ok(value),
        Err(_) if status.is_success() => Err(OutgoingError::InvalidResponse("it is not JSON".to_owned())),
        Err(_) if status.is_server_error() => Err(OutgoingError::NoResponse(format!("its server says {status}"))),
        Err(_) => Err(OutgoingError::Refused(format!("its server says {status}"))),
    }
}
