//! Topology spread: which constraints a pod has, and what they count.

use super::{
    Overlay, Profile,
    demands::{Bond, Demands},
    tally::Field,
};
use crate::cluster::{HOSTNAME, Kind, NodeSet, Pod, Selector, SpreadConstraint, WhenUnsatisfiable, ZONE};

pub struct Spread<'v> {
    pub bond: Bond<'v>,
    pub constraint: &'v SpreadConstraint,
    pub counts_itself: bool,
    /// Whether a node must have the keys of all like constraints to count. Only the built-in defaults waive that.
    pub needs_all_keys: bool,
}

static BUILT_IN: std::sync::LazyLock<[SpreadConstraint; 2]> = std::sync::LazyLock::new(|| {
    [(HOSTNAME, 3), (ZONE, 5)].map(|(key, max_skew)| SpreadConstraint {
        max_skew,
        topology_key: key.into(),
        when_unsatisfiable: WhenUnsatisfiable::ScheduleAnyway,
        ..SpreadConstraint::default()
    })
});

impl<'v> Overlay<'v> {
    pub(super) fn spreads(&mut self, pod: &'v Pod, profile: &'v Profile) -> Vec<Spread<'v>> {
        let own = &pod.spec.topology_spread_constraints;
        let implied = own.is_empty().then(|| self.implied_selector(pod));
        let constraints = match &implied {
            None => own,
            Some(selector) if selector.is_empty() => return Vec::new(),
            Some(_) => profile.default_constraints.as_deref().unwrap_or(&*BUILT_IN),
        };
        let needs_all_keys = implied.is_none() || profile.default_constraints.is_some();
        let spread = |constraint: &'v SpreadConstraint| {
            let selector = implied.as_ref().or(constraint.label_selector.as_ref());
            let counting = selector.filter(|selector| !selector.is_empty());
            let cohorts = counting.map(|each| self.view.cohorts_matching(pod.namespace(), each)).unwrap_or_default();
            let counts_itself = selector.is_some_and(|selector| selector.matches(pod.labels()));
            Spread { bond: self.bond(&constraint.topology_key, cohorts), constraint, counts_itself, needs_all_keys }
        };
        constraints.iter().map(spread).collect()
    }

    /// What default constraints count: the pods that share this one's Services and controller.
    fn implied_selector(&self, pod: &Pod) -> Selector {
        let mut selector = Selector::default();
        self.view.services_of(pod).for_each(|service| selector.narrow(&service.spec.selector.clone().into()));
        let spreading = [Kind::ReplicaSet, Kind::ReplicationController, Kind::StatefulSet];
        let owner = pod.controller_kind().filter(|kind| spreading.contains(kind)).zip(pod.controller());
        let controller = owner.and_then(|(kind, owner)| self.view.controller(kind, pod.namespace(), &owner.name));
        if let Some(owned) = controller.and_then(|controller| controller.selector()) {
            selector.narrow(&owned);
        }
        selector
    }

    /// The nodes that have the key of each of a pod's hard, or each of its soft, constraints.
    pub(super) fn keyed_nodes(&self, demands: &Demands<'v>, hard: bool) -> NodeSet {
        let mut keyed = self.nodes.all();
        let alike = demands.spreads.iter().filter(|each| each.constraint.is_hard() == hard && each.needs_all_keys);
        alike.for_each(|spread| keyed.intersect_with(&spread.bond.topology.labelled));
        keyed
    }

    /// The nodes whose pods a constraint counts.
    pub(super) fn counted_nodes(&self, pod: &Pod, demands: &Demands<'v>, spread: &Spread<'v>) -> NodeSet {
        let mut counted = self.keyed_nodes(demands, spread.constraint.is_hard());
        if spread.constraint.honours_node_affinity() {
            counted.intersect_with(&demands.selected);
        }
        if spread.constraint.honours_taints() {
            counted.difference_with(&self.tainted(pod, demands));
            if !demands.tolerates_cordon {
                counted.difference_with(&self.cordoned);
            }
        }
        counted
    }

    pub(super) fn spread_counts(&self, spread: &Spread<'v>, counted: &NodeSet) -> Field<'v> {
        let counts = self.tallies.get(spread.bond.tally).nodes().filter(|(node, _)| counted.contains(*node));
        Field::new(spread.bond.topology, counts.map(|(node, count)| (node, count.lasting)))
    }

    /// A hard constraint's counts, and the highest with which a domain can take one more pod.
    pub(super) fn spread_ceiling(&self, spread: &Spread<'v>, counted: &NodeSet) -> (Field<'v>, i64) {
        let (counts, domains) = (self.spread_counts(spread, counted), spread.bond.topology.domains_in(counted));
        let all_occupied = counts.touched.len() == domains;
        let enough = domains as i64 >= spread.constraint.min_domains.unwrap_or(1).into();
        let fewest =
            counts.touched.iter().map(|domain| counts.of_domain(*domain)).min().filter(|_| all_occupied && enough);
        let most = fewest.unwrap_or(0) + i64::from(spread.constraint.max_skew) - i64::from(spread.counts_itself);
        (counts, most)
    }

    /// The nodes on which one more pod would break a hard constraint.
    pub(super) fn overfull(&self, pod: &Pod, demands: &Demands<'v>, spread: &Spread<'v>) -> NodeSet {
        let (counts, most) = self.spread_ceiling(spread, &self.counted_nodes(pod, demands, spread));
        let (topology, mut overfull) = (spread.bond.topology, self.nodes.none());
        let over = counts.touched.iter().filter(|domain| counts.of_domain(**domain) > most);
        over.for_each(|domain| topology.add_domain(*domain, &mut overfull));
        overfull
    }

    /// Whether one of the pod's hard constraints counts the other pod.
    pub fn spreads_among(&mut self, pod: &'v Pod, other: &'v Pod) -> bool {
        let demands = self.demands(pod);
        demands.spreads.iter().any(|it| it.constraint.is_hard() && self.tallies.counts(it.bond.tally, other))
    }

    /// For one of the pod's own spread constraints, by position: each domain that counts, and its matching pods.
    pub fn spread_of(&mut self, pod: &'v Pod, constraint: usize) -> Vec<(usize, i64)> {
        let demands = self.demands(pod);
        let spread = &demands.spreads[constraint];
        let counted = self.counted_nodes(pod, &demands, spread);
        let (counts, topology) = (self.spread_counts(spread, &counted), spread.bond.topology);
        let counts_here = |domain: &usize| topology.members[*domain].iter().any(|node| counted.contains(*node));
        (0..topology.values.len()).filter(counts_here).map(|domain| (domain, counts.of_domain(domain))).collect()
    }
}
