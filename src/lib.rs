//! Rehome plans Kubernetes pod evictions by simulating them first.

pub mod agent;
pub mod api;
pub mod cli;
pub mod cluster;
pub mod guard;
pub mod ledger;
pub mod plan;
pub mod schedule;
pub mod server;
pub mod store;
