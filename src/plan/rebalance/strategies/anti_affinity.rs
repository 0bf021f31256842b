//! `RemovePodsViolatingInterPodAntiAffinity`: pods that share a domain with one that they must keep apart from.

use serde::Deserialize;

use crate::{
    cluster::{NodeId, Pod},
    plan::rebalance::{Scene, Strategy},
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AntiAffinity {}

impl Strategy for AntiAffinity {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        let view = scene.view();
        pod.spec.affinity.pod_anti_affinity.required.iter().filter(|_| pod.is_active()).find_map(|term| {
            let topology = scene.nodes().topology(&term.topology_key);
            let domain = topology.domain(node)?;
            let is_near = |at: NodeId| topology.domain(at) == Some(domain) && scene.selected().contains(at);
            let clashes = |other: &&Pod| {
                scene.overlay.home(other).is_some_and(is_near)
                    && other.id() != pod.id()
                    && scene.stays(other)
                    && scene.covers(other)
            };
            let others = view.cohorts_in_term(pod, term).into_iter().flat_map(|cohort| view.members(cohort));
            let rival = others.filter(clashes).min_by_key(|other| other.key())?;
            Some(format!("has anti-affinity to {rival}, in the same {}", term.topology_key))
        })
    }
}
