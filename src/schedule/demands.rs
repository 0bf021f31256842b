//! All that a pod asks of a node and that no move changes, worked out once for pods that are alike.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use foldhash::HashMap;

use super::{Overlay, Profile, spread::Spread, tally::TallyId};
use crate::cluster::{Cohort, Effect, NodeIndex, NodeSet, Pod, PodAffinityTerm, Selector, Taint, Topology};

/// Bounds memory where every pod is different. A cached shape costs a few bits for each node.
const MOST_DEMANDS: usize = 1 << 15;
/// Image scores cost bytes for each node, so fewer are kept.
const MOST_IMAGE_SCORES: usize = 1 << 24;

#[derive(Default)]
pub struct DemandsCache<'v> {
    by_shape: HashMap<(Cohort<&'v Pod>, usize), Rc<Demands<'v>>>,
    image_scores: usize,
}

/// Some pods, seen through the domains of one label.
#[derive(Clone, Copy)]
pub struct Bond<'v> {
    pub key: &'v str,
    pub topology: &'v Topology,
    pub tally: TallyId,
}

pub struct Demands<'v> {
    pub profile: &'v Profile,
    /// The nodes that the pod's own selector and required affinity allow.
    pub selected: NodeSet,
    /// The nodes that those, or the profile's added affinity, rule out.
    pub unselected: NodeSet,
    /// The nodes with a taint that keeps the pod off.
    pub tainted: NodeSet,
    pub tolerates_cordon: bool,
    /// For each `PreferNoSchedule` taint that is not tolerated, its nodes.
    pub disliked: Vec<&'v NodeSet>,
    pub preferred: Vec<(NodeSet, i64)>,
    pub port_holders: Option<TallyId>,
    /// One for each required affinity term, all over the pods that match every term.
    pub near: Vec<Bond<'v>>,
    pub matches_own_affinity: bool,
    pub apart: Vec<Bond<'v>>,
    /// The pods whose own anti-affinity is against this one.
    pub shunned_by: Vec<Bond<'v>>,
    /// Preferences in both directions, each with its weight for every pod.
    pub pulls: Vec<(Bond<'v>, i32)>,
    pub spreads: Vec<Spread<'v>>,
    /// The weighted `ImageLocality` score by node, unless it is zero everywhere.
    pub image_scores: Option<Vec<i32>>,
}

/// What a term of an existing pod does to a pod that it matches.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Force {
    Forbids,
    Pulls(i32),
}

/// Each of a pod's terms with its force. A required affinity term only pulls, by `required_weight`.
fn forces(pod: &Pod, required_weight: i32) -> impl Iterator<Item = (&PodAffinityTerm, Force)> {
    let (near, apart) = (&pod.spec.affinity.pod_affinity, &pod.spec.affinity.pod_anti_affinity);
    let sides = [(near, 1), (apart, -1)].into_iter();
    let preferred = sides.flat_map(|(side, sign)| {
        side.preferred.iter().map(move |each| (&each.pod_affinity_term, Force::Pulls(each.weight.saturating_mul(sign))))
    });
    let required = near.required.iter().map(move |term| (term, Force::Pulls(required_weight)));
    let all = apart.required.iter().map(|term| (term, Force::Forbids)).chain(required).chain(preferred);
    all.filter(|(_, force)| *force != Force::Pulls(0))
}

