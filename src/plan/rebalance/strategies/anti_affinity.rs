//! `RemovePodsViolatingInterPodAntiAffinity`: pods that share a domain with one that they must keep apart from.

use itertools::Either;
use serde::Deserialize;

use crate::{
    cluster::{NodeId, Pod},
    plan::rebalance::{Move, Outcome, Scene, Strategy},
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AntiAffinity {}

impl Strategy for AntiAffinity {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        let view = scene.view();
        pod.spec.affinity.pod_anti_affinity.required.iter().filter(|_| pod.is_active()).find_map(|term| {
            let topology = scene.nodes().topology(&term.topology_key);
            // As in the descheduler, two pods on one node are together even if it lacks the label.
            let domain = topology.domain(node);
            let is_near = |at: NodeId| {
                (at == node || (domain.is_some() && topology.domain(at) == domain)) && scene.selected().contains(at)
            };
            let clashes = |other: &&Pod| {
                scene.overlay.home(other).is_some_and(is_near)
                    && other.id() != pod.id()
                    && scene.stays(other)
                    && scene.covers(other)
            };
            // A node holds few pods, however many replicas there are.
            let others = if domain.is_none_or(|domain| topology.members[domain].len() == 1) {
                Either::Left(view.pods_on(scene.nodes().name(node)).filter(|other| view.term_matches(pod, term, other)))
            } else {
                Either::Right(view.cohorts_in_term(pod, term).into_iter().flat_map(|cohort| view.members(cohort)))
            };
            let rival = others.filter(clashes).min_by_key(|other| other.key())?;
            Some(format!("has anti-affinity to {rival}, in the same {}", term.topology_key))
        })
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, to, .. }: Move<'v>) -> Outcome {
        let is_rival = |term, other: &Pod| other.id() != pod.id() && scene.view().term_matches(pod, term, other);
        let mut terms = pod.spec.affinity.pod_anti_affinity.required.iter();
        if terms.any(|term| scene.overlay.pods_on(to).any(|other| is_rival(term, other))) {
            return Outcome::Futile("it has anti-affinity to a pod there too");
        }
        Outcome::Helps
    }
}
