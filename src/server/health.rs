//! Whether the server can do its work, which is whether the database takes writes.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::App;
use crate::store::StoreError;

const INTERVAL: Duration = Duration::from_secs(1);
const PROBE_TIME: Duration = Duration::from_secs(5);
/// After this, a call that waits for a silent database is given up.
const LONG_OUTAGE: Duration = Duration::from_secs(10);

pub struct Health {
    pub(super) reporter: HealthReporter,
    has_database: watch::Sender<bool>,
    is_doubted: AtomicBool,
}

impl Default for Health {
    fn default() -> Self {
        Self { reporter: HealthReporter::new(), has_database: watch::Sender::new(true), is_doubted: true.into() }
    }
}

impl Health {
    /// Has the next probe write, and not only read: a full disk shows no other way.
    pub fn doubt(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    /// Ends once the database has been away for long, counted from now.
    pub async fn long_outage(&self) {
        let mut has_database = self.has_database.subscribe();
        loop {
            _ = has_database.wait_for(|has| !has).await.map(drop);
            if timeout(LONG_OUTAGE, has_database.wait_for(|has| *has)).await.is_err() {
                return;
            }
        }
    }
}

impl App {
    pub fn is_ready(&self) -> bool {
        *self.health.has_database.borrow() && !self.stopping.is_cancelled()
    }

    /// Fails only for what waiting cannot cure.
    async fn probe(&self) -> Result<(), StoreError> {
        let health = &self.health;
        let writes = health.is_doubted.swap(false, Ordering::Relaxed) || !*health.has_database.borrow();
        let silent = || Err(StoreError::Unavailable(format!("no answer within {PROBE_TIME:?}")));
        let outcome = timeout(PROBE_TIME, self.store.probe(writes)).await.unwrap_or_else(|_| silent());
        if matches!(outcome, Err(StoreError::Newer(_))) {
            return outcome;
        }
        if *health.has_database.borrow() == outcome.is_ok() {
            return Ok(());
        }
        health.has_database.send_replace(outcome.is_ok());
        let status = if outcome.is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
        health.reporter.set_service_status("", status).await;
        match outcome {
            Ok(()) => tracing::info!("ready again: the database is back"),
            Err(error) => tracing::error!("not ready: {error}"),
        }
        Ok(())
    }

    /// Probes the database until the server stops. Stops the server if a newer release has changed the schema.
    pub(super) async fn keep_probing(self) -> Result<(), StoreError> {
        let probing = async {
            loop {
                self.probe().await?;
                sleep(INTERVAL).await;
            }
        };
        let outcome = self.stopping.run_until_cancelled(probing).await.unwrap_or(Ok(()));
        self.stopping.cancel();
        let mut reporter = self.health.reporter.clone();
        reporter.set_service_status("", ServingStatus::NotServing).await;
        // This ends the streams that watch it, which would hold up the stop.
        reporter.clear_service_status("").await;
        outcome
    }
}
