//! The gRPC services, and the gate that every call passes.

mod admit;
mod approval;
mod audit;
mod caller;
mod clusters;
mod executor;
mod extender;
mod gate;
mod health;
mod history;
mod metrics;
mod mirrors;
mod pages;
mod planner;
mod policies;
mod reload;
mod replay;
mod retention;
mod routes;
mod serve;
mod settings;
mod steering;
mod telemetry;
mod tls;
mod workers;
mod world;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

pub use caller::{Caller, Grant, Role};
pub use gate::PageError;
pub use pages::plan_page;
pub use routes::pages;
pub use serve::{in_process, serve};
pub use settings::{Settings, span};
pub use telemetry::{LogOptions, Telemetry};
pub use workers::work;

use crate::store::Store;

/// What the services share. It implements each of them, and is cheap to clone.
#[derive(Clone)]
pub struct App {
    pub store: Store,
    /// Cancelled when the server starts to stop. Streams and background tasks end on it.
    pub stopping: CancellationToken,
    health: Arc<health::Health>,
    metrics: Arc<metrics::Metrics>,
    mirrors: mirrors::Mirrors,
    hints: steering::Hints,
}

impl App {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            stopping: CancellationToken::new(),
            health: Arc::default(),
            metrics: Arc::default(),
            mirrors: Default::default(),
            hints: Default::default(),
        }
    }
}
