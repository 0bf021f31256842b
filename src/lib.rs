//! Rehome plans Kubernetes pod evictions by simulating them first.

pub mod cluster;
pub mod guard;
pub mod plan;
pub mod schedule;
