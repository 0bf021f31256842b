//! The audit trail. Every filter has an index that ends in the id, so a page costs the same however long the trail is.

use std::cmp::Reverse;

use itertools::Itertools;
use jiff::Timestamp;
use prost::Message;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::{ClusterRow, Store, StoreError, placeholders};
use crate::api::pb;

/// The lowest id that an event of this millisecond can have.
pub(super) fn first_id_at(time: Timestamp) -> i64 {
    time.as_millisecond().saturating_mul(1 << 20)
}

pub(super) async fn insert_events(
    writing: &mut AnyConnection,
    row: &mut ClusterRow,
    events: &[pb::AuditEvent],
) -> Result<(), StoreError> {
    for events in events.chunks(64) {
        let mut insert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO audit_events (cluster, id, kind, plan_id, caller, approver, pod, workload, node, event) VALUES {}",
            placeholders(events.len(), 10)
        )));
        for event in events {
            row.last_event = first_id_at(row.now).max(row.last_event + 1);
            insert = insert
                .bind(row.name.clone())
                .bind(row.last_event)
                .bind(event.kind.to_string())
                .bind(&event.plan_id)
                .bind(&event.caller)
                .bind(&event.approver)
                .bind(event.pod.as_ref().map(|pod| format!("{}/{}", pod.namespace, pod.name)).unwrap_or_default())
                .bind(event.workload.to_lowercase())
                .bind(&event.node)
                .bind(event.encode_to_vec());
        }
        insert.execute(&mut *writing).await?;
    }
    Ok(())
}

/// An event's place in the trails of all clusters: its id, then its cluster.
pub type AuditPlace = (i64, String);

/// What is not among a request's plain filters.
pub struct AuditRange {
    pub clusters: Vec<String>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// The last event of the previous page.
    pub before: Option<AuditPlace>,
}

impl Store {
    /// At most `limit` events, newest first.
    pub async fn audit_events(
        &self,
        filter: &pb::ListAuditEventsRequest,
        range: &AuditRange,
        limit: usize,
    ) -> Result<Vec<(AuditPlace, pb::AuditEvent)>, StoreError> {
        let (workload, kind) = (filter.workload.to_lowercase(), Some(filter.kind).filter(|kind| *kind != 0));
        let kind = kind.map(|kind| kind.to_string()).unwrap_or_default();
        let roles: &[&str] = if filter.caller.is_empty() { &["caller"] } else { &["caller", "approver"] };
        let mut found = Vec::new();
        for (cluster, role) in range.clusters.iter().cartesian_product(roles).collect_vec() {
            let most_telling_first = [
                ("pod", &filter.pod),
                ("plan_id", &filter.plan_id),
                ("workload", &workload),
                ("node", &filter.node),
                ("kind", &kind),
                (*role, &filter.caller),
            ];
            let set = most_telling_first.into_iter().filter(|(_, value)| !value.is_empty()).collect_vec();
            // Only the first filter may use its index: neither database knows which of two is the narrower.
            let test = |(at, (column, _)): (usize, &(&str, _))| {
                format!("AND {column}{} = ${}", if at == 0 { "" } else { " || ''" }, at + 4)
            };
            let tests = set.iter().enumerate().map(test).join(" ");
            // Left to itself, SQLite walks the whole trail by its primary key.
            let index = set.first().filter(|_| !self.postgres).map(|(column, _)| column.trim_end_matches("_id"));
            let index = index.map(|name| format!("INDEXED BY audit_by_{name}")).unwrap_or_default();
            let sql = format!(
                "SELECT id, event FROM audit_events {index} WHERE cluster = $1 AND id >= $2 AND id < $3 {tests} \
                 ORDER BY id DESC LIMIT {limit}"
            );
            let page_end = range.before.as_ref().map(|(id, last)| id.saturating_add((cluster < last).into()));
            let end = range.end.map(first_id_at).into_iter().chain(page_end).min();
            let mut query = sqlx::query_as::<_, (i64, Vec<u8>)>(AssertSqlSafe(sql))
                .persistent(false)
                .bind(cluster)
                .bind(range.start.map_or(0, first_id_at))
                .bind(end.unwrap_or(i64::MAX));
            for (_, value) in set {
                query = query.bind(value);
            }
            for (id, event) in query.fetch_all(&self.pool).await? {
                let event = pb::AuditEvent { cluster: cluster.clone(), ..Message::decode(&*event)? };
                found.push(((id, cluster.clone()), event));
            }
            found.sort_by_cached_key(|(place, _)| Reverse(place.clone()));
            found.dedup_by(|left, right| left.0 == right.0);
            found.truncate(limit);
        }
        Ok(found)
    }
}
