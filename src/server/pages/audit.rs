//! The page that searches the audit trail.

use axum::extract::{Query, State};
use tonic::Status;

use super::{
    App, PageError, Visitor,
    frame::Html,
    request,
    search::{Field, PAGE_SIZE, SINCE, Search, UNTIL},
    table::{Cell, Table},
};
use crate::api::{
    pb::{self, history_server::History},
    words::{audit_kind, enum_text, pod_name, time_text},
};

const FIELDS: [Field; 9] = [
    ("pod", "namespace/name"),
    ("workload", "kind/namespace/name"),
    ("node", ""),
    ("event", "evicted"),
    ("cluster", ""),
    ("plan", ""),
    ("caller", ""),
    SINCE,
    UNTIL,
];

async fn find_events(app: &App, visitor: &Visitor, search: &Search) -> Result<(Table, String), Status> {
    let asked = pb::ListAuditEventsRequest {
        cluster: search.text("cluster"),
        pod: search.text("pod"),
        workload: search.text("workload"),
        node: search.text("node"),
        plan_id: search.text("plan"),
        caller: search.text("caller"),
        start_time: search.time("since")?,
        end_time: search.time("until")?,
        kind: search.choice("event", audit_kind)?,
        page_size: PAGE_SIZE,
        page_token: search.text("page"),
    };
    let page = app.list_audit_events(request(visitor, asked)).await?.into_inner();
    let rows = page.events.iter().map(|event| {
        // An id starts with its time, so its end tells plans apart.
        let short_id = event.plan_id.rsplit('-').next().unwrap_or_default();
        [
            Cell::name(time_text(event.time)),
            Cell::name(&event.cluster),
            Cell::name(enum_text(event.kind().as_str_name(), "AUDIT_KIND_")),
            Cell::name(pod_name(&event.pod)),
            Cell::name(&event.node),
            Cell::name(&event.caller),
            Cell::name(&event.approver),
            Cell::plan(short_id, &event.plan_id),
            Cell::text(event.particulars()),
        ]
    });
    let header = ["Time", "Cluster", "Event", "Pod", "Node", "Caller", "Approver", "Plan", "What"];
    Ok((Table::new(header, rows), page.next_page_token))
}

pub async fn trail(State(app): State<App>, visitor: Visitor, Query(search): Query<Search>) -> Result<Html, PageError> {
    search.page("Audit trail", &FIELDS, find_events(&app, &visitor, &search).await)
}
