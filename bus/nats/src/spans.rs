//! OpenTelemetry spans: one for each request that changes something, and one for each event of a trace.
//!
//! With no exporter installed, a caller's `traceparent` is still carried along.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crewbus_protocol::{ServiceName, Timestamp, Workspace, error::read_reply, subject::TRACE_HEADER, verb::Answered};
use crewbus_replica::Request;
use opentelemetry::{
    Context, KeyValue,
    global::{self, BoxedSpan, BoxedTracer},
    propagation::TextMapPropagator,
    trace::{Span, SpanContext, SpanKind, Status, TraceContextExt, Tracer},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracerProvider};
use serde::de::IgnoredAny;

/// Past this many unanswered requests, their spans are ended where they stand.
const MAX_OPEN: usize = 10_000;

static IS_EXPORTING: AtomicBool = AtomicBool::new(false);

/// Has this process's spans go to `provider`. Until then none is made.
pub fn export_spans(provider: SdkTracerProvider) {
    global::set_tracer_provider(provider);
    IS_EXPORTING.store(true, Relaxed);
}

fn context(traceparent: Option<&str>) -> Context {
    let headers: HashMap<_, _> =
        traceparent.map(|text| (TRACE_HEADER.to_owned(), text.to_owned())).into_iter().collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

fn traceparent(span: &SpanContext) -> Option<String> {
    span.is_valid().then(|| format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()))
}

/// A header's value in its standard form, if it is a valid one.
pub(crate) fn checked(header: &str) -> Option<String> {
    traceparent(context(Some(header)).span().span_context())
}

pub(crate) struct Spans {
    tracer: BoxedTracer,
    service: ServiceName,
    common: [KeyValue; 3],
    /// By reply subject.
    open: HashMap<String, BoxedSpan>,
}

impl Spans {
    pub fn new(workspace: &Workspace, service: ServiceName) -> Self {
        let common = [
            ("messaging.system", "nats".to_owned()),
            ("crewbus.workspace", workspace.to_string()),
            ("crewbus.service", service.to_string()),
        ];
        Self {
            tracer: global::tracer("crewbus"),
            service,
            common: common.map(|(key, value)| KeyValue::new(key, value)),
            open: HashMap::new(),
        }
    }

    /// Starts the request's span, and makes it the parent of what the request causes. Heartbeats and lists get none,
    /// unless their caller asks with a `traceparent`.
    pub fn receive<R>(&mut self, request: &mut Request<R>) {
        let (spec, caller) = (request.parsed.spec, &mut request.caller);
        if !IS_EXPORTING.load(Relaxed) {
            return;
        }
        let is_repeat = request.reply_to.as_ref().is_some_and(|to| self.open.contains_key(to));
        if is_repeat || (spec.answered != Answered::Once && caller.trace.is_none()) {
            return;
        }
        let builder = self.tracer.span_builder(format!("process {}", spec.path())).with_kind(SpanKind::Consumer);
        let mut span = builder.start_with_context(&self.tracer, &context(caller.trace.as_deref()));
        if !span.is_recording() {
            return;
        }
        let own = [
            ("messaging.operation.name", "process".to_owned()),
            ("messaging.operation.type", "process".to_owned()),
            ("gen_ai.agent.id", caller.name.to_string()),
        ];
        span.set_attributes(self.common.iter().cloned().chain(own.map(|(key, value)| KeyValue::new(key, value))));
        caller.trace = traceparent(span.span_context());
        if self.open.len() >= MAX_OPEN {
            self.open.clear();
        }
        self.open.extend(request.reply_to.clone().map(|to| (to, span)));
    }

    pub fn reply(&mut self, to: &str, body: &str) {
        if let Some(mut span) = self.open.remove(to)
            && let Err(refusal) = read_reply::<IgnoredAny>(body.as_bytes())
        {
            span.set_attribute(KeyValue::new("error.type", refusal.code.as_str()));
            span.set_status(Status::error(refusal.code.as_str()));
        }
    }

    /// The span runs from the decision until now, when it is stored.
    pub fn event(&self, kind: &str, agent_id: String, decided: Timestamp, trace: &str) {
        let attributes = self.common.iter().cloned().chain([KeyValue::new("gen_ai.agent.id", agent_id)]);
        let builder = self
            .tracer
            .span_builder(format!("{} {kind}", self.service))
            .with_start_time(decided)
            .with_attributes(attributes);
        builder.start_with_context(&self.tracer, &context(Some(trace))).end();
    }
}
