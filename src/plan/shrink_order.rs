//! Which replicas a scale-down takes when the controller's own ranking is not wanted.

use std::cmp::Reverse;

use itertools::Itertools;

use super::{Draft, ordering::idle_first};
use crate::cluster::{NodeId, Pod, ZONE};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// As the controller would.
    #[default]
    Controller,
    /// Keeps zones even, and then nodes.
    Spread,
    /// Empties nodes.
    Pack,
}

/// Where a workload's replicas are, as they go one by one.
pub(super) struct Census {
    order: Order,
    /// Nodes without a zone make up the last.
    zones: Vec<usize>,
    zone_of: Vec<usize>,
    replicas: Vec<usize>,
    /// The pods that keep a node from being empty, the replicas among them.
    tenants: Vec<usize>,
}

impl Census {
    pub fn new(draft: &Draft<'_>, order: Order, replicas: &[&Pod]) -> Self {
        let (nodes, overlay) = (draft.view.nodes(), &draft.overlay);
        let topology = nodes.topology(ZONE);
        let zone_of = (0..nodes.len()).map(|node| topology.domain(node).unwrap_or(topology.values.len())).collect();
        let (zones, none) = (vec![0; topology.values.len() + 1], vec![0; nodes.len()]);
        let mut census = Self { order, zones, zone_of, replicas: none.clone(), tenants: none };
        for (node, count) in
            replicas.iter().filter(|pod| !overlay.has_left(pod)).filter_map(|pod| overlay.home(pod)).counts()
        {
            census.zones[census.zone_of[node]] += count;
            census.replicas[node] = count;
            census.tenants[node] = overlay.residents(node).filter(|it| it.is_tenant()).count();
        }
        census
    }

    /// Takes the next pod out of `pods`, which are in the controller's order and have their nodes, and says why.
    pub fn pick<'v>(&mut self, pods: &mut Vec<(&'v Pod, Option<NodeId>)>) -> Option<(&'v Pod, &'static str, String)> {
        let first = pods.first()?.0;
        let idlest = pods.partition_point(|(pod, _)| idle_first(first, pod).is_none());
        let idleness = pods.get(idlest).and_then(|(busier, _)| idle_first(first, busier));
        let candidates = pods[..idlest].iter().map(|(_, node)| *node);
        let place = match self.order {
            Order::Pack => candidates.position_min_by_key(|node| node.map(|node| self.emptiness(node))),
            _ => candidates.position_min_by_key(|node| node.map(|node| Reverse(self.crowding(node)))),
        };
        let (pod, node) = pods.remove(place?);
        let (cause, detail) = match (idleness, node, self.order) {
            (Some((_, rule)), ..) => (rule.into(), strum::EnumMessage::get_message(&rule).unwrap_or_default().into()),
            (_, None, _) => ("Unscheduled", "it has no node".into()),
            (_, Some(node), Order::Pack) => ("Pack", format!("its node has {} pods left to lose", self.tenants[node])),
            (_, Some(node), _) => {
                let (zone, node) = self.crowding(node);
                ("Spread", format!("its zone has {zone} replicas, and its node {node}"))
            }
        };
        if let Some(node) = node {
            for count in [&mut self.zones[self.zone_of[node]], &mut self.replicas[node], &mut self.tenants[node]] {
                *count = count.saturating_sub(1);
            }
        }
        Some((pod, cause, detail))
    }

    fn crowding(&self, node: NodeId) -> (usize, usize) {
        (self.zones[self.zone_of[node]], self.replicas[node])
    }

    /// First the nodes that hold nothing else, as only those can be emptied; then the nearest to empty.
    fn emptiness(&self, node: NodeId) -> (bool, usize) {
        (self.tenants[node] > self.replicas[node], self.tenants[node])
    }
}
