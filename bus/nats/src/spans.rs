//! OpenTelemetry spans: one for each request that changes something, and one for each event that belongs to a trace.
//!
//! A caller's `traceparent` is carried along even when no exporter is installed.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crewbus_protocol::{
    ServiceName, Timestamp, Workspace,
    error::check_reply,
    service_message::Caller,
    subject::TRACE_HEADER,
    verb::{ReplyMode, VerbSpec},
};
use opentelemetry::{
    Context, KeyValue,
    global::{self, BoxedSpan, BoxedTracer},
    propagation::TextMapPropagator,
    trace::{Span, SpanContext, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};

/// When this many requests are unanswered, all their spans are ended at once.
const MAX_OPEN_SPANS: usize = 10_000;

static IS_EXPORTING: AtomicBool = AtomicBool::new(false);

/// Sends this process's spans to `provider`. Until this is called, none are recorded.
pub fn export_spans(provider: SdkTracerProvider) {
    global::set_tracer_provider(provider);
    IS_EXPORTING.store(true, Relaxed);
}

/// Returns a `traceparent` header in its standard form, or `None` if it is not valid.
pub(crate) fn normalize_traceparent(header: &str) -> Option<String> {
    format_traceparent(parent_context(Some(header)).span().span_context())
}

fn parent_context(traceparent: Option<&str>) -> Context {
    let mut headers = HashMap::new();
    if let Some(traceparent) = traceparent {
        headers.insert(TRACE_HEADER.to_owned(), traceparent.to_owned());
    }
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn format_traceparent(span: &SpanContext) -> Option<String> {
    span.is_valid().then(|| format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()))
}

/// Records the spans of one replica.
pub(crate) struct SpanRecorder {
    tracer: BoxedTracer,
    service: ServiceName,
    common_attributes: [KeyValue; 3],
    /// The spans of unanswered requests, by reply subject. A span ends when it is dropped.
    open_spans: HashMap<String, BoxedSpan>,
}

impl SpanRecorder {
    pub fn new(workspace: &Workspace, service: ServiceName) -> Self {
        let common_attributes = [
            KeyValue::new("messaging.system", "nats"),
            KeyValue::new("crewbus.workspace", workspace.to_string()),
            KeyValue::new("crewbus.service", service.to_string()),
        ];
        Self { tracer: global::tracer("crewbus"), service, common_attributes, open_spans: HashMap::new() }
    }

    /// Starts a request's span, and puts it in `caller` as the parent of whatever the request causes.
    ///
    /// Heartbeats and lists get no span, unless their caller asks for one by sending a `traceparent`.
    pub fn start_request(&mut self, spec: &VerbSpec, caller: &mut Caller, reply_to: Option<&str>) {
        if !IS_EXPORTING.load(Relaxed) {
            return;
        }
        let is_repeat = reply_to.is_some_and(|subject| self.open_spans.contains_key(subject));
        let is_wanted = spec.reply_mode == ReplyMode::Deduplicated || caller.trace.is_some();
        if is_repeat || !is_wanted {
            return;
        }

        let builder =
            self.tracer.span_builder(format!("process {}", spec.subject_path())).with_kind(SpanKind::Consumer);
        let mut span = builder.start_with_context(&self.tracer, &parent_context(caller.trace.as_deref()));
        if !span.is_recording() {
            return;
        }
        span.set_attributes(self.common_attributes.clone());
        span.set_attributes([
            KeyValue::new("messaging.operation.name", "process"),
            KeyValue::new("messaging.operation.type", "process"),
            KeyValue::new("gen_ai.agent.id", caller.name.to_string()),
        ]);
        caller.trace = format_traceparent(span.span_context());

        if self.open_spans.len() >= MAX_OPEN_SPANS {
            self.open_spans.clear();
        }
        if let Some(reply_to) = reply_to {
            self.open_spans.insert(reply_to.to_owned(), span);
        }
    }

    /// Ends the span of the request that `reply` answers, as an error if the reply is a refusal.
    pub fn end_request(&mut self, reply_to: &str, reply: &str) {
        if let Some(mut span) = self.open_spans.remove(reply_to)
            && let Err(refusal) = check_reply(reply.as_bytes())
        {
            span.set_attribute(KeyValue::new("error.type", refusal.code.as_str()));
            span.set_status(Status::error(refusal.code.as_str()));
        }
    }

    /// Records the span of an event that has just been stored. It runs from the decision until now.
    pub fn record_event(&self, kind: &str, agent_id: String, decided_at: Timestamp, traceparent: &str) {
        let attributes = self.common_attributes.iter().cloned().chain([KeyValue::new("gen_ai.agent.id", agent_id)]);
        let builder = self
            .tracer
            .span_builder(format!("{} {kind}", self.service))
            .with_start_time(decided_at)
            .with_attributes(attributes);
        builder.start_with_context(&self.tracer, &parent_context(Some(traceparent))).end();
    }
}
