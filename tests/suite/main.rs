//! Every test that needs neither Postgres nor a Kubernetes control plane. Most drive the built command and read its JSON.

mod drain_promises;
mod drain_reports;
mod fleet;
mod guards;
mod input;
mod library;
mod rebalance;
mod recorded;
mod server;
mod support;
