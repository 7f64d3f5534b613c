//! Exports the services' spans over OTLP/HTTP, if OpenTelemetry's standard variables name a collector.

use anyhow::{Context, Result, ensure};
use crewbus_local::environment::variable;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};

use crate::tls::install_crypto_provider;

/// A running export. Dropping it sends the spans that are left.
pub struct Telemetry(SdkTracerProvider);

impl Telemetry {
    /// Starts exporting, or returns `None` if the environment does not ask for that.
    pub fn start() -> Result<Option<Self>> {
        if !is_enabled() {
            return Ok(None);
        }
        ensure!(
            exporter_setting("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
            "crewbus exports only http/protobuf; set OTEL_EXPORTER_OTLP_PROTOCOL to that, and use the collector's port \
             4318"
        );

        install_crypto_provider();
        let exporter =
            SpanExporter::builder().with_http().build().context("the OTEL_EXPORTER_OTLP variables cannot be used")?;
        let service_name = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "crewbus".to_owned());
        let resource = Resource::builder().with_service_name(service_name).build();
        let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();

        crewbus_nats::export_spans(provider.clone());
        Ok(Some(Self(provider)))
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::debug!("the last spans were not exported: {error}");
        }
    }
}

fn is_enabled() -> bool {
    exporter_setting("ENDPOINT").is_some()
        && !variable_equals("OTEL_SDK_DISABLED", "true")
        && !variable_equals("OTEL_TRACES_EXPORTER", "none")
}

/// A setting of the OTLP exporter. Its variable for traces overrides its variable for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn variable_equals(name: &str, expected: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case(expected))
}
