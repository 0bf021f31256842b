//! Carries a trace from one process to the next, as a W3C `traceparent`.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

pub const HEADER: &str = "traceparent";

/// What [`follow`] takes to continue this span's trace. Empty unless spans are exported.
pub fn traceparent(span: &Span) -> String {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut headers);
    headers.remove(HEADER).unwrap_or_default()
}

/// Makes a span, not yet entered, part of another process's trace.
pub fn follow(span: &Span, traceparent: &str) {
    if !traceparent.is_empty() {
        let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
        // It fails only where spans are not exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
}
