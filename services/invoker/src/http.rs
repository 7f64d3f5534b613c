//! Makes the HTTP request of an API tool. It goes only to the registered address, with no proxy and no redirect.

use std::time::Duration;

use crewbus_http::outgoing::{self, OutgoingClient};
use crewbus_protocol::{
    address::Address,
    limits::MAX_TOOL_PAYLOAD_BYTES,
    secret,
    tools::{Failure, Method, Tool},
    value_to_text,
};
use reqwest::{Response, StatusCode, header::ACCEPT};
use serde_json::Value;

use crate::{
    url::{add_query, fill_template},
    validate::INVALID_OUTPUT,
};

/// Calls an API tool and returns its output, from which the tool's credential has been removed.
pub async fn call_api(http: &OutgoingClient, tool: &Tool, mut input: Value) -> Result<Value, Failure> {
    let template = tool.url.as_ref().expect("an API tool has a URL");
    let method = tool.method.expect("an API tool has a method");
    let has_body = !matches!(method, Method::Get | Method::Delete);

    let mut url = fill_template(template, &mut input)?;
    if !has_body {
        add_query(&mut url, &input);
    }
    let address = Address { url: url.into(), credential: tool.auth.clone(), auth_header: tool.auth_header.clone() };

    let http_method = method.as_str().parse().expect("each `Method` is an HTTP method");
    let mut request = http
        .request(http_method, &address.url, &address)
        .map_err(|error| Failure::new(Failure::NOT_SENT, format!("it {error}")))?
        .header(ACCEPT, "application/json")
        .timeout(Duration::from_millis(tool.timeout_ms()));
    if has_body {
        request = outgoing::with_json(request, &input);
    }

    let response = request.send().await.map_err(transport_failure)?;
    let status = response.status();
    let body = http.redact_json(&address, read_body(response).await?);
    if status.is_success() { Ok(body) } else { Err(status_failure(tool, status, &body)) }
}

/// The body as JSON or, if it is not JSON, as a string.
async fn read_body(response: Response) -> Result<Value, Failure> {
    let Some(bytes) = outgoing::read_body(response, MAX_TOOL_PAYLOAD_BYTES).await.map_err(transport_failure)? else {
        return Err(Failure::new(INVALID_OUTPUT, format!("its answer is over {MAX_TOOL_PAYLOAD_BYTES} bytes")));
    };
    Ok(serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
}

/// The failure of a request that got no complete response. Only a failure to connect is retryable, since the tool cannot
/// have acted then.
fn transport_failure(error: reqwest::Error) -> Failure {
    let retryable = error.is_connect();
    let code = if error.is_connect() || error.is_builder() {
        Failure::NOT_SENT
    } else if error.is_timeout() {
        "timeout"
    } else {
        "lost"
    };

    // The URL may hold parts of the input. `anyhow` adds the error's causes to the message.
    let message = format!("{:#}", anyhow::Error::new(error.without_url()));
    Failure { retryable, ..Failure::new(code, message) }
}

/// The failure that the tool's error contract gives for an HTTP status.
fn status_failure(tool: &Tool, status: StatusCode, body: &Value) -> Failure {
    let response = format!("HTTP {status}: {}", value_to_text(&secret::redact_value(body)));
    let Some(declared) = tool.error_contract.iter().find(|declared| declared.status == Some(status.as_u16())) else {
        return Failure::new("undeclared", response);
    };
    let message = format!("{} {response}", declared.description);
    Failure { retryable: declared.retryable, ..Failure::new(declared.code.as_str(), message.trim()) }
}
