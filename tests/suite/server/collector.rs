//! An OTLP receiver.

use std::sync::{Arc, Mutex};

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::Span,
};
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tonic::{Request, Response, Status, transport::Server};

use super::harness::eventually;

/// What a caller sends, and the ids in it.
pub const TRACEPARENT: &str = "00-11111111111111111111111111111111-2222222222222222-01";
const TRACE: [u8; 16] = [0x11; 16];
const CALLERS_SPAN: [u8; 8] = [0x22; 8];

#[derive(Clone)]
pub struct Collector {
    pub endpoint: String,
    spans: Arc<Mutex<Vec<Span>>>,
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector = Self { endpoint: format!("http://{}", listener.local_addr().unwrap()), spans: Arc::default() };
        let service = TraceServiceServer::new(collector.clone());
        tokio::spawn(Server::builder().serve_with_incoming(service, TcpListenerStream::new(listener)));
        collector
    }

    /// Waits for a span of that name to descend from the caller's. Gives the names on the way, outermost first.
    pub async fn path_to(&self, name: &str) -> Vec<String> {
        let path = async || {
            let spans = self.spans.lock().unwrap();
            let find = |test: &dyn Fn(&Span) -> bool| spans.iter().find(|span| span.trace_id == TRACE && test(span));
            let mut path = vec![find(&|span| span.name == name)?];
            while path[0].parent_span_id != CALLERS_SPAN {
                path.insert(0, find(&|span| span.span_id == path[0].parent_span_id)?);
            }
            Some(path.iter().map(|span| span.name.clone()).collect())
        };
        eventually(&format!("the span {name}"), path).await
    }
}
