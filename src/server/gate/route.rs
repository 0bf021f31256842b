//! What kind of call a path is.

use std::{collections::HashMap, sync::LazyLock};

use pbjson_types::{FileDescriptorProto, FileDescriptorSet};
use prost::Message;

use super::Lane;
use crate::api::DESCRIPTORS;

/// What must get through an overload for moves in flight to finish.
const AGENT_METHODS: [&str; 3] = ["SyncCluster", "ClaimSteps", "ReportSteps"];

pub static FILES: LazyLock<Vec<FileDescriptorProto>> =
    LazyLock::new(|| FileDescriptorSet::decode(DESCRIPTORS).expect("the descriptors were compiled in").file);

/// Each RPC as "package.Service/Method", with its lane and its request's type.
static METHODS: LazyLock<HashMap<String, (Lane, &str)>> = LazyLock::new(|| {
    let mut methods = HashMap::new();
    for (file, service) in FILES.iter().flat_map(|file| file.service.iter().map(move |service| (file, service))) {
        for method in &service.method {
            let lane = match method.name() {
                name if AGENT_METHODS.contains(&name) => Lane::Agents,
                _ if method.server_streaming() => Lane::Streams,
                _ => Lane::Calls,
            };
            methods.insert(
                format!("{}.{}/{}", file.package(), service.name(), method.name()),
                (lane, method.input_type()),
            );
        }
    }
    methods
});

#[derive(Clone, Copy)]
pub struct Route {
    /// One of a fixed few, whatever the path, so that it can label a metric.
    pub name: &'static str,
    pub lane: Lane,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// An RPC of `rehome.v1`, whose request is one message of this type.
    Rpc {
        input: &'static str,
    },
    Page,
    Reflection,
    /// Open to all, and never shed.
    Probe,
    /// Open to all, but it stays open, so their number is limited.
    HealthWatch,
}

impl Route {
    pub fn of(path: &str) -> Self {
        let path = path.strip_prefix('/').unwrap_or(path);
        let (name, lane, kind) = match (METHODS.get_key_value(path), path) {
            (Some((name, &(lane, input))), _) => (name.as_str(), lane, Kind::Rpc { input }),
            (_, "healthz" | "readyz" | "grpc.health.v1.Health/Check") => ("health", Lane::Calls, Kind::Probe),
            (_, "grpc.health.v1.Health/Watch") => ("health", Lane::HealthWatches, Kind::HealthWatch),
            _ if path.starts_with("grpc.reflection.") => ("reflection", Lane::Streams, Kind::Reflection),
            _ => ("http", Lane::Calls, Kind::Page),
        };
        Self { name, lane, kind }
    }
}
