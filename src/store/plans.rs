//! Recorded plans.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use sqlx::{AnyConnection, AssertSqlSafe, Row, any::AnyRow};
use uuid::Uuid;

use super::{
    Store, StoreError,
    blob::{pack, pack_json, unpack, unpack_json},
    placeholders,
};
use crate::api::{Steps, pb, time};

pub(super) const RECORD_COLUMNS: &str = "id, cluster, caller, intent, state, revision, summary";

/// An id that sorts after every earlier one, and holds the time at which it was made.
pub fn new_plan_id() -> String {
    Uuid::now_v7().to_string()
}

/// Sorts after the ids made before `time`, and before all others. Ids hold whole milliseconds.
pub fn first_id_at(time: Timestamp) -> String {
    let millis = u128::try_from(time.as_nanosecond()).unwrap_or(0).div_ceil(1_000_000);
    Uuid::from_u128(millis << 80).to_string()
}

/// A plan that is ready to be inserted. Making one compresses it, which is no work for the async runtime.
#[derive(Clone, Debug)]
pub struct NewPlan {
    pub record: pb::PlanRecord,
    /// The caller's `request_id`, and the digest of its request.
    pub retry: Option<(String, Vec<u8>)>,
    body: Arc<[u8]>,
    objects: Arc<[u8]>,
    steps: Arc<[u8]>,
}

impl NewPlan {
    /// `body` holds the request and the answer. `objects` is what the request carried, trimmed, as JSON.
    pub fn new(record: pb::PlanRecord, body: &pb::GetPlanResponse, objects: &[u8], steps: Option<&Steps>) -> Self {
        let (body, objects) = (pack(&body.encode_to_vec()).into(), pack(objects).into());
        Self { record, retry: None, body, objects, steps: steps.map(pack_json).unwrap_or_default().into() }
    }

    pub(super) fn size(&self) -> usize {
        self.body.len() + self.objects.len() + self.steps.len()
    }
}

/// A plan as it was read, still compressed.
pub struct StoredPlan {
    pub record: pb::PlanRecord,
    /// Of the request, if it had a `request_id`.
    pub digest: Vec<u8>,
    body: Vec<u8>,
}

impl StoredPlan {
    /// The whole plan, with its record and its request.
    pub fn open(self) -> Result<pb::GetPlanResponse, StoreError> {
        let body = pb::GetPlanResponse::decode(Bytes::from(unpack(&self.body)?))?;
        Ok(pb::GetPlanResponse { record: Some(self.record), ..body })
    }

    fn from_row(row: &AnyRow) -> Result<Self, StoreError> {
        Ok(Self { record: record(row)?, digest: row.try_get("digest")?, body: row.try_get("body")? })
    }
}

pub(super) fn record(row: &AnyRow) -> Result<pb::PlanRecord, StoreError> {
    let id: String = row.try_get("id")?;
    let millis = id.parse::<Uuid>().ok().map(|id| (id.as_u128() >> 80) as i64);
    Ok(pb::PlanRecord {
        id,
        create_time: millis.and_then(|millis| Timestamp::from_millisecond(millis).ok()).map(time::timestamp),
        cluster: row.try_get("cluster")?,
        caller: row.try_get("caller")?,
        intent: row.try_get("intent")?,
        state: row.try_get::<i64, _>("state")? as i32,
        revision: row.try_get("revision")?,
        summary: Some(pb::Summary::decode(row.try_get::<&[u8], _>("summary")?)?),
    })
}

/// Inserts plans in one statement. Says of each whether it went in; it does not if its `request_id` is taken.
pub async fn insert_plans(connection: &mut AnyConnection, plans: &[NewPlan]) -> Result<Vec<bool>, StoreError> {
    let may_clash = plans.iter().any(|plan| plan.retry.is_some());
    let sql = format!(
        "INSERT INTO plans ({RECORD_COLUMNS}, request_id, digest, body, objects, steps) VALUES {} {}",
        placeholders(plans.len(), 12),
        if may_clash { "ON CONFLICT DO NOTHING RETURNING id" } else { "" }
    );
    let mut query = sqlx::query_scalar::<_, String>(AssertSqlSafe(sql));
    for NewPlan { record, retry, body, objects, steps } in plans {
        query = query
            .bind(&record.id)
            .bind(&record.cluster)
            .bind(&record.caller)
            .bind(&record.intent)
            .bind(i64::from(record.state))
            .bind(record.revision)
            .bind(record.summary.as_ref().map(Message::encode_to_vec).unwrap_or_default())
            .bind(retry.as_ref().map(|(id, _)| id.clone()))
            .bind(retry.as_ref().map(|(_, digest)| digest.clone()).unwrap_or_default())
            .bind(&**body)
            .bind(&**objects)
            .bind(&**steps);
    }
    let inserted = query.fetch_all(connection).await?;
    Ok(plans.iter().map(|plan| !may_clash || inserted.contains(&plan.record.id)).collect())
}

impl Store {
    /// Records a plan durably. Returns false, and records nothing, if its `request_id` is taken.
    pub async fn insert_plan(&self, plan: NewPlan) -> Result<bool, StoreError> {
        self.writer.insert(plan).await
    }

    pub async fn plan(&self, id: &str) -> Result<Option<StoredPlan>, StoreError> {
        let sql = AssertSqlSafe(format!("SELECT {RECORD_COLUMNS}, digest, body FROM plans WHERE id = $1"));
        sqlx::query(sql).bind(id).fetch_optional(&self.pool).await?.as_ref().map(StoredPlan::from_row).transpose()
    }

    /// The plan that first answered this caller's `request_id`.
    pub async fn plan_for_request(&self, caller: &str, request_id: &str) -> Result<Option<StoredPlan>, StoreError> {
        let sql = format!("SELECT {RECORD_COLUMNS}, digest, body FROM plans WHERE caller = $1 AND request_id = $2");
        let row = sqlx::query(AssertSqlSafe(sql)).bind(caller).bind(request_id).fetch_optional(&self.pool).await?;
        row.as_ref().map(StoredPlan::from_row).transpose()
    }

    /// The objects that a plan's request carried, for [`unpack`].
    pub async fn plan_objects(&self, id: &str) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(sqlx::query_scalar("SELECT objects FROM plans WHERE id = $1").bind(id).fetch_optional(&self.pool).await?)
    }

    /// What an agent would do. `None` for a plan that names no cluster.
    pub async fn plan_steps(&self, id: &str) -> Result<Option<Steps>, StoreError> {
        let query = sqlx::query_scalar::<_, Vec<u8>>("SELECT steps FROM plans WHERE id = $1").bind(id);
        let Some(packed) = query.fetch_optional(&self.pool).await?.filter(|it| !it.is_empty()) else { return Ok(None) };
        unpack_json(&packed)
    }
}
