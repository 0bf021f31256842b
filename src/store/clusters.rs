//! Mirrored clusters. A cluster's row orders its writers, and says how its agent is doing.

use jiff::{SignedDuration, Timestamp};
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};

use super::{
    Store, StoreError,
    audit::insert_events,
    blob::{pack, pack_json, unpack_json},
};
use crate::{
    api::pb::PlanState,
    ledger::{Effects, Run},
};

const COLUMNS: &str = "name, revision, epoch, sequence, agent, heard, problem, last_event, log_bytes";

/// An agent that has not called for this long has lost its cluster: the view is stale, and another may take over.
pub const SILENCE: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterRow {
    pub name: String,
    pub revision: i64,
    pub epoch: i64,
    pub sequence: i64,
    pub agent: String,
    pub heard: Timestamp,
    /// As the agent last put it.
    pub problem: String,
    pub last_event: i64,
    pub log_bytes: i64,
    /// The database's clock when the row was read.
    pub now: Timestamp,
}

impl ClusterRow {
    fn read(row: &AnyRow) -> Result<Self, StoreError> {
        let time = |column| {
            Timestamp::from_millisecond(row.try_get(column)?).map_err(|error| StoreError::Damaged(error.to_string()))
        };
        Ok(Self {
            name: row.try_get("name")?,
            revision: row.try_get("revision")?,
            epoch: row.try_get("epoch")?,
            sequence: row.try_get("sequence")?,
            agent: row.try_get("agent")?,
            heard: time("heard")?,
            problem: row.try_get("problem")?,
            last_event: row.try_get("last_event")?,
            log_bytes: row.try_get("log_bytes")?,
            now: time("now")?,
        })
    }

    pub fn has_agent(&self, now: Timestamp) -> bool {
        !self.agent.is_empty() && now.duration_since(self.heard) <= SILENCE
    }

    /// Why the view cannot be planned on or executed on.
    pub fn trouble(&self, now: Timestamp) -> Option<String> {
        match () {
            _ if self.agent.is_empty() => Some("it has no agent".into()),
            _ if !self.has_agent(now) => Some(format!("its agent has been silent since {:.0}", self.heard)),
            _ => Some(self.problem.clone()).filter(|problem| !problem.is_empty()),
        }
    }
}

impl Store {
    pub async fn create_cluster(&self, name: &str) -> Result<(), StoreError> {
        let insert = sqlx::query("INSERT INTO clusters (name) VALUES ($1) ON CONFLICT DO NOTHING").bind(name);
        Ok(insert.execute(&self.pool).await.map(drop)?)
    }

    /// In order.
    pub async fn cluster_names(&self) -> Result<Vec<String>, StoreError> {
        Ok(sqlx::query_scalar("SELECT name FROM clusters ORDER BY name").fetch_all(&self.pool).await?)
    }

    pub async fn cluster(&self, name: &str) -> Result<Option<ClusterRow>, StoreError> {
        let sql = format!("SELECT {COLUMNS}, {} AS now FROM clusters WHERE name = $1", self.now_millis_sql());
        let row = sqlx::query(AssertSqlSafe(sql)).bind(name).fetch_optional(&self.pool).await?;
        row.as_ref().map(ClusterRow::read).transpose()
    }

    /// Waits until the transaction is the cluster's only writer. The clock is read after the wait.
    pub async fn lock_cluster(
        &self,
        writing: &mut AnyConnection,
        name: &str,
    ) -> Result<Option<ClusterRow>, StoreError> {
        let now = self.now_millis_sql();
        let sql = format!("UPDATE clusters SET epoch = epoch WHERE name = $1 RETURNING {COLUMNS}, {now} AS now");
        let row = sqlx::query(AssertSqlSafe(sql)).bind(name).fetch_optional(writing).await?;
        row.as_ref().map(ClusterRow::read).transpose()
    }
}

/// A turn's effects, compressed: no work for the async runtime.
pub struct Packed {
    record: Option<Vec<u8>>,
    ended: Vec<(String, Vec<u8>)>,
    effects: Effects,
}

impl Packed {
    pub fn new(mut effects: Effects) -> Self {
        let ended = effects.ended.iter().map(|run| (run.id().to_owned(), pack_json(run))).collect();
        Self { record: effects.record.take().map(|record| pack(&record)), ended, effects }
    }

    pub fn is_empty(&self) -> bool {
        self.record.is_none()
    }

    /// Writes the effects and the row, which the transaction has locked and which this brings up to date.
    pub async fn write(&self, writing: &mut AnyConnection, row: &mut ClusterRow) -> Result<(), StoreError> {
        if let Some(record) = &self.record {
            (row.revision, row.log_bytes) = (row.revision + 1, row.log_bytes + record.len() as i64);
            let insert = sqlx::query("INSERT INTO cluster_log (cluster, revision, record) VALUES ($1, $2, $3)");
            insert.bind(&row.name).bind(row.revision).bind(record).execute(&mut *writing).await?;
        }
        insert_events(writing, row, &self.effects.events).await?;
        for (id, state) in &self.effects.plan_states {
            let update = sqlx::query("UPDATE plans SET state = $1 WHERE id = $2");
            let is_gone = update.bind(*state as i64).bind(id).execute(&mut *writing).await?.rows_affected() == 0;
            // Without its record, a running plan could be neither watched nor cancelled.
            if is_gone && *state == PlanState::Approved {
                return Err(StoreError::Unavailable(format!("plan {id} has just passed its retention")));
            }
        }
        for (id, run) in &self.ended {
            let upsert = "INSERT INTO ended_runs (plan_id, run) SELECT id, $2 FROM plans WHERE id = $1 \
                          ON CONFLICT (plan_id) DO UPDATE SET run = excluded.run";
            sqlx::query(upsert).bind(id).bind(run).execute(&mut *writing).await?;
        }
        let update = "UPDATE clusters SET revision = $2, epoch = $3, sequence = $4, agent = $5, heard = $6, \
                      problem = $7, last_event = $8, log_bytes = $9 WHERE name = $1";
        sqlx::query(update)
            .bind(&row.name)
            .bind(row.revision)
            .bind(row.epoch)
            .bind(row.sequence)
            .bind(&row.agent)
            .bind(row.heard.as_millisecond())
            .bind(&row.problem)
            .bind(row.last_event)
            .bind(row.log_bytes)
            .execute(writing)
            .await?;
        Ok(())
    }
}

/// A plan's run as it stood when it last ended.
pub async fn ended_run(connection: &mut AnyConnection, plan_id: &str) -> Result<Option<Run>, StoreError> {
    let query = sqlx::query_scalar::<_, Vec<u8>>("SELECT run FROM ended_runs WHERE plan_id = $1").bind(plan_id);
    let Some(packed) = query.fetch_optional(connection).await? else { return Ok(None) };
    unpack_json(&packed)
}
