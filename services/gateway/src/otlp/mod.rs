//! OTLP over HTTP. Only names and numbers are picked out of an export, so no content gets further than this.

mod conventions;

use std::io::Read;

use axum::{
    body::{Body, Bytes},
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use crewbus_http::incoming::{self, CallerClient};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    limits::MIB,
    status::{MAX_SAMPLES, Observe, Signal},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use opentelemetry_proto::tonic::collector::{
    logs::v1::ExportLogsServiceRequest, metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest,
};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::asp::unknown_route;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";
/// Before decompression, and after.
const EXPORT_BYTES: usize = 8 * MIB;
const AGENTS: usize = 1_000;
const AGENTS_AT_ONCE: usize = 16;
/// An export takes many times its size while it is being read.
static READING: Semaphore = Semaphore::const_new(2);

/// `google.rpc.Status`.
#[derive(Message)]
struct Problem {
    #[prost(string, tag = "2")]
    message: String,
}

fn unzip(bytes: &[u8]) -> Result<Bytes, Refusal> {
    let mut whole = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(bytes).take(EXPORT_BYTES as u64 + 1).read_to_end(&mut whole);
    match read.map_err(|error| Code::Invalid.because(format!("the body is not gzip: {error}")))? {
        0..=EXPORT_BYTES => Ok(whole.into()),
        _ => Err(incoming::body_too_large(EXPORT_BYTES)),
    }
}

/// In OTLP's JSON form, so that one reader serves both encodings.
fn from_protobuf<M: Message + Default + serde::Serialize>(bytes: &[u8]) -> Result<Value, Refusal> {
    Ok(json!(M::decode(bytes).map_err(|error| Code::Invalid.because(error.to_string()))?))
}

fn read(signal: Signal, bytes: Bytes, is_zipped: bool, is_json: bool) -> Result<Vec<Observe>, Refusal> {
    let bytes = if is_zipped { unzip(&bytes)? } else { bytes };
    let export = match signal {
        _ if is_json && bytes.is_empty() => json!({}),
        _ if is_json => incoming::parse_json(&bytes)?,
        Signal::Traces => from_protobuf::<ExportTraceServiceRequest>(&bytes)?,
        Signal::Logs => from_protobuf::<ExportLogsServiceRequest>(&bytes)?,
        Signal::Metrics => from_protobuf::<ExportMetricsServiceRequest>(&bytes)?,
    };
    let agents = conventions::agents(signal, &export)?;
    if agents.len() > AGENTS {
        return Err(Code::TooLarge.because(format!("an export names at most {AGENTS} agents")));
    }
    Ok(agents)
}

async fn report(client: Client, mut observe: Observe) -> Result<(), Refusal> {
    let mut samples = std::mem::take(&mut observe.samples).into_iter().peekable();
    loop {
        client.call(&Observe { samples: samples.by_ref().take(MAX_SAMPLES).collect(), ..observe.clone() }).await?;
        if samples.peek().is_none() {
            return Ok(());
        }
    }
}

pub async fn export(
    Path(signal): Path<String>,
    CallerClient(caller): CallerClient,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Ok(signal) = signal.parse() else { return unknown_route().await.into_response() };
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
    let (kind, encoding) = (text(header::CONTENT_TYPE), text(header::CONTENT_ENCODING));
    let (is_json, is_zipped) = (!kind.starts_with(PROTOBUF), encoding == "gzip");
    let is_known = (!is_json || kind.starts_with(JSON)) && ["", "identity", "gzip"].contains(&encoding.as_str());
    let reply_type = [(header::CONTENT_TYPE, if is_json { JSON } else { PROTOBUF })];
    if caller.is_ok() && !is_known {
        let message = format!("send {JSON} or {PROTOBUF}, plain or as gzip");
        return (StatusCode::UNSUPPORTED_MEDIA_TYPE, reply_type, json!({ "message": message }).to_string())
            .into_response();
    }
    let ingest = async {
        let (client, bytes) = (caller?, incoming::read_body(body, EXPORT_BYTES).await?);
        let turn = READING.acquire().await;
        let agents = tokio::task::spawn_blocking(move || (read(signal, bytes, is_zipped, is_json), turn).0).await;
        let reports: Vec<_> =
            agents.expect("reading does not panic")?.into_iter().map(|agent| report(client.clone(), agent)).collect();
        stream::iter(reports).buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await
    };
    match (ingest.await, is_json) {
        (Ok(()), _) => (reply_type, if is_json { "{}" } else { "" }).into_response(),
        (Err(refusal), true) => {
            incoming::refusal_response(&refusal, (reply_type, json!({ "message": refusal.message }).to_string()))
        }
        (Err(refusal), false) => incoming::refusal_response(
            &refusal,
            (reply_type, Problem { message: refusal.message.clone() }.encode_to_vec()),
        ),
    }
}
