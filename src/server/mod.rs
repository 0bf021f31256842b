//! The gRPC services, and the gate that every call passes.

mod caller;
mod history;
mod planner;
mod routes;
mod serve;
mod telemetry;
mod workers;
mod world;

use tokio_util::sync::CancellationToken;

pub use caller::{Caller, Grant, Role};
pub use serve::{Settings, in_process, serve};
pub use telemetry::{LogOptions, Telemetry};
pub use workers::work;

use crate::store::Store;

/// What the services share. It implements each of them, and is cheap to clone.
#[derive(Clone)]
pub struct App {
    pub store: Store,
    /// Cancelled when the server starts to stop. Streams and background tasks end on it.
    pub stopping: CancellationToken,
}

impl App {
    pub fn new(store: Store) -> Self {
        Self { store, stopping: CancellationToken::new() }
    }
}
