//! Exports spans over OTLP/HTTP, when the standard variables say where to.

use anyhow::{Context, Result, ensure};
use crewbus_local::environment::variable;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};

/// Sends what is left when it is dropped.
pub struct Telemetry(SdkTracerProvider);

fn either(signal: &str, general: &str) -> Option<String> {
    variable(signal).or_else(|| variable(general))
}

pub fn start() -> Result<Option<Telemetry>> {
    let is = |name, value: &str| variable(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    let endpoint = either("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT");
    if endpoint.is_none() || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
        return Ok(None);
    }
    let protocol = either("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL");
    ensure!(
        protocol.is_none_or(|protocol| protocol == "http/protobuf"),
        "crewbus exports only http/protobuf; set OTEL_EXPORTER_OTLP_PROTOCOL to that, and use the collector's port \
         4318"
    );
    super::tls::install_provider();
    let exporter =
        SpanExporter::builder().with_http().build().context("the OTEL_EXPORTER_OTLP variables cannot be used")?;
    let resource = Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "crewbus".to_owned()))
        .build();
    let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
    crewbus_nats::export_spans(provider.clone());
    Ok(Some(Telemetry(provider)))
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        _ = self.0.shutdown();
    }
}
