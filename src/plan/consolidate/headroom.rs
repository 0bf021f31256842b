//! The room that must be left over. It is kept in each pool, as pods cannot use the room behind another pool's taints.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    cluster::{Effect, NodeId, NodeSet, Resources},
    guard::{Code, Reason},
    plan::drain::pool_taints,
    schedule::Overlay,
};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

pub struct Headroom {
    percent: u32,
    /// The usable nodes of each pool, with what the pool requested and had at the start.
    pools: Vec<(Vec<NodeId>, [Resources; 2])>,
}

fn totals<'a>(overlay: &Overlay, nodes: impl Iterator<Item = &'a NodeId>) -> [Resources; 2] {
    let [mut requested, mut allocatable] = <[Resources; 2]>::default();
    for node in nodes {
        requested.add(overlay.requested(*node), 1);
        allocatable.add(overlay.nodes().allocatable(*node), 1);
    }
    [requested, allocatable]
}

impl Headroom {
    pub fn new(overlay: &Overlay, percent: u32) -> Self {
        let mut pools: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
        let usable = overlay.nodes().iter().filter(|(id, node)| node.is_ready() && !overlay.is_cordoned(*id));
        for (id, node) in usable.filter(|_| percent > 0) {
            let hard = pool_taints(node).filter(|taint| taint.effect != Effect::PreferNoSchedule);
            pools.entry(hard.map(|taint| (&taint.key, &taint.value)).collect::<BTreeSet<_>>()).or_default().push(id);
        }
        let with_totals = |nodes: Vec<NodeId>| {
            let before = totals(overlay, nodes.iter());
            (nodes, before)
        };
        Self { percent, pools: pools.into_values().map(with_totals).collect() }
    }

    /// A pool that had less than the headroom to begin with may stay as it was.
    pub fn shortfall(&self, overlay: &Overlay, emptied: &NodeSet) -> Option<Reason> {
        self.pools.iter().find_map(|(nodes, before)| {
            let after = totals(overlay, nodes.iter().filter(|node| !emptied.contains(**node)));
            RESOURCES.into_iter().find_map(|resource| {
                let amounts = |totals: &[Resources; 2]| totals.each_ref().map(|it| i128::from(it.get(resource)));
                let ([used, all], [used_before, all_before]) = (amounts(&after), amounts(before));
                let is_short =
                    100 * used > i128::from(100 - self.percent) * all && used * all_before > used_before * all;
                is_short.then(|| {
                    let (free, wanted) = ((100 * (all - used)).checked_div(all).unwrap_or(0), self.percent);
                    let message = format!("without it {free}% of a pool's {resource} is free, not the {wanted}% asked");
                    Reason::new(Code::Headroom, "", message)
                })
            })
        })
    }
}
