//! Checks whether a provider could be called. A probe never costs money or runs a program.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::time::timeout;

use crate::{
    api::{Endpoint, HttpClients},
    catalog::Format,
    failure::Failure,
    provider::{Provider, is_loopback},
    routing::Router,
};

/// All the providers are probed at once, so listing them takes under a second.
const PROBE_TIMEOUT: Duration = Duration::from_millis(700);

/// The result of probing one provider.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub name: String,
    /// `api`, `cli` or `local`.
    pub kind: &'static str,
    /// `operative`, `key_missing`, `unreachable` or `unavailable`.
    pub status: &'static str,
    pub detail: String,
    pub model: Option<String>,
    pub latency_ms: u64,
    /// Another name by which it can be called.
    pub alias: Option<&'static str>,
    pub is_default: bool,
}

/// Why a provider cannot be called. Each variant holds the details.
enum Problem {
    KeyMissing(String),
    Unreachable(String),
    Unavailable(String),
}

pub async fn probe(provider: Provider<'_>, router: &Router<'_>, http_clients: &HttpClients) -> Probe {
    let started = Instant::now();
    let kind = kind_of(&provider);
    let result = match timeout(PROBE_TIMEOUT, check(&provider, http_clients)).await {
        Ok(result) => result,
        Err(_) => Err(Problem::Unreachable(format!("no answer in {} ms", PROBE_TIMEOUT.as_millis()))),
    };

    let (status, detail) = match result {
        Ok(detail) if provider.format.is_api() && provider.model.is_none() => {
            ("operative", format!("{detail}; name a model, as in {}:MODEL", provider.name))
        }
        Ok(detail) => ("operative", detail),
        Err(Problem::KeyMissing(detail)) => ("key_missing", detail),
        Err(Problem::Unreachable(detail)) => ("unreachable", detail),
        Err(Problem::Unavailable(detail)) => ("unavailable", detail),
    };
    Probe {
        name: provider.name.to_owned(),
        kind,
        status,
        detail,
        model: provider.model.map(str::to_owned),
        latency_ms: started.elapsed().as_millis() as u64,
        alias: router.alias_of(provider.name),
        is_default: router.default_provider() == Some(provider.name),
    }
}

fn kind_of(provider: &Provider) -> &'static str {
    if provider.is_program() {
        "cli"
    } else if provider.format == Format::Ollama || provider.base_url().is_ok_and(|url| is_loopback(&url)) {
        "local"
    } else {
        "api"
    }
}

/// Returns the evidence that the provider can be called.
async fn check(provider: &Provider<'_>, http_clients: &HttpClients) -> Result<String, Problem> {
    let unavailable = |failure: Failure| Problem::Unavailable(failure.message);
    if provider.is_program() {
        let path = provider.find_program().await.map_err(unavailable)?;
        return Ok(path.display().to_string());
    }

    let base_url = provider.base_url().map_err(unavailable)?;
    provider.check_key(&base_url).map_err(|failure| Problem::KeyMissing(failure.message))?;
    // A remote API that takes a key is not contacted. It is enough that the key is set.
    if let Some(variable) = provider.key_variable()
        && !is_loopback(&base_url)
    {
        return Ok(format!("{variable} is set"));
    }

    let endpoint = Endpoint::new(provider, http_clients).await.map_err(unavailable)?;
    check_server(&endpoint).await
}

/// Asks the server for its list of models.
async fn check_server(endpoint: &Endpoint<'_>) -> Result<String, Problem> {
    let is_ollama = endpoint.provider.format == Format::Ollama;
    let path = if is_ollama { "api/tags" } else { "models" };
    let response = endpoint.send(path, None).await.map_err(|failure| Problem::Unreachable(failure.message))?;

    let origin = endpoint.origin();
    match response.status {
        200..300 => Ok(format!("{origin} answers")),
        // A server that is merely compatible with OpenAI's need not list its models.
        404 | 405 if !is_ollama => Ok(format!("{origin} answers")),
        401 | 403 => {
            Err(Problem::KeyMissing(format!("{origin} wants a key that it accepts; {}", endpoint.key_advice())))
        }
        status => Err(Problem::Unavailable(format!("{origin} answers with HTTP {status}"))),
    }
}
