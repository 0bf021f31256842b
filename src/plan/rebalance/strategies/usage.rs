//! How much of a node is in use, by requests or by metrics, for the strategies that have thresholds.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    cluster::{Kind, NodeId, Object, Pod, Resources, Str, View},
    plan::rebalance::{Scene, arguments::require},
};

/// Percentages of a node, by resource.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Thresholds(pub BTreeMap<Str, f64>);

impl Thresholds {
    pub fn check(&self, field: &str) -> Result<(), String> {
        require(!self.0.is_empty(), &format!("args.{field} must name a resource"))?;
        match self.0.iter().find(|(_, percent)| !(0.0..=100.0).contains(*percent)) {
            Some((name, percent)) => Err(format!("args.{field}.{name}: {percent} is not between 0 and 100")),
            None => Ok(()),
        }
    }

    /// For each resource, the percentage points by which `used` is above its threshold: negative if below.
    pub fn overshoot(&self, used: &Resources, all: &Resources) -> impl Iterator<Item = (&Str, f64)> {
        self.0.iter().map(|(name, threshold)| (name, percent(used, all, name) - threshold))
    }

    /// The resource that is furthest above its threshold, if any is.
    pub fn worst(&self, used: &Resources, all: &Resources) -> Option<(&Str, f64)> {
        self.overshoot(used, all).filter(|(_, points)| *points > 0.0).max_by(|left, right| left.1.total_cmp(&right.1))
    }
}

/// Zero for a resource that the node lacks.
pub fn percent(used: &Resources, all: &Resources, name: &str) -> f64 {
    let all = all.get(name);
    if all > 0 { used.get(name) as f64 * 100.0 / all as f64 } else { 0.0 }
}

/// Where usage is read from. Metrics can be missing for a node or a pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Gauge {
    Requests,
    Metrics,
}

impl Gauge {
    pub fn pod(self, view: &View, pod: &Pod) -> Option<Resources> {
        if self == Self::Requests {
            return Some(pod.requests().clone());
        }
        let Object::PodMetrics(metrics) = view.get(Kind::PodMetrics, pod.namespace(), pod.name())? else { return None };
        Some(Resources { pods: 1, ..metrics.usage() })
    }

    /// Before any move.
    pub fn node_at_first(self, view: &View, node: NodeId) -> Option<Resources> {
        let name = view.nodes().name(node);
        let requested = view.requested_on(name);
        if self == Self::Requests {
            return Some(requested);
        }
        let Object::NodeMetrics(metrics) = view.get(Kind::NodeMetrics, "", name)? else { return None };
        Some(Resources { pods: requested.pods, ..Resources::from(&metrics.usage) })
    }

    /// With the moves so far. A pod that moves takes its usage along, or its requests if its usage is unknown.
    pub fn node(self, scene: &Scene, node: NodeId) -> Option<Resources> {
        if self == Self::Requests {
            return Some(scene.overlay.requested(node).clone());
        }
        let (view, mut used) = (scene.view(), self.node_at_first(scene.view(), node)?);
        let left =
            view.pods_on(scene.nodes().name(node)).filter(|pod| scene.overlay.has_left(pod)).map(|pod| (pod, -1));
        for (pod, times) in left.chain(scene.overlay.arrivals(node).iter().map(|pod| (*pod, 1))) {
            used.add(self.pod(view, pod).as_ref().unwrap_or(pod.requests()), times);
        }
        Some(used)
    }
}
