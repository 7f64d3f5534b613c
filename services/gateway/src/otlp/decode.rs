//! Turns the body of an export into OTLP's JSON form, so that one reader serves both JSON and protobuf.

use std::io::Read;

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderName, header},
};
use crewbus_http::incoming::{body_too_large, parse_json};
use crewbus_protocol::{Code, Refusal, limits::MIB, status::Signal};
use flate2::read::MultiGzDecoder;
use opentelemetry_proto::tonic::collector::{
    logs::v1::ExportLogsServiceRequest, metrics::v1::ExportMetricsServiceRequest, trace::v1::ExportTraceServiceRequest,
};
use prost::Message;
use serde::Serialize;
use serde_json::{Value, json};

pub const JSON_TYPE: &str = "application/json";
pub const PROTOBUF_TYPE: &str = "application/x-protobuf";
/// This applies both before and after decompression.
pub const MAX_EXPORT_BYTES: usize = 8 * MIB;

#[derive(Clone, Copy)]
pub enum Encoding {
    Json,
    Protobuf,
}

impl Encoding {
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => JSON_TYPE,
            Self::Protobuf => PROTOBUF_TYPE,
        }
    }
}

/// What a request's headers say about its body.
#[derive(Clone, Copy)]
pub struct BodyFormat {
    /// An unknown content type counts as JSON here, so that it is refused in JSON.
    pub encoding: Encoding,
    pub is_gzipped: bool,
    /// Whether both the content type and the compression are known.
    pub is_supported: bool,
}

impl BodyFormat {
    pub fn from_headers(headers: &HeaderMap) -> Self {
        let content_type = lowercase_header(headers, header::CONTENT_TYPE);
        let compression = lowercase_header(headers, header::CONTENT_ENCODING);

        let encoding = if content_type.starts_with(PROTOBUF_TYPE) { Encoding::Protobuf } else { Encoding::Json };
        let is_known_type = content_type.starts_with(encoding.content_type());
        let is_known_compression = matches!(compression.as_str(), "" | "identity" | "gzip");
        Self { encoding, is_gzipped: compression == "gzip", is_supported: is_known_type && is_known_compression }
    }
}

fn lowercase_header(headers: &HeaderMap, name: HeaderName) -> String {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase()
}

pub fn to_json(signal: Signal, format: BodyFormat, body: Bytes) -> Result<Value, Refusal> {
    let bytes = if format.is_gzipped { gunzip(&body)? } else { body };
    match format.encoding {
        Encoding::Json if bytes.is_empty() => Ok(json!({})),
        Encoding::Json => parse_json(&bytes),
        Encoding::Protobuf => match signal {
            Signal::Traces => protobuf_to_json::<ExportTraceServiceRequest>(&bytes),
            Signal::Logs => protobuf_to_json::<ExportLogsServiceRequest>(&bytes),
            Signal::Metrics => protobuf_to_json::<ExportMetricsServiceRequest>(&bytes),
        },
    }
}

fn gunzip(compressed: &[u8]) -> Result<Bytes, Refusal> {
    // Reading one byte more than the limit shows whether the body exceeds it.
    let mut decoder = MultiGzDecoder::new(compressed).take(MAX_EXPORT_BYTES as u64 + 1);
    let mut bytes = Vec::new();
    decoder.read_to_end(&mut bytes).map_err(|error| Code::Invalid.because(format!("the body is not gzip: {error}")))?;

    if bytes.len() > MAX_EXPORT_BYTES {
        return Err(body_too_large(MAX_EXPORT_BYTES));
    }
    Ok(bytes.into())
}

fn protobuf_to_json<Request: Message + Default + Serialize>(bytes: &[u8]) -> Result<Value, Refusal> {
    let request = Request::decode(bytes).map_err(|error| Code::Invalid.because(error.to_string()))?;
    Ok(json!(request))
}
