//! What a caller asks for.

use std::collections::BTreeMap;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use jiff::Timestamp;

use super::{Consolidate, Drain, Held, InFlight, Preempt, Pressure, Rebalance, ScaleDown, Taints};
use crate::{
    cluster::{Kind, NodeId, Pod, View, Workload},
    guard::{Allowances, Hold, Limits},
    schedule::Profiles,
};

/// All that a plan depends on beside the cluster.
#[derive(Clone)]
pub struct Request {
    pub now: Timestamp,
    pub intent: Intent,
    pub options: Options,
    /// Moves of other plans that still hold room and budget.
    pub in_flight: Vec<InFlight>,
    /// Room that approved plans have made for pending pods.
    pub held: Vec<Held>,
    /// Workloads in a cooldown or a backoff.
    pub holds: Vec<Hold>,
    /// The seconds that workloads' replacements have taken to become ready.
    pub startups: BTreeMap<Workload, i64>,
    pub cancel: Cancel,
}

impl Request {
    pub fn new(now: Timestamp, intent: Intent) -> Self {
        let (options, startups, cancel) = Default::default();
        Self { now, intent, options, in_flight: Vec::new(), held: Vec::new(), holds: Vec::new(), startups, cancel }
    }
}

/// What a plan is for.
#[derive(Clone)]
pub enum Intent {
    Drain(Drain),
    Consolidate(Consolidate),
    Rebalance(Rebalance),
    ScaleDown(ScaleDown),
    Preempt(Preempt),
    Taints(Taints),
    Pressure(Pressure),
}

/// Settings that every intent has.
#[derive(Clone, Default)]
pub struct Options {
    pub limits: Limits,
    pub placement: PlacementMode,
    pub profiles: Profiles,
    pub allow: Allowances,
}

/// Whether a pod that will be replaced needs a destination.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlacementMode {
    #[default]
    Required,
    /// An autoscaler adds nodes on demand, so only what a new node could not cure holds a pod.
    Advisory,
}

/// Stops planning from another thread. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// The request is at fault. The message names the field or the object.
    #[error("{0}")]
    Invalid(String),
    #[error("planning was cancelled")]
    Cancelled,
}

impl PlanError {
    /// Something that the request names does not exist. Offers the nearest of the `known` names.
    pub fn not_found(what: &str, name: &str, known: impl IntoIterator<Item = impl ToString>) -> Self {
        // No real name is longer, and the distance costs the product of the two lengths.
        let known = known.into_iter().take(if name.len() > 320 { 0 } else { usize::MAX }).map(|it| it.to_string());
        let nearest = crate::cluster::nearest(name, known);
        let hint = nearest.filter(|(distance, _)| *distance <= 1 + name.len() / 3);
        let hint = hint.map(|(_, other)| format!("; did you mean {other:?}?")).unwrap_or_default();
        Self::Invalid(format!("there is no {what} {name:?}{hint}"))
    }
}

pub fn find_node(view: &View, name: &str) -> Result<NodeId, PlanError> {
    let nodes = view.nodes();
    nodes.id(name).ok_or_else(|| PlanError::not_found("node", name, nodes.iter().map(|(_, node)| node.name())))
}

pub fn find_pod<'v>(view: &'v View, namespace: &str, name: &str) -> Result<&'v Pod, PlanError> {
    view.pod(namespace, name).ok_or_else(|| {
        let is_near = |pod: &&Pod| pod.namespace() == namespace || pod.name() == name;
        PlanError::not_found(Kind::Pod.name(), &format!("{namespace}/{name}"), view.pods().filter(is_near))
    })
}