impl<'v> Overlay<'v> {
    pub(super) fn demands(&mut self, pod: &'v Pod) -> Rc<Demands<'v>> {
        let key = (Cohort(pod), Arc::as_ptr(&pod.spec).addr());
        if let Some(demands) = self.demands.by_shape.get(&key) {
            return demands.clone();
        }
        if self.demands.by_shape.len() >= MOST_DEMANDS || self.demands.image_scores >= MOST_IMAGE_SCORES {
            self.demands = DemandsCache::default();
        }
        let mut demands = self.node_demands(pod);
        self.add_pod_demands(pod, &mut demands);
        demands.spreads = self.spreads(pod, demands.profile);
        self.demands.image_scores += demands.image_scores.as_ref().map_or(0, Vec::len);
        self.demands.by_shape.entry(key).or_insert(Rc::new(demands)).clone()
    }

    fn node_demands(&self, pod: &'v Pod) -> Demands<'v> {
        let (nodes, spec) = (self.nodes, &pod.spec);
        let profile = self.profiles.of(pod).unwrap_or(self.profiles.fallback());
        let mut selected = nodes.selected(&Selector::from(spec.node_selector.clone()));
        if let Some(required) = &spec.affinity.node_affinity.required {
            selected.intersect_with(&nodes.matching(required));
        }
        let mut unselected = selected.clone();
        if let Some(required) = &profile.added_affinity.required {
            unselected.intersect_with(&nodes.matching(required));
        }
        unselected.toggle_range(..);
        let (mut tainted, mut disliked) = (nodes.none(), Vec::new());
        for (taint, holders) in nodes.taints.iter().filter(|(taint, _)| !taint.is_tolerated_by(&spec.tolerations)) {
            match taint.effect {
                Effect::NoSchedule | Effect::NoExecute => tainted.union_with(holders),
                Effect::PreferNoSchedule => disliked.push(holders),
                Effect::Any => {}
            }
        }
        let preferred = spec.affinity.node_affinity.preferred.iter().chain(&profile.added_affinity.preferred);
        Demands {
            profile,
            selected,
            unselected,
            tainted,
            tolerates_cordon: Taint::unschedulable().is_tolerated_by(&spec.tolerations),
            disliked,
            preferred: preferred.map(|each| (nodes.matching_term(&each.preference), each.weight.into())).collect(),
            port_holders: None,
            near: Vec::new(),
            matches_own_affinity: false,
            apart: Vec::new(),
            shunned_by: Vec::new(),
            pulls: Vec::new(),
            spreads: Vec::new(),
            image_scores: image_scores(pod, nodes, profile.weights.image),
        }
    }

    pub(super) fn bond(&mut self, key: &'v str, cohorts: Vec<&'v Cohort>) -> Bond<'v> {
        Bond { key, topology: self.nodes.topology(key), tally: self.tallies.of(self.view, cohorts) }
    }

    fn add_pod_demands(&mut self, pod: &'v Pod, demands: &mut Demands<'v>) {
        let (view, affinity) = (self.view, &pod.spec.affinity);
        let holders: Vec<_> = pod.spec.host_ports().flat_map(|port| view.cohorts_clashing_with(port)).collect();
        demands.port_holders = (!holders.is_empty()).then(|| self.tallies.of(view, holders));

        let near = &affinity.pod_affinity.required;
        let matches_all = |other: &Pod| near.iter().all(|term| view.term_matches(pod, term, other));
        if let Some(first) = near.first() {
            let cohorts: Vec<_> =
                view.cohorts_in_term(pod, first).into_iter().filter(|it| matches_all(&it.0)).collect();
            demands.near = near.iter().map(|term| self.bond(&term.topology_key, cohorts.clone())).collect();
            demands.matches_own_affinity = matches_all(pod);
        }
        for (term, force) in forces(pod, 0) {
            let bond = self.bond(&term.topology_key, view.cohorts_in_term(pod, term));
            match force {
                Force::Forbids => demands.apart.push(bond),
                Force::Pulls(weight) => demands.pulls.push((bond, weight)),
            }
        }

        let deaf = demands.profile.ignores_existing_preferences && demands.pulls.is_empty();
        // A cohort with the same term twice pulls twice, so repeats go in groups of their own.
        let mut groups: BTreeMap<(&str, Force, usize), Vec<&Cohort>> = BTreeMap::new();
        for cohort in view.cohorts_with_terms_for(pod) {
            for (place, (term, force)) in forces(&cohort.0, demands.profile.hard_pod_affinity_weight as i32).enumerate()
            {
                if (!deaf || force == Force::Forbids) && view.term_matches(&cohort.0, term, pod) {
                    groups.entry((&term.topology_key, force, place)).or_default().push(cohort);
                }
            }
        }
        for ((key, force, _), cohorts) in groups {
            let bond = self.bond(key, cohorts);
            match force {
                Force::Forbids => demands.shunned_by.push(bond),
                Force::Pulls(weight) => demands.pulls.push((bond, weight)),
            }
        }
    }
}

fn image_scores(pod: &Pod, nodes: &NodeIndex, weight: i64) -> Option<Vec<i32>> {
    const LEAST: i64 = 23 << 20;
    const MOST_FOR_EACH: i64 = 1000 << 20;
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let most = MOST_FOR_EACH * containers.clone().count() as i64;
    let mut sums: Vec<i64> = Vec::new();
    for image in containers.map(|container| &container.image) {
        let tagged = image.rfind(':') > image.rfind('/');
        let found = if tagged { nodes.image(image) } else { nodes.image(&format!("{image}:latest")) };
        if let Some((size, holders)) = found {
            let scaled = (*size as f64 * (holders.len() as f64 / nodes.len() as f64)) as i64;
            sums.resize(nodes.len(), 0);
            holders.iter().for_each(|node| sums[*node] = sums[*node].saturating_add(scaled));
        }
    }
    let score = |sum: &i64| (weight * (100 * (*sum.clamp(&LEAST, &most) - LEAST) / (most - LEAST))) as i32;
    sums.iter().any(|sum| *sum > LEAST).then(|| sums.iter().map(score).collect())
}
