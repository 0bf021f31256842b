//! Keeps the database from growing without end.

use std::time::Duration;

use jiff::Timestamp;

use super::{App, span};
use crate::store::StoreError;

const INTERVAL: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Retention (a duration such as 2160h, or \"forever\")")]
pub struct Retention {
    /// How long a plan stays after it was made or last acted on, with the cluster's log that its replay needs
    #[arg(long, env = "REHOME_KEEP_PLANS", value_name = "PERIOD", default_value = "720h", value_parser = period)]
    pub keep_plans: Duration,
    /// How long an audit event stays
    #[arg(long, env = "REHOME_KEEP_AUDIT", value_name = "PERIOD", default_value = "forever", value_parser = period)]
    pub keep_audit: Duration,
}

fn period(text: &str) -> Result<Duration, String> {
    if text == "forever" { Ok(Duration::MAX) } else { span(text) }
}

impl App {
    async fn trim(&self, retention: Retention) -> Result<(), StoreError> {
        let now = self.store.now(&mut *self.store.pool().acquire().await?).await?;
        let before = |period| now.checked_sub(period).unwrap_or(Timestamp::UNIX_EPOCH);
        let (plans, mut events) = (self.store.remove_plans_before(before(retention.keep_plans)).await?, 0);
        for cluster in self.store.cluster_names().await? {
            events += self.store.remove_events_before(&cluster, before(retention.keep_audit)).await?;
            self.store.trim_log(&cluster, now).await?;
        }
        if plans + events > 0 {
            tracing::info!(plans, events, "removed what is past its retention");
        }
        Ok(())
    }

    /// Trims now, and then at intervals until the server stops.
    pub(super) async fn keep_trimming(self, retention: Retention) {
        let interval = INTERVAL.min(retention.keep_plans).min(retention.keep_audit).max(Duration::from_secs(1));
        let trimming = async {
            loop {
                if let Err(error) = self.trim(retention).await {
                    tracing::warn!("cannot remove what is past its retention: {error}");
                }
                tokio::time::sleep(interval).await;
            }
        };
        self.stopping.run_until_cancelled(trimming).await;
    }
}
