//! Removes what is older than the operator keeps. Any number of replicas may do so at once.

use jiff::Timestamp;
use sqlx::{Any, AssertSqlSafe, any::AnyArguments, query::Query};
use tokio::time::{Instant, sleep};

use super::{Store, StoreError, audit, first_id_at};
use crate::api::pb::PlanState;

/// Rows in one statement, so that no writer waits long for it.
const BATCH: usize = 200;

type Statement = Query<'static, Any, AnyArguments>;

impl Store {
    /// Removes the plans that were made and last acted on before `time`, unless they are being carried out.
    pub async fn remove_plans_before(&self, time: Timestamp) -> Result<u64, StoreError> {
        let is_idle = format!("state NOT IN ({}, {})", PlanState::Approved as i32, PlanState::Running as i32);
        // The outer test is the one that Postgres makes again if an approval gets to the row first.
        let sql = format!(
            "DELETE FROM plans WHERE {is_idle} AND id IN (\
               SELECT id FROM plans AS old WHERE id < $1 AND {is_idle} AND NOT EXISTS (\
                 SELECT 1 FROM audit_events AS event \
                 WHERE event.cluster = old.cluster AND event.plan_id = old.id AND event.id >= $2) \
               ORDER BY id LIMIT {BATCH})"
        );
        let batch = || sqlx::query(AssertSqlSafe(sql.clone())).bind(first_id_at(time)).bind(audit::first_id_at(time));
        self.remove_in_batches(batch).await
    }

    pub async fn remove_events_before(&self, cluster: &str, time: Timestamp) -> Result<u64, StoreError> {
        let sql = format!(
            "DELETE FROM audit_events WHERE cluster = $1 AND id IN (\
               SELECT id FROM audit_events WHERE cluster = $1 AND id < $2 ORDER BY id LIMIT {BATCH})"
        );
        self.remove_in_batches(|| sqlx::query(AssertSqlSafe(sql.clone())).bind(cluster).bind(audit::first_id_at(time)))
            .await
    }

    async fn remove_in_batches(&self, batch: impl Fn() -> Statement) -> Result<u64, StoreError> {
        let mut total = 0;
        loop {
            let started = Instant::now();
            match batch().execute(&self.pool).await?.rows_affected() {
                0 => return Ok(total),
                removed => total += removed,
            }
            // SQLite has one lock, and gives no turns.
            sleep(started.elapsed()).await;
        }
    }
}
