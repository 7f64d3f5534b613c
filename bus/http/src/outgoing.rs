//! Calls to outside agents and tools. They go to the given address and no other: through no proxy, after no redirect.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use crewbus_protocol::{
    outside::Address,
    secret::{self, HIDDEN},
};
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue},
    redirect::Policy,
};
use serde_json::Value;
use tokio::time::sleep;

/// The pauses between the tries of a request that was not taken.
const RETRIES_MS: [u64; 3] = [250, 1_000, 3_000];
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// Why a call has no answer, in words that follow the agent's name.
#[derive(Debug)]
pub enum Trouble {
    /// It was never acted on.
    NotTaken(String),
    /// It may have been.
    Lost(String),
    Refused(String),
    Nonsense(String),
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, why) = match self {
            Self::NotTaken(why) => ("cannot be reached", why),
            Self::Lost(why) => ("did not answer", why),
            Self::Refused(why) => ("refused", why),
            Self::Nonsense(why) => ("gave an answer that cannot be used", why),
        };
        write!(f, "{what}: {}", crewbus_protocol::shorten(&secret::redact(why), 500))
    }
}

impl From<reqwest::Error> for Trouble {
    fn from(error: reqwest::Error) -> Self {
        let is_unsent = error.is_connect() || error.is_builder();
        let why = match error.is_timeout() {
            true => "it took too long".to_owned(),
            false => anyhow::Error::new(error.without_url()).root_cause().to_string(),
        };
        if is_unsent { Self::NotTaken(why) } else { Self::Lost(why) }
    }
}

fn hide(value: Value, credential: &str) -> Value {
    let clean = |text: String| text.replace(credential, HIDDEN);
    match value {
        Value::String(text) => clean(text).into(),
        Value::Array(items) => items.into_iter().map(|item| hide(item, credential)).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, value)| (clean(name), hide(value, credential))).collect()
        }
        other => other,
    }
}

#[derive(Clone)]
pub struct Outgoing {
    /// Reading the machine's certificates takes a while, and most buses call nobody.
    client: Arc<LazyLock<reqwest::Result<Client>>>,
    /// Each credential is a file in it.
    credentials: PathBuf,
}

impl Outgoing {
    pub fn new(credentials: PathBuf) -> Self {
        let build = || Client::builder().redirect(Policy::none()).no_proxy().connect_timeout(CONNECT_WITHIN).build();
        Self { client: Arc::new(LazyLock::new(build)), credentials }
    }

    fn credential(&self, address: &Address) -> Result<Option<String>, Trouble> {
        let Some(name) = &address.credential else { return Ok(None) };
        let text = std::fs::read_to_string(self.credentials.join(name.as_str())).unwrap_or_default();
        match text.trim() {
            "" => Err(Trouble::NotTaken(format!("`crewbus credential set {name}` has not been run on this machine"))),
            text => Ok(Some(text.to_owned())),
        }
    }

    /// Some agents quote a request's headers back.
    pub fn scrub(&self, address: &Address, text: &str) -> String {
        let credential = self.credential(address).unwrap_or_default();
        secret::redact(&credential.map_or_else(|| text.to_owned(), |own| text.replace(&own, HIDDEN))).into_owned()
    }

    /// The value without the address's own credential.
    pub fn hide_in(&self, address: &Address, value: Value) -> Value {
        self.credential(address).unwrap_or_default().iter().fold(value, |value, credential| hide(value, credential))
    }

    /// A request to `url`, which is the address or lies under it, with the address's credential.
    pub fn request(&self, method: Method, url: &str, address: &Address) -> Result<RequestBuilder, Trouble> {
        let client = (**self.client).as_ref().map_err(|error| Trouble::NotTaken(error.to_string()))?;
        let request = client.request(method, url);
        let Some(credential) = self.credential(address)? else { return Ok(request) };
        let (name, value) = match &address.auth_header {
            Some(name) => (name.as_str(), credential),
            None => (AUTHORIZATION.as_str(), format!("Bearer {credential}")),
        };
        let mut value = HeaderValue::try_from(value)
            .map_err(|_| Trouble::NotTaken("its credential must be one line".to_owned()))?;
        value.set_sensitive(true);
        Ok(request.header(name, value))
    }
}

pub fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header(CONTENT_TYPE, "application/json").body(body.to_string())
}

/// Tries again only if the request is known not to have been taken, so nothing is done twice.
pub async fn send(request: RequestBuilder) -> Result<Response, Trouble> {
    let mut pauses = RETRIES_MS.into_iter();
    loop {
        let Some(copy) = request.try_clone() else { return Ok(request.send().await?) };
        let trouble = match copy.send().await {
            Ok(response) => match response.status() {
                status @ (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => {
                    Trouble::NotTaken(format!("it answers {status}"))
                }
                _ => return Ok(response),
            },
            Err(error) => error.into(),
        };
        match pauses.next() {
            Some(ms) if matches!(trouble, Trouble::NotTaken(_)) => sleep(Duration::from_millis(ms)).await,
            _ => return Err(trouble),
        }
    }
}

/// The body, or `None` if it is over `limit` bytes.
pub async fn read(mut response: Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(bytes))
}

/// The body, which must be JSON of at most `limit` bytes.
pub async fn read_json(response: Response, limit: usize) -> Result<Value, Trouble> {
    let status = response.status();
    let bytes = read(response, limit).await?.ok_or_else(|| Trouble::Nonsense(format!("it is over {limit} bytes")))?;
    serde_json::from_slice(&bytes).map_err(|_| match status.is_server_error() {
        true => Trouble::Lost(format!("its server says {status}")),
        false if status.is_success() => Trouble::Nonsense("it is not JSON".to_owned()),
        false => Trouble::Refused(format!("its server says {status}")),
    })
}
