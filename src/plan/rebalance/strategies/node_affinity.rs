//! `RemovePodsViolatingNodeAffinity`: pods whose node no longer meets their affinity, or meets it less than another.

use serde::Deserialize;

use crate::{
    cluster::{NodeId, NodeIndex, NodeSet, Pod, Selector, Str},
    plan::rebalance::{Move, Outcome, Scene, Strategy, arguments::require},
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeAffinity {
    node_affinity_type: Vec<Str>,
}

/// The nodes of each preferred term, with its weight.
struct Preferences(Vec<(NodeSet, i64)>);

impl Preferences {
    fn weight(&self, node: NodeId) -> i64 {
        self.0.iter().filter(|(nodes, _)| nodes.contains(node)).map(|(_, weight)| weight).sum()
    }
}

impl NodeAffinity {
    fn enforces(&self, kind: &str) -> bool {
        self.node_affinity_type.iter().any(|each| each == kind)
    }

    fn breaks_requirement(&self, nodes: &NodeIndex, pod: &Pod, node: NodeId) -> bool {
        let selects = || Selector::from(pod.spec.node_selector.clone()).matches(&nodes.node(node).metadata.labels);
        let required = pod.spec.affinity.node_affinity.required.as_ref().filter(|_| self.enforces(REQUIRED));
        required.is_some_and(|required| !(nodes.matching(required).contains(node) && selects()))
    }

    fn preferences(&self, nodes: &NodeIndex, pod: &Pod) -> Preferences {
        let terms = pod.spec.affinity.node_affinity.preferred.iter().filter(|_| self.enforces(PREFERRED));
        Preferences(terms.map(|term| (nodes.matching_term(&term.preference), term.weight.into())).collect())
    }
}

impl Strategy for NodeAffinity {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        if pod.is_finished() {
            return None;
        }
        if self.breaks_requirement(scene.nodes(), pod, node) {
            return Some("its node does not meet its required node affinity".into());
        }
        let preferences = self.preferences(scene.nodes(), pod);
        let here = preferences.weight(node);
        let unmet = preferences.0.iter().filter(|(nodes, _)| !nodes.contains(node));
        let mut elsewhere = unmet.flat_map(|(nodes, _)| nodes.intersection(scene.selected()));
        let better = elsewhere.find(|other| preferences.weight(*other) > here)?;
        Some(format!("its node affinity prefers other nodes, such as {}", scene.nodes().name(better)))
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, from, to }: Move<'v>) -> Outcome {
        let preferences = self.preferences(scene.nodes(), pod);
        let gain = preferences.weight(to) - preferences.weight(from);
        if gain > 0 || self.breaks_requirement(scene.nodes(), pod, from) {
            Outcome::Helps
        } else if gain == 0 {
            Outcome::Futile("its node affinity likes that node no better")
        } else {
            Outcome::Harms("its node affinity likes that node less".into())
        }
    }

    fn needs_fit(&self) -> bool {
        true
    }

    fn check(&self) -> Result<(), String> {
        require(!self.node_affinity_type.is_empty(), "args.nodeAffinityType must be set")
    }

    fn ignored_arguments(&self) -> Vec<String> {
        let unknown = self.node_affinity_type.iter().filter(|kind| ![REQUIRED, PREFERRED].contains(&kind.as_str()));
        unknown.map(|kind| format!("nodeAffinityType {kind:?} has no effect: use {REQUIRED} or {PREFERRED}")).collect()
    }
}
