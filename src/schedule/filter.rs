//! The scheduler's filters. Each is worked out for all nodes at once, as the set that it rejects.

use std::rc::Rc;

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::{
    Overlay,
    demands::{Bond, Demands},
};
use crate::cluster::{Effect, NodeId, NodeSet, Pod, Str};

/// Why the scheduler would not put a pod on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Filter {
    Cordoned,
    Taint,
    NodeAffinity,
    VolumeBinding,
    VolumeZone,
    PodAffinity,
    /// The node lacks the label of a hard spread constraint.
    TopologyKey,
    PodAntiAffinity,
    /// A pod that is there already has anti-affinity to this one.
    ExistingAntiAffinity,
    TopologySpread,
    HostPort,
    VolumeConflict,
    VolumeLimit,
    Resources,
}

impl Filter {
    /// Whether taking pods away can make a node pass.
    pub fn is_curable(self) -> bool {
        self >= Self::PodAntiAffinity
    }

    /// The scheduler plugin that it belongs to.
    pub fn plugin(self) -> &'static str {
        match self {
            Self::Cordoned => "NodeUnschedulable",
            Self::Taint => "TaintToleration",
            Self::NodeAffinity => "NodeAffinity",
            Self::VolumeBinding => "VolumeBinding",
            Self::VolumeZone => "VolumeZone",
            Self::PodAffinity | Self::PodAntiAffinity | Self::ExistingAntiAffinity => "InterPodAffinity",
            Self::TopologyKey | Self::TopologySpread => "PodTopologySpread",
            Self::HostPort => "NodePorts",
            Self::VolumeConflict => "VolumeRestrictions",
            Self::VolumeLimit => "NodeVolumeLimits",
            Self::Resources => "NodeResourcesFit",
        }
    }

    pub(super) fn plugins() -> impl Iterator<Item = &'static str> {
        Self::iter().map(Self::plugin).unique()
    }
}

/// The nodes that one rule rejects.
pub(super) struct Rejection {
    pub filter: Filter,
    pub nodes: NodeSet,
    /// The label, volume or driver that the rule is about, if any.
    pub subject: Str,
}

/// Every filter's answer for one pod. It holds until the overlay changes.
pub struct Screening<'v> {
    pub(super) pod: &'v Pod,
    pub(super) demands: Rc<Demands<'v>>,
    pub(super) rejections: Vec<Rejection>,
    pub(super) feasible: NodeSet,
}

impl Screening<'_> {
    /// The nodes that pass every filter.
    pub fn feasible(&self) -> &NodeSet {
        &self.feasible
    }

    /// The filters that a node fails, in a fixed order.
    pub fn failures(&self, node: NodeId) -> impl Iterator<Item = Filter> {
        self.rejections.iter().filter(move |each| each.nodes.contains(node)).map(|each| each.filter)
    }

    /// The nodes that fail a filter of those that `wanted` picks.
    pub fn failing(&self, wanted: impl Fn(Filter) -> bool) -> NodeSet {
        let mut failing = NodeSet::with_capacity(self.feasible.len());
        self.rejections.iter().filter(|each| wanted(each.filter)).for_each(|each| failing.union_with(&each.nodes));
        failing
    }

    pub(super) fn reject(&mut self, filter: Filter, nodes: NodeSet, subject: &str) {
        if !nodes.is_clear() && !self.demands.profile.disabled_filters.contains(&filter.plugin()) {
            self.feasible.difference_with(&nodes);
            self.rejections.push(Rejection { filter, nodes, subject: subject.into() });
        }
    }

    pub(super) fn keep_only(&mut self, filter: Filter, mut nodes: NodeSet, subject: &str) {
        nodes.toggle_range(..);
        self.reject(filter, nodes, subject);
    }
}

impl<'v> Overlay<'v> {
    /// Runs every filter for a new pod like this one. Room that is held for nominated pods counts as taken.
    pub fn screen(&mut self, pod: &'v Pod) -> Screening<'v> {
        let mut screening = self.screen_as_is(pod);
        let holding: Vec<NodeId> = self.nominees.keys().copied().sorted_unstable().collect();
        for node in holding {
            self.screen_nominees(&mut screening, node);
        }
        screening
    }

    /// The filters that a new pod like this one fails on one node. None means that it fits.
    pub fn check(&mut self, pod: &'v Pod, node: NodeId) -> Vec<Filter> {
        let mut screening = self.screen_as_is(pod);
        self.screen_nominees(&mut screening, node);
        screening.failures(node).collect()
    }

    /// The node's nominees that `pod` must yield to.
    pub(super) fn waiting(&self, pod: &Pod, node: NodeId) -> impl Iterator<Item = &'v Pod> {
        let outranks = |other: &&Pod| other.id() != pod.id() && self.view.priority(other) >= self.view.priority(pod);
        let nominees = self.nominees.get(&node).into_iter().flatten().copied();
        nominees.filter(outranks).filter(|other| self.copies(other).is_empty())
    }

