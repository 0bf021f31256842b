//! `HighNodeUtilization`: empties underused nodes. A node's pods all go, or none does.

use itertools::Itertools;
use serde::Deserialize;

use super::usage::{Gauge, Thresholds};
use crate::{
    cluster::{NodeId, Pod},
    plan::rebalance::{Move, Outcome, Round, Scene, Strategy},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Packing {
    thresholds: Thresholds,
    number_of_nodes: i64,
    eviction_modes: Vec<Mode>,
}

#[derive(Debug, PartialEq, Deserialize)]
enum Mode {
    OnlyThresholdingResources,
}

impl Packing {
    /// As [`Pod::is_tenant`], within the eviction modes.
    fn is_tenant(&self, pod: &Pod) -> bool {
        let asks = || self.thresholds.0.keys().any(|name| name != "pods" && pod.requests().get(name) > 0);
        pod.is_tenant() && (!self.eviction_modes.contains(&Mode::OnlyThresholdingResources) || asks())
    }

    fn tenants<'v>(&self, scene: &Scene<'_, 'v>, node: NodeId) -> impl Iterator<Item = &'v Pod> {
        scene.overlay.pods_on(node).filter(|pod| self.is_tenant(pod))
    }

    fn is_underused(&self, scene: &Scene, node: NodeId) -> bool {
        self.thresholds.worst(scene.overlay.requested(node), scene.nodes().allocatable(node)).is_none()
    }

    /// The nodes that were underused before any move, if they are neither too few nor all.
    fn sources(&self, scene: &Scene) -> Vec<NodeId> {
        let was_underused = |node: &NodeId| {
            let used = Gauge::Requests.node_at_first(scene.view(), *node).unwrap_or_default();
            self.thresholds.worst(&used, scene.nodes().allocatable(*node)).is_none()
        };
        let (underused, others): (Vec<_>, Vec<_>) = scene.selected().ones().partition(was_underused);
        let has_room = others.iter().any(|node| !scene.nodes().cordoned.contains(*node));
        if has_room && underused.len() as i64 > self.number_of_nodes { underused } else { Vec::new() }
    }

    /// Whether the policy lets every tenant go.
    fn can_empty(&self, scene: &mut Scene, node: NodeId) -> bool {
        let tenants = self.tenants(scene, node).collect_vec();
        tenants.into_iter().all(|pod| scene.may_nominate(pod) && scene.protections(pod).is_empty())
    }

    fn empty(&self, round: &mut Round, node: NodeId) {
        let scene = round.scene();
        // Emptying a node that the plan sends pods to would move those twice.
        if !scene.overlay.arrivals(node).is_empty() {
            return;
        }
        let tenants = self.tenants(&scene, node).collect_vec();
        round.evict_all(&tenants, node);
    }
}

impl Strategy for Packing {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, _: &'v Pod, node: NodeId) -> Option<String> {
        (self.is_underused(scene, node) && self.can_empty(scene, node))
            .then(|| "its node is underused, and can be emptied".into())
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, to, .. }: Move<'v>) -> Outcome {
        if self.is_tenant(pod) && self.tenants(scene, to).nth(1).is_none() {
            return Outcome::Harms("that node would no longer be empty".into());
        }
        Outcome::Helps
    }

    fn run(&self, round: &mut Round) {
        let scene = round.scene();
        let mut sources = self.sources(&scene);
        sources
            .sort_by_cached_key(|node| (self.tenants(&scene, *node).count(), scene.overlay.requested(*node).clone()));
        sources.into_iter().for_each(|node| self.empty(round, node));
    }

    fn measure(&self, scene: &mut Scene) -> Vec<(&'static str, i64)> {
        let in_use = scene.selected().ones().filter(|node| self.tenants(scene, *node).next().is_some());
        vec![("nodes in use", in_use.count() as i64)]
    }

    fn relieves(&self, scene: &mut Scene) -> Vec<NodeId> {
        self.sources(scene).into_iter().filter(|node| self.can_empty(scene, *node)).collect()
    }

    fn needs_fit(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), String> {
        self.thresholds.check("thresholds")
    }
}
