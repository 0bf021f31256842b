//! kube-scheduler's extender protocol: `filter` applies `Admit`, and `prioritize` steers pods to their planned nodes.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tonic::Status;

use super::{App, Caller, PageError, Role, work};
use crate::{
    api::{Invalid, Within},
    cluster::{Meta, Pod, Str},
};

/// The protocol's highest score.
const TOP_SCORE: i64 = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Arguments {
    pod: Pod,
    node_names: Option<Vec<Str>>,
    nodes: Option<NodeList>,
}

#[derive(Serialize, Deserialize)]
struct NodeList {
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Named {
    metadata: Meta,
}

/// A pod, and the nodes that have passed the scheduler's own filters.
struct Offer {
    pod: Pod,
    names: Vec<Str>,
    /// The nodes themselves, from a scheduler that wants them back.
    objects: Option<Vec<Box<RawValue>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Filtered {
    node_names: Vec<Str>,
    nodes: Option<NodeList>,
    /// Preempting there would not help.
    failed_and_unresolvable_nodes: BTreeMap<String, String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Score {
    host: Str,
    score: i64,
}

impl Offer {
    fn read(body: &[u8]) -> Result<Self, Invalid> {
        let Arguments { pod, node_names, nodes } = serde_json::from_slice(body).within("the body")?;
        let objects = nodes.map(|list| list.items.unwrap_or_default());
        let name = |node: &RawValue| serde_json::from_str(node.get()).map(|it: Named| it.metadata.name).within("Nodes");
        let names = match &objects {
            Some(objects) => objects.iter().map(|node| name(node)).collect::<Result<_, _>>()?,
            None => node_names.ok_or_else(|| Invalid::field("the body", "needs NodeNames or Nodes"))?,
        };
        Ok(Self { pod, names, objects })
    }
}

async fn receive(caller: &Caller, cluster: &str, body: Bytes) -> Result<Offer, Status> {
    caller.require(Role::Planner, cluster)?;
    work(move |_| Ok(Offer::read(&body)?)).await
}

pub(super) async fn filter(
    State(app): State<App>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(cluster): Path<String>,
    body: Bytes,
) -> Result<Json<Filtered>, PageError> {
    let Offer { pod, mut names, mut objects } = receive(&caller, &cluster, body).await?;
    let live = app.recent(&cluster).await?;
    let (mut refusals, pod) = work(move |_| Ok((live.state.refusals(Some(&pod), live.now()), pod))).await?;
    if let Some(objects) = &mut objects {
        let mut is_open = names.iter().map(|name| !refusals.contains_key(name.as_str()));
        objects.retain(|_| is_open.next() == Some(true));
    }
    let mut failed = BTreeMap::new();
    for (node, refusal) in names.iter().filter_map(|name| refusals.remove_entry(name.as_str())) {
        failed.insert(node, format!("Rehome: {}: {} (plan {})", refusal.reason, refusal.message, refusal.plan_id));
    }
    names.retain(|name| !failed.contains_key(name.as_str()));
    // The scheduler scores no lone node, but the pod uses up a destination all the same.
    if let [only] = &names[..] {
        app.steer(&cluster, &pod, &HashSet::from([only])).await?;
    }
    let nodes = objects.map(|items| NodeList { items: Some(items) });
    Ok(Json(Filtered { node_names: names, nodes, failed_and_unresolvable_nodes: failed }))
}

pub(super) async fn prioritize(
    State(app): State<App>,
    Extension(caller): Extension<Arc<Caller>>,
    Path(cluster): Path<String>,
    body: Bytes,
) -> Result<Json<Vec<Score>>, PageError> {
    let Offer { pod, names, .. } = receive(&caller, &cluster, body).await?;
    app.note_steering(&cluster).await?;
    let chosen = app.steer(&cluster, &pod, &names.iter().collect()).await?;
    let score = |host: Str| Score { score: if chosen.as_ref() == Some(&host) { TOP_SCORE } else { 0 }, host };
    Ok(Json(names.into_iter().map(score).collect()))
}
