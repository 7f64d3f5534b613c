//! Providers that are called over HTTP.

mod clients;
mod endpoint;
pub mod error;
mod jules;
pub mod request;
mod response;
mod retry;
mod usage;

pub use self::{clients::HttpClients, endpoint::Endpoint};
use self::{endpoint::HttpResponse, retry::send_with_retries};
use crate::{call::Call, catalog::Format, failure::Failure, provider::Provider, types::Response};

pub async fn call(provider: &Provider<'_>, call: &Call<'_>, http_clients: &HttpClients) -> Result<Response, Failure> {
    let endpoint = Endpoint::new(provider, http_clients).await?;
    if provider.format == Format::Jules {
        return jules::call(&endpoint, call).await;
    }

    let request = request::build(provider, &endpoint.base_url, call)?;
    let parse = |http_response: &HttpResponse| response::parse(&endpoint, http_response);
    let success =
        send_with_retries(&endpoint, call, request.path, Some(&request.body), call.max_retries, parse).await?;

    let mut response = success.value;
    response.usage.add_all(success.failed_attempts_usage);
    response.metadata.insert("attempts".to_owned(), success.attempts.into());
    if !request.ignored_parameters.is_empty() {
        response.metadata.insert("ignored".to_owned(), request.ignored_parameters.into());
    }
    Ok(response)
}
