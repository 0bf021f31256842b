//! What is being done to a mirrored cluster, and the rules for doing it. Like the core, it has no I/O and no clock.
//!
//! The ledger shares one log with the cluster's objects, so a [`State`] holds both as of one revision. A lagging
//! watch therefore cannot spend a budget twice: a move leaves the ledger in the very revision that shows it done.

mod approval;
mod book;
mod budgets;
mod claim;
mod deadline;
mod log;
mod moves;
mod observe;
mod order;
mod progress;
mod report;
mod rolling;
mod rounds;
mod run;
mod scheduling;
mod settle;
mod surge;
mod turn;

pub use book::{Ledger, NodeShutdown};
pub use claim::LEASE;
pub use log::State;
pub use order::{NOTE, Order};
pub use rounds::{PLANNING_LEASE, Round};
pub use run::Run;
pub use turn::{Effects, Turn};
