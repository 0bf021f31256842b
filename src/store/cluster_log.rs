//! Reads a cluster's log, and keeps it short with checkpoints.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use sqlx::AnyConnection;

use super::{Store, StoreError, unpack};
use crate::ledger::State;

/// The log is kept whole for this long, for replicas that lag and plans that are still being made.
const KEPT_WHOLE: SignedDuration = SignedDuration::from_hours(1);

/// The records that lead to a revision, still compressed.
pub struct Stretch {
    /// Whether they start from nothing, and not from the revision that the reader has.
    from_nothing: bool,
    records: Vec<(i64, Vec<u8>)>,
}

impl Stretch {
    pub fn apply(self, state: &State) -> Result<State, StoreError> {
        let mut state = if self.from_nothing { State::default() } else { state.clone() };
        for (revision, record) in self.records {
            state.follow(revision, &unpack(&record)?).map_err(|error| StoreError::Damaged(error.to_string()))?;
        }
        Ok(state)
    }
}

async fn records(
    connection: &mut AnyConnection,
    cluster: &str,
    from: i64,
    to: i64,
) -> Result<Option<Vec<(i64, Vec<u8>)>>, StoreError> {
    let sql = "SELECT revision, record FROM cluster_log WHERE cluster = $1 AND revision > $2 AND revision <= $3 \
               ORDER BY revision";
    let found = sqlx::query_as(sql).bind(cluster).bind(from).bind(to).fetch_all(connection).await?;
    Ok((found.len() as i64 == to - from).then_some(found))
}

/// What takes a reader from revision `from`, which is 0 for one that has nothing, to revision `to`.
pub async fn stretch(connection: &mut AnyConnection, cluster: &str, from: i64, to: i64) -> Result<Stretch, StoreError> {
    if from == to {
        return Ok(Stretch { from_nothing: false, records: Vec::new() });
    }
    if from > 0
        && let Some(records) = records(connection, cluster, from, to).await?
    {
        return Ok(Stretch { from_nothing: false, records });
    }
    let sql = "SELECT revision, record FROM checkpoints WHERE cluster = $1 AND revision <= $2 \
               ORDER BY revision DESC LIMIT 1";
    let checkpoint: Option<(i64, Vec<u8>)> =
        sqlx::query_as(sql).bind(cluster).bind(to).fetch_optional(&mut *connection).await?;
    let later = records(connection, cluster, checkpoint.as_ref().map_or(0, |it| it.0), to).await?;
    let later =
        later.ok_or_else(|| StoreError::Damaged(format!("the log of {cluster} has a gap before revision {to}")))?;
    Ok(Stretch { from_nothing: true, records: checkpoint.into_iter().chain(later).collect() })
}

impl Store {
    /// Stores a checkpoint, and drops the older parts of the log that no recorded plan needs for its replay.
    pub async fn checkpoint(
        &self,
        cluster: &str,
        revision: i64,
        now: Timestamp,
        packed: &[u8],
    ) -> Result<(), StoreError> {
        let insert = "INSERT INTO checkpoints (cluster, revision, made, record) VALUES ($1, $2, $3, $4) \
                      ON CONFLICT DO NOTHING";
        sqlx::query(insert)
            .bind(cluster)
            .bind(revision)
            .bind(now.as_millisecond())
            .bind(packed)
            .execute(&self.pool)
            .await?;
        self.trim_log(cluster, now).await
    }

    pub async fn trim_log(&self, cluster: &str, now: Timestamp) -> Result<(), StoreError> {
        let old =
            sqlx::query_scalar("SELECT revision FROM checkpoints WHERE cluster = $1 AND made < $2 ORDER BY revision");
        let old: Vec<i64> = old.bind(cluster).bind((now - KEPT_WHOLE).as_millisecond()).fetch_all(&self.pool).await?;
        for (from, to) in [0].into_iter().chain(old).tuple_windows() {
            let latest = "SELECT revision FROM plans WHERE cluster = $1 AND revision > 0 AND revision >= $2 \
                          AND revision < $3 ORDER BY revision DESC LIMIT 1";
            let needed: Option<i64> =
                sqlx::query_scalar(latest).bind(cluster).bind(from).bind(to).fetch_optional(&self.pool).await?;
            let delete = sqlx::query("DELETE FROM cluster_log WHERE cluster = $1 AND revision > $2 AND revision <= $3");
            delete.bind(cluster).bind(needed.unwrap_or(from)).bind(to).execute(&self.pool).await?;
            if needed.is_none() {
                let delete = sqlx::query("DELETE FROM checkpoints WHERE cluster = $1 AND revision = $2");
                delete.bind(cluster).bind(from).execute(&self.pool).await?;
            }
        }
        Ok(())
    }
}
