//! Every test that needs neither Postgres nor a Kubernetes control plane. Most drive the built command and read its JSON.

mod check;
mod drain_order;
mod drain_promises;
mod drain_reports;
mod files;
mod fleet;
mod forecasts;
mod fuzz;
mod guards;
mod habits;
mod held;
mod input;
mod layers;
mod ledger;
mod library;
mod preempt;
mod preempt_optimum;
mod profiles;
mod rebalance;
mod recorded;
mod scale_down_orders;
mod server;
mod support;
mod view;
