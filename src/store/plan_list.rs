//! Lists plans. Every filter has an index that ends in the id, and a page starts at an id, so a page costs the
//! same wherever it lies.

use itertools::Itertools;
use jiff::Timestamp;
use sqlx::AssertSqlSafe;

use super::{
    Store, StoreError,
    plans::{RECORD_COLUMNS, first_id_at, record},
};
use crate::api::pb;

/// Which plans to list. What is `None` is not filtered by.
#[derive(Clone, Debug, Default)]
pub struct PlanFilter {
    /// Any of these.
    pub clusters: Option<Vec<String>>,
    /// Beside `clusters`, the plans that this caller made from objects alone.
    pub offline_of: Option<String>,
    pub caller: Option<String>,
    pub intent: Option<String>,
    pub state: Option<pb::PlanState>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// The last id of the previous page.
    pub before_id: Option<String>,
}

impl Store {
    /// At most `limit` plans, newest first.
    pub async fn list_plans(&self, filter: &PlanFilter, limit: usize) -> Result<Vec<pb::PlanRecord>, StoreError> {
        let mut values = Vec::new();
        let mut bind = |value: &str| {
            values.push(value.to_owned());
            format!("${}", values.len())
        };
        let mut tests = vec!["TRUE".to_owned()];
        let end = filter.until.map(first_id_at).into_iter().chain(filter.before_id.clone()).min();
        for (test, value) in [
            ("caller =", &filter.caller),
            ("intent =", &filter.intent),
            ("id >=", &filter.since.map(first_id_at)),
            ("id <", &end),
        ] {
            tests.extend(value.as_deref().map(|value| format!("{test} {}", bind(value))));
        }
        tests.extend(filter.state.map(|state| format!("state = {}", state as i32)));
        let newest = |source: &str| format!("SELECT {RECORD_COLUMNS} FROM {source} ORDER BY id DESC LIMIT {limit}");
        let matching = format!("plans WHERE {}", tests.join(" AND "));
        let sql = match filter.clusters.as_deref() {
            None => newest(&matching),
            // With IN, the database would sort every plan of those clusters. This reads one page from each.
            Some(clusters) => {
                let mut parts = clusters.iter().map(|cluster| format!("cluster = {}", bind(cluster))).collect_vec();
                parts.extend(filter.offline_of.iter().map(|name| format!("cluster = '' AND caller = {}", bind(name))));
                if parts.is_empty() {
                    return Ok(Vec::new());
                }
                let page = |part| format!("SELECT * FROM ({}) AS page", newest(&format!("{matching} AND {part}")));
                newest(&format!("({}) AS pages", parts.iter().map(page).join(" UNION ALL ")))
            }
        };
        // Not kept as a prepared statement: Postgres would settle on one plan for rare and common values alike.
        let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        values
            .iter()
            .fold(query, |query, value| query.bind(value))
            .fetch_all(&self.pool)
            .await?
            .iter()
            .map(record)
            .collect()
    }
}
