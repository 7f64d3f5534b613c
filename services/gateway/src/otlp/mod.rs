//! Receives OpenTelemetry exports over OTLP/HTTP, and reports what they show of each agent to the `status` service.
//!
//! Only names and numbers are taken from an export, so no prompt or other content gets further than the gateway.
//! `decode` turns a body into JSON, `samples` reads the figures from it, and `agents` finds whose they are.

mod agents;
mod conventions;
mod decode;
mod json;
mod samples;

use axum::{
    body::Body,
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use crewbus_http::incoming::{CallerClient, read_body, refusal_response};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    status::{MAX_SAMPLES, Observe, Signal},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use prost::Message;
use serde_json::json;
use tokio::{sync::Semaphore, task::spawn_blocking};

use self::decode::{BodyFormat, Encoding, JSON_TYPE, MAX_EXPORT_BYTES, PROTOBUF_TYPE};
use crate::error::unknown_route;

const MAX_AGENTS_PER_EXPORT: usize = 1_000;
const MAX_CONCURRENT_REPORTS: usize = 16;
/// Limits how many exports are decoded at once, since each takes many times its size in memory meanwhile.
static DECODING_PERMITS: Semaphore = Semaphore::const_new(2);

/// `google.rpc.Status`, the body of an error response in protobuf.
#[derive(Message)]
struct RpcStatus {
    #[prost(string, tag = "2")]
    message: String,
}

/// Handles `/v1/traces`, `/v1/logs` and `/v1/metrics`. The response is encoded as the request was.
pub async fn post_export(
    Path(signal): Path<String>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Ok(signal) = signal.parse() else { return unknown_route().await.into_response() };
    let format = BodyFormat::from_headers(&headers);
    let client = match caller {
        Ok(client) => client,
        Err(refusal) => return error_response(&refusal, format.encoding),
    };

    let content_type = [(header::CONTENT_TYPE, format.encoding.content_type())];
    if !format.is_supported {
        let message = format!("send {JSON_TYPE} or {PROTOBUF_TYPE}, plain or as gzip");
        let reply = json!({ "message": message }).to_string();
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, content_type, reply).into_response();
    }

    if let Err(refusal) = ingest(&client, signal, format, body).await {
        return error_response(&refusal, format.encoding);
    }
    let empty_message = match format.encoding {
        Encoding::Json => "{}",
        Encoding::Protobuf => "",
    };
    (content_type, empty_message).into_response()
}

fn error_response(refusal: &Refusal, encoding: Encoding) -> Response {
    let body = match encoding {
        Encoding::Json => json!({ "message": refusal.message }).to_string().into_bytes(),
        Encoding::Protobuf => RpcStatus { message: refusal.message.clone() }.encode_to_vec(),
    };
    refusal_response(refusal, ([(header::CONTENT_TYPE, encoding.content_type())], body))
}

async fn ingest(client: &Client, signal: Signal, format: BodyFormat, body: Body) -> Result<(), Refusal> {
    let bytes = read_body(body, MAX_EXPORT_BYTES).await?;
    let permit = DECODING_PERMITS.acquire().await;
    let decoding = spawn_blocking(move || {
        // The permit moves to this thread, which goes on even if the request is dropped.
        let _permit = permit;
        let export = decode::to_json(signal, format, bytes)?;
        agents::observations(signal, &export)
    });

    let observations = decoding.await.expect("decoding does not panic")?;
    if observations.len() > MAX_AGENTS_PER_EXPORT {
        return Err(Code::TooLarge.because(format!("an export names at most {MAX_AGENTS_PER_EXPORT} agents")));
    }

    let reports: Vec<_> = observations.into_iter().map(|observation| report(client, observation)).collect();
    stream::iter(reports).buffer_unordered(MAX_CONCURRENT_REPORTS).try_collect().await
}

/// Sends one agent's samples, in as many requests as they need. It sends one request even if there are none.
async fn report(client: &Client, mut observation: Observe) -> Result<(), Refusal> {
    let mut remaining = std::mem::take(&mut observation.samples).into_iter().peekable();
    loop {
        observation.samples = remaining.by_ref().take(MAX_SAMPLES).collect();
        client.call(&observation).await?;
        if remaining.peek().is_none() {
            return Ok(());
        }
    }
}
