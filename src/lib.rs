//! Rehome plans Kubernetes pod evictions by simulating them first.

pub mod cluster;
pub mod schedule;
