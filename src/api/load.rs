//! How full the nodes that a plan touches are, before and after it.

use std::collections::BTreeMap;

use super::pb;
use crate::{
    cluster::{PodRef, Resources, Str, View},
    plan::Plan,
};

/// What a plan adds to each node's requests, or takes from them.
fn changes<'p>(plan: &'p Plan, view: &View) -> BTreeMap<&'p Str, Resources> {
    let mut changes = BTreeMap::<_, Resources>::new();
    let find = |pod: &PodRef| view.pod(&pod.namespace, &pod.name);
    for eviction in &plan.evictions {
        let Some(pod) = find(&eviction.pod) else { continue };
        if pod.is_placed() {
            changes.entry(&eviction.node).or_default().add(pod.requests(), -1);
        }
        if let Some(node) = &eviction.destination {
            changes.entry(node).or_default().add(&pod.spec.load.requests, 1);
        }
    }
    for (node, pod) in plan.placements.iter().filter_map(|place| Some((&place.node, find(&place.pod)?))) {
        changes.entry(node).or_default().add(pod.requests(), 1);
    }
    changes
}

fn percentages(requested: &Resources, allocatable: &Resources) -> BTreeMap<String, u32> {
    let share = |(name, amount): (&str, i64)| {
        let percent = 100.0 * amount as f64 / allocatable.get(name) as f64;
        percent.is_finite().then(|| (name.into(), percent.round() as u32))
    };
    requested.iter().filter_map(share).collect()
}

pub(super) fn node_loads(plan: &Plan, view: &View) -> Vec<pb::NodeLoad> {
    let load = |(name, mut after): (&Str, Resources)| {
        let allocatable = view.nodes().allocatable(view.nodes().id(name)?);
        let before = view.requested_on(name);
        after.add(&before, 1);
        let [before, after] = [before, after].map(|requested| percentages(&requested, allocatable));
        Some(pb::NodeLoad { node: name.as_str().into(), before, after })
    };
    changes(plan, view).into_iter().filter_map(load).collect()
}

impl pb::NodeLoad {
    /// The percentages of one resource, before and after.
    pub fn of(&self, resource: &str) -> [u32; 2] {
        [&self.before, &self.after].map(|shares| shares.get(resource).copied().unwrap_or(0))
    }
}
