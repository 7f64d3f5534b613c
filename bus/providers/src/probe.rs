//! Whether a provider could be called. No probe costs money or runs a program.

use std::time::{Duration, Instant};

use crate::{
    Failure, Probe,
    api::{Endpoint, http::Clients},
    catalog::Format,
    provider::{Provider, is_loopback},
};

/// With all at once, this keeps the list under a second.
const PATIENCE: Duration = Duration::from_millis(700);

type Finding = (&'static str, String);

async fn examine(provider: &Provider<'_>, clients: &Clients) -> Result<String, Finding> {
    let found = |status| move |failure: Failure| (status, failure.message);
    if provider.is_program() {
        return provider.locate().await.map(|path| path.display().to_string()).map_err(found("unavailable"));
    }
    let base = provider.base().map_err(found("unavailable"))?;
    provider.check_key(&base).map_err(found("key_missing"))?;
    if let Some(variable) = provider.key_variable().filter(|_| !is_loopback(&base)) {
        return Ok(format!("{variable} is set"));
    }
    let endpoint = Endpoint::new(provider, clients).await.map_err(found("unavailable"))?;
    let is_ollama = provider.format == Format::Ollama;
    let reply = endpoint.send(if is_ollama { "api/tags" } else { "models" }, None).await;
    let (status, origin) = (reply.map_err(found("unreachable"))?.status, endpoint.origin());
    match status {
        401 | 403 => Err(("key_missing", format!("{origin} wants a key that it accepts; {}", endpoint.about_key()))),
        // A compatible server need not list its models.
        200..300 | 404 | 405 if status < 300 || !is_ollama => Ok(format!("{origin} answers")),
        _ => Err(("unavailable", format!("{origin} answers with HTTP {status}"))),
    }
}

pub async fn probe(provider: Provider<'_>, clients: &Clients) -> Probe {
    let started = Instant::now();
    let kind = match provider.is_program() {
        true => "cli",
        false if provider.format == Format::Ollama || provider.base().is_ok_and(|base| is_loopback(&base)) => "local",
        false => "api",
    };
    let (status, detail) = match tokio::time::timeout(PATIENCE, examine(&provider, clients)).await {
        Ok(Ok(detail)) if provider.format.is_api() && provider.model.is_none() => {
            ("operative", format!("{detail}; name a model, as in {}:MODEL", provider.name))
        }
        Ok(Ok(detail)) => ("operative", detail),
        Ok(Err(finding)) => finding,
        Err(_) => ("unreachable", format!("no answer in {} ms", PATIENCE.as_millis())),
    };
    Probe {
        name: provider.name.to_owned(),
        kind,
        status,
        detail,
        model: provider.model.map(str::to_owned),
        latency_ms: started.elapsed().as_millis() as u64,
    }
}
