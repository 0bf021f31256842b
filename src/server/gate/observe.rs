//! A span, a log line and a count for every call.

use std::time::Instant;

use axum::response::Response;
use http::HeaderMap;
use tonic::{Code, Status};
use tracing::{Span, field::Empty};

use crate::{api::trace, server::App};

/// Reports when it is dropped, so that a call whose caller has gone counts too.
pub struct Observation<'a> {
    pub span: Span,
    app: &'a App,
    method: &'static str,
    started: Instant,
    outcome: Option<Status>,
}

impl<'a> Observation<'a> {
    pub fn start(app: &'a App, method: &'static str, headers: &HeaderMap) -> Self {
        let span = tracing::info_span!("call", otel.name = method, otel.kind = "server", caller = Empty, code = Empty);
        trace::follow(&span, headers.get(trace::HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default());
        Self { span, app, method, started: Instant::now(), outcome: None }
    }

    /// A call that fails has its status among the headers. A stream counts when it opens.
    pub fn end(mut self, response: &Response) {
        let stated = response.extensions().get().cloned().or_else(|| Status::from_header_map(response.headers()));
        let is_error = response.status().is_client_error() || response.status().is_server_error();
        self.outcome = Some(stated.unwrap_or_else(|| Status::new(if is_error { Code::Unknown } else { Code::Ok }, "")));
    }
}

impl Drop for Observation<'_> {
    fn drop(&mut self) {
        let status = self.outcome.take().unwrap_or_else(|| Status::cancelled(""));
        let (code, seconds) = (format!("{:?}", status.code()), self.started.elapsed().as_secs_f64());
        let _entered = self.span.record("code", &code).enter();
        // The message of any other status may quote the request.
        match status.code() {
            Code::Internal | Code::DataLoss => tracing::error!(seconds, cause = status.message(), "call failed"),
            Code::Unavailable => {
                self.app.health.doubt();
                tracing::warn!(seconds, cause = status.message(), "call failed");
            }
            Code::Unauthenticated | Code::PermissionDenied => tracing::info!(cause = status.message(), "call refused"),
            _ => tracing::debug!(seconds, "call ended"),
        }
        self.app.metrics.called(self.method, code, seconds);
    }
}
