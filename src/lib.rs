//! Rehome plans Kubernetes pod evictions by simulating them first.
//!
//! Read objects into a [`Cluster`], and ask it what the gRPC API would be asked. Planning does no I/O and reads no clock.
//!
//! ```
//! use rehome::{Cluster, v1};
//!
//! let cluster = Cluster::read(&std::fs::read("examples/cluster.json")?)?;
//! let drain = v1::Drain { nodes: vec!["node-1".into()], ..Default::default() };
//! let intent = Some(v1::plan_evictions_request::Intent::Drain(drain));
//! let plan = cluster.plan(v1::PlanEvictionsRequest { intent, ..Default::default() }, jiff::Timestamp::now())?;
//! assert_eq!(plan.evictions.len(), 3);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

// The hidden modules are public only for the binary, the tests and the benchmarks.
#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod guard;
#[doc(hidden)]
pub mod ledger;
mod library;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod schedule;
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod store;

#[doc(inline)]
pub use api::pb as v1;
pub use library::Cluster;
#[doc(inline)]
pub use plan::{PlanError, ordering};

/// What it takes to add a strategy or a filter that a descheduler policy can name. `examples/custom_plugins.rs` has one of each.
pub mod plugins {
    #[doc(inline)]
    pub use crate::{
        cluster::{NodeId, Pod},
        plan::rebalance::{Filter, Move, Outcome, Plugins, Round, Scene, Stage, Strategy},
    };
}