    /// A node must also pass with its nominees of equal or higher priority in place. Returns whether it does.
    pub(super) fn screen_nominees(&mut self, screening: &mut Screening<'v>, node: NodeId) -> bool {
        let pod = screening.pod;
        let waiting: Vec<&Pod> = self.waiting(pod, node).collect();
        if !waiting.is_empty() && screening.feasible.contains(node) {
            let crowded = self.trying(|overlay| {
                waiting.iter().for_each(|other| overlay.add(other, node));
                overlay.screen_as_is(pod)
            });
            for rejection in crowded.rejections.iter().filter(|each| each.nodes.contains(node)) {
                screening.reject(rejection.filter, self.set_of([node]), &rejection.subject);
            }
        }
        screening.feasible.contains(node)
    }

    /// As [`Self::screen`], with no regard for nominated pods.
    pub fn screen_as_is(&mut self, pod: &'v Pod) -> Screening<'v> {
        let demands = self.demands(pod);
        let mut screening =
            Screening { pod, demands: demands.clone(), rejections: Vec::new(), feasible: self.nodes.all() };
        if !demands.tolerates_cordon {
            screening.reject(Filter::Cordoned, &self.cordoned | &self.nodes.cordoned, "");
        }
        screening.reject(Filter::Taint, self.tainted(pod, &demands), "");
        screening.reject(Filter::NodeAffinity, demands.unselected.clone(), "");
        self.screen_volumes(&mut screening);
        self.screen_affinity(&mut screening, &demands);
        for spread in demands.spreads.iter().filter(|spread| spread.constraint.is_hard()) {
            screening.keep_only(Filter::TopologyKey, spread.bond.topology.labelled.clone(), spread.bond.key);
            screening.reject(Filter::TopologySpread, self.overfull(pod, &demands, spread), spread.bond.key);
        }
        if let Some(holders) = demands.port_holders {
            screening.reject(Filter::HostPort, self.tallies.get(holders).holders.clone(), "");
        }
        let size = self.sizes.current(demands.profile, &pod.spec.load, self.nodes, &self.loads);
        screening.reject(Filter::Resources, size.too_full.clone(), "");
        screening
    }

    pub fn set_of(&self, nodes: impl IntoIterator<Item = NodeId>) -> NodeSet {
        let mut set = self.nodes.none();
        set.extend(nodes);
        set
    }

    /// The nodes with a taint, of the view or of the overlay, that keeps the pod off.
    pub(super) fn tainted(&self, pod: &Pod, demands: &Demands<'v>) -> NodeSet {
        let mut tainted = demands.tainted.clone();
        for (taint, holders) in &self.taints {
            if taint.effect != Effect::PreferNoSchedule && !taint.is_tolerated_by(&pod.spec.tolerations) {
                tainted.union_with(holders);
            }
        }
        tainted
    }

    /// The nodes in the domains that hold one of a bond's pods.
    fn occupied(&self, bond: &Bond<'v>) -> NodeSet {
        bond.topology.around(&self.tallies.get(bond.tally).holders)
    }

    fn screen_affinity(&self, screening: &mut Screening<'v>, demands: &Demands<'v>) {
        let occupied: Vec<NodeSet> = demands.near.iter().map(|bond| self.occupied(bond)).collect();
        // The first of a group that wants to be together may go anywhere.
        let is_first = demands.matches_own_affinity && occupied.iter().all(NodeSet::is_clear);
        for (bond, occupied) in demands.near.iter().zip(occupied) {
            screening.keep_only(
                Filter::PodAffinity,
                if is_first { bond.topology.labelled.clone() } else { occupied },
                bond.key,
            );
        }
        for (filter, bonds) in
            [(Filter::PodAntiAffinity, &demands.apart), (Filter::ExistingAntiAffinity, &demands.shunned_by)]
        {
            bonds.iter().for_each(|bond| screening.reject(filter, self.occupied(bond), bond.key));
        }
    }
}
