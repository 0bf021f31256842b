//! Kubernetes objects in; a compact, indexed view out.
//!
//! The structs here have the shape of their Kubernetes originals, less every field that planning does not read.
//! Serialised, they are the form that is stored and synced.

#[macro_use]
mod slim;

mod affinity;
mod brief;
mod cohort;
mod config;
mod duration;
mod index;
mod json;
mod labels;
mod meta;
mod metrics;
mod nearest;
mod node;
mod node_index;
mod object;
mod owners;
mod pod;
mod pod_spec;
mod quantity;
mod read;
mod resources;
mod selector;
mod storage;
mod topology;
mod view;
mod workload;
mod yaml;

pub use affinity::*;
pub use brief::Brief;
pub use cohort::{Cohort, Headcount, Place};
pub use config::{config_text, read_config};
pub use duration::parse_duration;
pub use labels::{Annotations, HOSTNAME, Labels, ZONE};
pub use meta::*;
pub use metrics::*;
pub use nearest::nearest;
pub use node::*;
pub use node_index::{NodeId, NodeIndex, NodeSet};
pub use object::{Change, Kind, Object, ObjectKey};
pub use owners::Workload;
pub use pod::*;
pub use pod_spec::*;
pub use quantity::Quantity;
pub use read::{InputError, MAX_OBJECTS, decode, read, read_document, read_documents, read_typed, write};
pub use resources::{Load, ResourceList, Resources};
pub use selector::*;
pub(crate) use slim::or_default;
pub use storage::*;
pub use topology::Topology;
pub use view::{Host, View};
pub use workload::*;

/// A string that needs no allocation when it is as short as most names are.
pub type Str = compact_str::CompactString;
