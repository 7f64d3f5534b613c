//! Providers that are reached over HTTP, and the retries that they get.

mod answer;
pub mod body;
pub mod http;
mod jules;
pub mod refusal;

use std::time::Duration;

pub use http::Endpoint;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use self::{
    http::{Clients, Reply},
    refusal::Refusal,
};
use crate::{
    Call, DEFAULT_RETRIES, Failure, MAX_RETRIES, Response, Trouble, catalog::Format, provider::Provider, usage,
};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A provider that asks for a longer wait is not waited for. The caller learns when to come back.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Up to a quarter is taken off, so that calls which failed together do not return together.
fn backoff(retry: u32) -> Duration {
    FIRST_WAIT.saturating_mul(2u32.saturating_pow(retry)).min(LONGEST_BACKOFF).mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// Sends until `read` accepts a reply, or trying again would be of no use.
async fn persist(
    endpoint: &Endpoint<'_>,
    call: &Call<'_>,
    (path, body): (&str, Option<&Value>),
    retries: u32,
    read: impl Fn(&Reply) -> Result<Response, Refusal>,
) -> Result<Response, Failure> {
    let (mut spent, mut retry) = (None, 0);
    loop {
        let refusal = match timeout_at(call.deadline, endpoint.send(path, body)).await {
            Err(_) => call.timed_out().into(),
            Ok(Err(failure)) => Refusal { may_pass: failure.trouble == Trouble::Unreachable, wait: None, failure },
            Ok(Ok(reply)) => match read(&reply) {
                Ok(mut response) => {
                    response.metadata.insert("attempts".to_owned(), (retry + 1).into());
                    return Ok(Response { usage: usage::sum(spent, response.usage), ..response });
                }
                Err(refusal) => refusal,
            },
        };
        spent = usage::sum(spent, refusal.failure.usage);
        let wait = refusal.wait.unwrap_or_else(|| backoff(retry));
        if !refusal.may_pass || retry >= retries || wait > LONGEST_WAIT || Instant::now() + wait >= call.deadline {
            return Err(Failure { usage: spent, ..refusal.failure });
        }
        sleep(wait).await;
        retry += 1;
    }
}

pub async fn call(provider: &Provider<'_>, call: &Call<'_>, clients: &Clients) -> Result<Response, Failure> {
    let endpoint = Endpoint::new(provider, clients).await?;
    let retries = call.request.retries.unwrap_or(DEFAULT_RETRIES).min(MAX_RETRIES);
    if provider.format == Format::Jules {
        return jules::call(&endpoint, call, retries).await;
    }
    let written = body::write(provider, &endpoint.base, call)?;
    let read = |reply: &Reply| answer::read(&endpoint, reply);
    let mut response = persist(&endpoint, call, (written.path, Some(&written.body)), retries, read).await?;
    response.metadata.extend((!written.ignored.is_empty()).then(|| ("ignored".to_owned(), written.ignored.into())));
    Ok(response)
}
