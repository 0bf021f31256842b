//! Every service and page that the server has.

use axum::{
    extract::{DefaultBodyLimit, State},
    routing::{MethodRouter, get, post},
};
use http::StatusCode;
use tonic::{codec::CompressionEncoding, service::Routes};
use tonic_health::{pb::health_server::HealthServer, server::HealthService};

use super::{App, extender, metrics};
use crate::api::{DESCRIPTORS, pb};

/// The largest request of the health and reflection services, which hold a name.
const NAME_BYTES: usize = 4096;

/// What is served over plain HTTP. Like an RPC's, a page's handler checks the caller's role.
pub fn pages() -> Vec<(&'static str, MethodRouter<App>)> {
    let own = [
        ("/healthz", get(async || "ok\n")),
        ("/readyz", get(readiness)),
        ("/metrics", get(metrics::page)),
        ("/extender/{cluster}/filter", post(extender::filter)),
        ("/extender/{cluster}/prioritize", post(extender::prioritize)),
    ];
    own.into_iter().chain(super::pages::routes()).collect()
}

async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    if app.is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

/// The gate limits the size of requests.
pub(super) fn routes(app: &App) -> axum::Router {
    macro_rules! service {
        ($server:ty) => {
            <$server>::new(app.clone())
                .max_decoding_message_size(usize::MAX)
                .accept_compressed(CompressionEncoding::Gzip)
                .accept_compressed(CompressionEncoding::Zstd)
        };
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let health = HealthServer::new(HealthService::from_health_reporter(app.health.reporter.clone()));
    let pages = pages().into_iter().fold(axum::Router::new(), |router, (path, page)| router.route(path, page));
    Routes::default()
        .add_service(service!(pb::planner_server::PlannerServer<App>))
        .add_service(service!(pb::history_server::HistoryServer<App>))
        .add_service(service!(pb::clusters_server::ClustersServer<App>))
        .add_service(service!(pb::executor_server::ExecutorServer<App>))
        .add_service(service!(pb::policies_server::PoliciesServer<App>))
        .add_service(
            reflection().build_v1().expect("the descriptors were compiled in").max_decoding_message_size(NAME_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .expect("the descriptors were compiled in")
                .max_decoding_message_size(NAME_BYTES),
        )
        .add_service(health.max_decoding_message_size(NAME_BYTES))
        .into_axum_router()
        .merge(pages.layer(DefaultBodyLimit::disable()).with_state(app.clone()))
        .fallback(async || (StatusCode::NOT_FOUND, "no such page\n"))
}
