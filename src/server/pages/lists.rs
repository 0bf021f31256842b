//! The pages that list clusters and plans.

use axum::extract::{Query, State};
use tonic::Status;

use super::{
    App, PageError, Visitor,
    frame::{Frame, Html},
    request,
    search::{Field, List, PAGE_SIZE, SINCE, Search, UNTIL},
    table::{Cell, Table},
};
use crate::api::{
    counted,
    pb::{self, clusters_server::Clusters, history_server::History},
    words::{enum_text, plan_state, time_text},
};

pub async fn clusters(State(app): State<App>, visitor: Visitor) -> Result<Html, PageError> {
    let clusters =
        app.list_clusters(request(&visitor, pb::ListClustersRequest::default())).await?.into_inner().clusters;
    let rows = clusters.iter().map(|cluster| {
        let running = [("cluster", cluster.name.as_str()), ("state", "running")];
        [
            Cell::search(&cluster.name, "/plans", &running[..1]),
            Cell::verdict(
                if cluster.problem.is_empty() { "current" } else { &cluster.problem },
                cluster.problem.is_empty(),
            ),
            Cell::name(cluster.nodes),
            Cell::name(cluster.pods),
            Cell::search(counted(cluster.running_plans.len(), "plan"), "/plans", &running),
            Cell::name(&cluster.agent),
            Cell::name(time_text(cluster.heard_time)),
        ]
    });
    let table = Table::new(["Cluster", "View", "Nodes", "Pods", "Running", "Agent", "Last heard"], rows);
    let blank =
        "No cluster is mirrored here yet. `rehome agent` mirrors one. Plans made from snapshots are under Plans.";
    Ok(Frame::served(
        "Clusters",
        &List { search: &Search::default(), fields: &[], found: Ok((table, String::new())), blank },
    ))
}

const FIELDS: [Field; 6] = [("cluster", ""), ("caller", ""), ("intent", "drain"), ("state", "running"), SINCE, UNTIL];

async fn find_plans(app: &App, visitor: &Visitor, search: &Search) -> Result<(Table, String), Status> {
    let asked = pb::ListPlansRequest {
        cluster: search.text("cluster"),
        caller: search.text("caller"),
        intent: search.text("intent"),
        state: search.choice("state", plan_state)?,
        since: search.time("since")?,
        until: search.time("until")?,
        page_size: PAGE_SIZE,
        page_token: search.text("page"),
    };
    let page = app.list_plans(request(visitor, asked)).await?.into_inner();
    let rows = page.plans.iter().map(|record| {
        let summary = record.summary.clone().unwrap_or_default();
        [
            Cell::plan(time_text(record.create_time), &record.id),
            Cell::name(record.intent.replace('_', "-")),
            Cell::name(&record.cluster),
            Cell::name(&record.caller),
            Cell::name(enum_text(record.state().as_str_name(), "PLAN_STATE_")),
            Cell::verdict(&summary.headline, summary.verdict() == pb::Verdict::GoalMet),
        ]
    });
    Ok((Table::new(["Made", "Intent", "Cluster", "Caller", "State", "Verdict"], rows), page.next_page_token))
}

pub async fn plans(State(app): State<App>, visitor: Visitor, Query(search): Query<Search>) -> Result<Html, PageError> {
    search.page("Plans", &FIELDS, find_plans(&app, &visitor, &search).await)
}
