//! `RemovePodsViolatingNodeTaints`: pods that do not tolerate a taint of their node.

use serde::Deserialize;

use crate::{
    cluster::{Effect, NodeId, Pod, Str, Taint},
    plan::rebalance::{Move, Outcome, Scene, Strategy, arguments::require},
};

/// The taints that a running plan sets are meant for new pods only.
const OWN_PREFIX: &str = "rehome.io/";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Taints {
    include_prefer_no_schedule: bool,
    excluded_taints: Vec<Str>,
    included_taints: Option<Vec<Str>>,
}

/// Whether a list has the taint, as `key` or as `key=value`.
fn lists(list: &[Str], taint: &Taint) -> bool {
    list.iter().any(|entry| match entry.split_once('=') {
        Some((key, value)) => key == taint.key && value == taint.value && !value.is_empty(),
        None => *entry == taint.key,
    })
}

impl Taints {
    fn untolerated<'v>(&self, scene: &Scene<'_, 'v>, pod: &Pod, node: NodeId) -> Option<&'v Taint> {
        scene.nodes().node(node).spec.taints.iter().find(|taint| {
            let is_soft = taint.effect == Effect::PreferNoSchedule;
            (taint.effect == Effect::NoSchedule || (is_soft && self.include_prefer_no_schedule))
                && !taint.key.starts_with(OWN_PREFIX)
                && !lists(&self.excluded_taints, taint)
                && self.included_taints.as_ref().is_none_or(|included| lists(included, taint))
                && !taint.is_tolerated_by(&pod.spec.tolerations)
        })
    }
}

impl Strategy for Taints {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        self.untolerated(scene, pod, node)
            .filter(|_| !pod.is_finished())
            .map(|taint| format!("does not tolerate {taint}"))
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, from, to }: Move<'v>) -> Outcome {
        match (self.untolerated(scene, pod, from), self.untolerated(scene, pod, to)) {
            (_, None) => Outcome::Helps,
            (Some(_), Some(_)) => Outcome::Futile("it does not tolerate that node's taints either"),
            (None, Some(taint)) => Outcome::Harms(format!("it does not tolerate {taint} there")),
        }
    }

    fn check(&self) -> Result<(), String> {
        let includes = self.included_taints.as_ref().is_some_and(|included| !included.is_empty());
        require(!includes || self.excluded_taints.is_empty(), "set either includedTaints or excludedTaints, not both")
    }

    fn ignored_arguments(&self) -> Vec<String> {
        let empty = self.included_taints.iter().filter(|included| included.is_empty());
        empty.map(|_| "the strategy has no effect: an empty includedTaints includes no taint".into()).collect()
    }
}
