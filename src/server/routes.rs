//! Every service and page that the server has.

use tonic::{codec::CompressionEncoding, service::Routes};

use super::App;
use crate::api::{DESCRIPTORS, pb};

pub(super) fn routes(app: &App, max_message_bytes: usize) -> axum::Router {
    macro_rules! service {
        ($server:ty) => {
            <$server>::new(app.clone())
                .max_decoding_message_size(max_message_bytes)
                .accept_compressed(CompressionEncoding::Gzip)
                .accept_compressed(CompressionEncoding::Zstd)
        };
    }
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Routes::default()
        .add_service(service!(pb::planner_server::PlannerServer<App>))
        .add_service(service!(pb::history_server::HistoryServer<App>))
        .add_service(reflection().build_v1().expect("the descriptors were compiled in"))
        .add_service(reflection().build_v1alpha().expect("the descriptors were compiled in"))
        .into_axum_router()
}
